//! What is never deleted.

use machinist_harness::{eventually_eq, sha256_digest};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::registry::front::Act;

fn bootc(version: &str, kind: &str, mut object: Value) -> Value {
    object["apiVersion"] = format!("node.bootc.dev/{version}").into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": "one"});
    object
}

#[tokio::test]
async fn a_pinned_image_stays_and_one_that_was_only_handed_over_does_not() {
    let shop = Shop::with_images(3).await;
    shop.machinist.terminate().await;
    shop.worker.set_policy(json!({"pin": shop.images[0].image})).await;
    shop.install_bootc("v1alpha1").await;
    let mut follower = bootc("v1alpha1", "BootcNodePool", json!({}));
    follower["metadata"]["annotations"] = json!({"machinist/handed-over": shop.images[1].image});
    shop.create(follower).await;

    let run = shop.prune(ALL).await;
    assert_holds(row(&run, &shop.images[0].name), "MachineOSPolicy worker names it");
    assert_eq!(shop.left().await, [0, 2]);
}

#[tokio::test]
async fn an_image_that_anything_names_stays_whole() {
    let shop = Shop::with_indexes(12).await;
    shop.machinist.terminate().await;
    let mirrored = |digest: &str| format!("mirror.example/elsewhere@{digest}");

    shop.tag(shop.digest(1), "production").await;
    shop.tag(&shop.parts(2).await[1], "arm").await;
    let (_, mut index) = shop.registry.manifest(shop.path(3)).await.unwrap();
    index["manifests"].as_array_mut().unwrap().pop();
    index["annotations"] = json!({});
    shop.registry.push_manifest("os:mine", &index).await;

    // A version that machinist does not know must not pass for the absence of the kind.
    shop.install_bootc("v1").await;
    let deployment =
        |digest: &str| json!({"image": "mirror.example/elsewhere", "imageDigest": digest});
    let status = json!({"booted": deployment(&shop.parts(4).await[0]), "rollback": deployment(shop.digest(5))});
    shop.create(bootc("v1", "BootcNode", json!({"status": status}))).await;
    let spec =
        json!({"image": {"ref": format!("mirror.example/elsewhere:{}", shop.images[6].name)}});
    shop.create(bootc("v1", "BootcNodePool", json!({"spec": spec}))).await;
    shop.node("amd64", &mirrored(shop.digest(7))).await;
    shop.create(machine_config("pinned", json!({"osImageURL": mirrored(shop.digest(8))}))).await;

    let mut history = shop.history().await;
    history[11 - 9] += " keep";
    shop.annotate(HISTORY, &history.join("\n")).await;
    // As a restore from backup leaves it: without a status.
    shop.create(json!({
        "apiVersion": API, "kind": BUILD,
        "metadata": {"name": shop.images[10].name, "annotations": {"machinist/keep-image": ""}},
        "spec": {
            "machineConfig": {"name": "rendered-worker-gone"},
            "machineOSConfig": {"name": "worker"},
            "renderedImagePushSpec": format!("{}:{}", shop.worker.repository, shop.images[10].name),
        },
    }))
    .await;

    let doomed = shop.parts(0).await;
    let run = shop.prune(ALL).await;
    assert_holds(run.exits(0), "Deleted 1 image.");
    let reasons = [
        "last current",
        "it has the tag production",
        "for one architecture, it has the tag arm",
        "for one architecture, the index mine lists it",
        "for one architecture, BootcNode one names it",
        "BootcNode one names it",
        "BootcNodePool one names it",
        "Node node names it",
        "MachineConfig pinned names it",
        "the history of worker marks it",
        "marks it with machinist/keep-image",
        "the current image",
    ];
    for (position, reason) in reasons.into_iter().enumerate() {
        assert_holds(row(&run, &shop.images[position].name), reason);
    }
    for (position, architecture) in (1..12).flat_map(|it| [(it, "amd64"), (it, "arm64")]) {
        let image = shop.registry.pull_architecture(shop.path(position), architecture).await;
        assert_eq!(image.text("/etc/motd"), position.to_string());
    }
    for digest in doomed.iter().map(String::as_str).chain([shop.digest(0)]) {
        assert!(!shop.registry.has(&format!("os@{digest}")).await, "{digest}");
    }
}

