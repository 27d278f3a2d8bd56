//! Foundations that a Job builds. The Job's part is played here by adding a layer.

use flate2::{Compression, write::GzEncoder};
use machinist_harness::{PulledImage, Registry};

use super::*;

fn render(name: &str, edited: &str, kept: &str) -> Content {
    content(
        name,
        json!({"storage": {"files": [file("/etc/edited", edited), file("/etc/removed", "x"), file("/etc/kept", kept)]}}),
    )
}

/// Pushes `os:job`: `os:provisional` with its first layer recompressed, under a layer of `entries`.
async fn run_job(registry: &Registry, entries: &[Entry]) {
    registry.push("os:scratch", &Image::empty().layer(entries)).await;
    let added = registry.pull("os:scratch").await;
    let PulledImage { mut manifest, mut config, .. } = registry.pull("os:provisional").await;
    // An empty gzip member at the end changes the digest, but not the diff ID.
    let first =
        GzEncoder::new(registry.blob("os", &layers(&manifest)[0]).await, Compression::none());
    manifest["layers"][0] = registry
        .push_blob("os", "application/vnd.oci.image.layer.v1.tar+gzip", first.finish().unwrap())
        .await;
    manifest["layers"].as_array_mut().unwrap().push(added.manifest["layers"][0].clone());
    config["rootfs"]["diff_ids"]
        .as_array_mut()
        .unwrap()
        .push(added.config["rootfs"]["diff_ids"][0].clone());
    let steps = [json!({"created_by": "LABEL", "empty_layer": true}), json!({"created_by": "RUN"})];
    config["history"].as_array_mut().unwrap().extend(steps);
    manifest["config"] = registry
        .push_blob("os", "application/vnd.oci.image.config.v1+json", config.to_string().into())
        .await;
    registry.push_manifest("os:job", &manifest).await;
}

async fn finish(host: &str, content: &Content) -> Built {
    let foundation = Foundation::Job {
        base: remote(host, "base:1"),
        result: remote(host, "os:job"),
        hash: "inputs".into(),
    };
    client(&[host])
        .build(content, &foundation, &Destination::Registry(remote(host, "os:first")))
        .await
        .unwrap()
}

async fn start(content: &Content) -> Registry {
    let registry = Registry::start().await;
    let host = registry.host();
    registry.push("base:1", &Image::minimal_os().architecture("arm64")).await;
    client(&[host])
        .push_provisional(
            content,
            &remote(host, "base:1"),
            "arm64",
            &remote(host, "os:provisional"),
        )
        .await
        .unwrap();
    registry
}

fn history(image: &PulledImage) -> Vec<&str> {
    image.config["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["created_by"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn the_jobs_result_stands_and_its_foundation_serves_later_renders() {
    let first = render("1", "config", "one");
    let registry = start(&first).await;
    let host = registry.host();
    run_job(
        &registry,
        &[
            Entry::file("/etc/edited", "job"),
            Entry::file("/etc/.wh.removed", ""),
            Entry::file("/usr/bin/tool", "job"),
        ],
    )
    .await;

    let built = finish(host, &first).await;

    let image = registry.pull("os:first").await;
    assert_eq!(
        ["/etc/edited", "/etc/kept", "/usr/bin/tool"].map(|path| image.text(path)),
        ["job", "one", "job"]
    );
    assert!(!image.files.contains_key("/etc/removed"));
    assert_eq!(history(&image), ["test", "LABEL", "RUN", "machinist: rendered-worker-1"]);
    assert_eq!(layers(&image.manifest)[0], layers(&registry.pull("base:1").await.manifest)[0]);
    assert_eq!(image.config["config"]["Labels"]["machinist.provisional-layer"], Value::Null);

    let (client, earlier) = (client(&[host]), remote(host, "os:first"));
    assert_eq!(client.inspect(&earlier).await.unwrap().record, Some(built.record));
    let mut second = render("2", "config", "two");
    assert!(client.can_reuse(&second, &earlier, "inputs").await.unwrap());
    assert!(!client.can_reuse(&second, &earlier, "other inputs").await.unwrap());
    assert!(!client.can_reuse(&render("3", "changed", "one"), &earlier, "inputs").await.unwrap());
    assert!(!client.can_reuse(&second, &remote(host, "os:job"), "inputs").await.unwrap());

    // A file that leaves the config must not survive in the foundation.
    second.spec["config"]["storage"]["files"][2] = file("/etc/new", "two");
    let to = Destination::Registry(remote(host, "moved:second"));
    let built = client.build(&second, &Foundation::Earlier(earlier.clone()), &to).await.unwrap();
    let image = registry.pull("moved:second").await;
    assert_eq!(
        ["/etc/edited", "/etc/new", "/usr/bin/tool"].map(|path| image.text(path)),
        ["job", "two", "job"]
    );
    assert!(!image.files.contains_key("/etc/kept") && !image.files.contains_key("/etc/removed"));
    assert_eq!(history(&image), ["test", "LABEL", "RUN", "machinist: rendered-worker-2"]);
    assert_eq!(built.record.job_render.as_deref(), Some("rendered-worker-1"));

    registry.delete("os:first").await;
    assert!(!client.can_reuse(&second, &earlier, "inputs").await.unwrap());
}

#[tokio::test]
async fn a_last_stage_from_another_image_keeps_all_its_layers() {
    let first = render("1", "config", "one");
    let registry = start(&first).await;
    registry
        .push(
            "os:job",
            &Image::minimal_os()
                .layer(&[Entry::file("/etc/edited", "other")])
                .architecture("arm64"),
        )
        .await;

    finish(registry.host(), &first).await;

    let image = registry.pull("os:first").await;
    assert_eq!((image.layers.len(), image.text("/etc/edited")), (3, "config"));
}

#[tokio::test]
async fn a_provisional_layer_that_would_now_differ_is_still_dropped_but_not_trusted() {
    let registry = start(&render("1", "before", "one")).await;
    let host = registry.host();
    run_job(&registry, &[Entry::file("/etc/edited", "job")]).await;
    let now = render("1", "after", "one");

    finish(host, &now).await;

    assert_eq!(registry.pull("os:first").await.layers.len(), 3);
    assert!(!client(&[host]).can_reuse(&now, &remote(host, "os:first"), "inputs").await.unwrap());
}

#[tokio::test]
async fn a_job_starts_from_one_architecture_which_the_base_must_have() {
    let registry = Registry::start().await;
    let host = registry.host();
    registry
        .push_index(
            "base:1",
            &["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name)),
        )
        .await;
    let (client, base, to) =
        (client(&[host]), remote(host, "base:1"), remote(host, "os:provisional"));

    let built = client.push_provisional(&motd("x"), &base, "arm64", &to).await.unwrap();

    let image = registry.pull("os:provisional").await;
    assert_eq!(
        (image.digest.as_str(), &image.config["architecture"]),
        (built.digest.as_str(), &json!("arm64"))
    );
    assert_fails(
        client.push_provisional(&motd("x"), &base, "s390x", &to).await,
        ErrorKind::Invalid,
        "no image for linux/s390x",
    );
}