#[tokio::test]
async fn images_built_from_ours_and_other_pools_images_stay_even_under_our_tags() {
    let shop = Shop::with_images(2).await;
    let tag = |digit: &str| format!("os:worker-{}", digit.repeat(32));
    let mut theirs = vec![shop.registry.push(&tag("1"), &Image::minimal_os()).await];

    // What `FROM ours` gives, with `COPY` and with `LABEL` alone.
    for (digit, adds_layer) in [("2", true), ("3", false)] {
        let ours = shop.registry.pull(shop.path(0)).await;
        let (mut manifest, mut config) = (ours.manifest, ours.config);
        let push = async |kind: &str, bytes| {
            shop.registry.push_blob("os", &format!("application/vnd.oci.image.{kind}"), bytes).await
        };
        let step = json!({"created_by": "a user's step", "empty_layer": !adds_layer});
        config["history"].as_array_mut().unwrap().push(step);
        if adds_layer {
            let layer = vec![0; 1024];
            config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(sha256_digest(&layer).into());
            manifest["layers"].as_array_mut().unwrap().push(push("layer.v1.tar", layer).await);
        }
        manifest["config"] = push("config.v1+json", config.to_string().into_bytes()).await;
        shop.registry.push_manifest(&tag(digit), &manifest).await;
        theirs.push(tag(digit));
    }

    let mut other = motd("data:,other");
    other["metadata"]["labels"][ROLE] = "other".into();
    shop.desk.write_yaml("other.yaml", &[other]);
    let (host, base) = (shop.registry.host(), &shop.base);
    let flags =
        format!("--base-image {base} --push {host}/{} --insecure-registry {host}", tag("4"));
    shop.run(&format!("build -f other.yaml --pool other {flags}")).await.exits(0);
    theirs.push(tag("4"));

    let run = shop.prune(ALL).await;
    assert_eq!(run.exits(0).matches("machinist did not make it for this pool").count(), 4);
    assert_eq!(shop.left().await, [1]);
    for image in theirs {
        shop.registry.pull(&image).await;
    }
}

#[tokio::test]
async fn what_happens_after_the_plan_is_printed_still_counts() {
    let shop = Shop::with_images(6).await;
    shop.tag(shop.digest(5), "production").await;
    let release = CancellationToken::new();
    let token = release.clone();
    shop.front.on("DELETE", shop.digest(0), 1, move || Act::HoldUntil(token.clone()));
    let meanwhile = async {
        eventually_eq("the first deletion", 1, async || shop.front.count("DELETE", shop.digest(0)))
            .await;
        shop.tag(shop.digest(1), "production").await;
        shop.node("amd64", &shop.images[2].image).await;
        let undone = shop.worker.edit(&shop.images[5], "3").await;
        assert_eq!(undone.image, shop.images[3].image);
        release.cancel();
    };
    let (run, ()) = tokio::join!(shop.prune(ALL), meanwhile);
    assert_eq!(run.exits(0).matches("after all").count(), 3, "{run:?}");
    assert_eq!(shop.left().await, [1, 2, 3, 5]);
}

#[tokio::test]
async fn a_node_on_a_later_page_keeps_its_image() {
    let shop = Shop::with_images(3).await;
    shop.machinist.terminate().await;
    let nodes = (0..=500).map(|number| {
        let image = if number == 500 { &*shop.images[0].image } else { "" };
        let metadata =
            json!({"name": format!("n{number:03}"), "annotations": {key("currentImage"): image}});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
    });
    for batch in Vec::from_iter(nodes).chunks(20) {
        futures::future::join_all(batch.iter().map(|node| shop.create(node.clone()))).await;
    }
    assert_holds(shop.prune(ALL).await.exits(0), "Node n500 names it");
    assert_eq!(shop.left().await, [0, 2]);
}
