//! What Quay and Harbor do that Distribution does not, played by a front before the real registry.

use std::time::Instant;

use machinist_harness::Registry;

use super::{economy::registry_with_base, front::*, *};

fn refusal(status: u16, code: &str) -> Act {
    Act::answer(status, &[], json!({"errors": [{"code": code, "message": "no"}]}).to_string())
}

#[tokio::test]
async fn an_immutable_tag_takes_the_same_image_again_and_no_other() {
    let (registry, front, base, _) = registry_with_base().await;
    for (tag, status, code) in [("harbor", 412, "PRECONDITION"), ("quay", 409, "TAG_IMMUTABLE")] {
        let (path, mut written) = (format!("/manifests/{tag}"), false);
        front.rule(move |seen| match seen.is("PUT", &path) {
            true if std::mem::replace(&mut written, true) => refusal(status, code),
            true => Act::LoseReply,
            false => Act::Pass,
        });
        let to = remote(&front.host, &format!("os:{tag}"));
        let run = async |text| build(&client(&[&front.host]), &motd(text), &base, &to).await;

        let first = run("one").await.unwrap();
        assert_eq!(run("one").await.unwrap().digest, first.digest);

        assert_eq!(front.count("PUT", tag), 1);
        assert_fails(run("two").await, ErrorKind::Refused, code);
        assert_eq!(registry.pull(&format!("os:{tag}")).await.text("/etc/motd"), "one");
    }
}

#[tokio::test]
async fn an_expired_tag_is_absent() {
    let front = Front::serving(|_| refusal(404, "TAG_EXPIRED")).await;

    assert!(!client(&[&front.host]).exists(&remote(&front.host, "os:v1")).await.unwrap());
}

#[tokio::test]
async fn a_rate_limit_without_retry_after_only_slows_a_build() {
    let registry = Registry::start().await;
    let front = Front::before(registry.host()).await;
    let layer = |image: Image, n| image.layer(&[Entry::file(&format!("/usr/{n}"), "x")]);
    registry.push("base:1", &(0..24).fold(Image::minimal_os(), layer)).await;
    // nginx's `limit_req`, with a rate that a busy machine exceeds too.
    let (rate, burst, mut level, mut since) = (10.0, 3.0, 0.0_f64, Instant::now());
    let (refused, refusals) = std::sync::mpsc::channel();
    front.rule(move |_| {
        let next = (level - since.elapsed().as_secs_f64() * rate).max(0.0) + 1.0;
        if next > burst {
            refused.send(()).unwrap();
            return Act::status(429);
        }
        (level, since) = (next, Instant::now());
        Act::Pass
    });
    let [base, to] = ["base:1", "os:v1"].map(|image| remote(&front.host, image));

    build(&client(&[&front.host]), &motd("x"), &base, &to).await.unwrap();

    assert!(refusals.try_recv().is_ok());
    let copies = front.take().into_iter().filter(|seen| seen.is("PUT", "/blobs/"));
    let copied: std::collections::BTreeSet<_> = copies.map(|seen| seen.body).collect();
    assert_eq!(copied.len(), 2, "a 429 is no reason to copy a layer that can be mounted");
    assert_eq!(registry.pull("os:v1").await.layers.len(), 26);
}

#[tokio::test]
async fn artifacts_beside_the_images_of_an_index_are_passed_over() {
    let registry = Registry::start().await;
    let host = registry.host();
    let images = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
    registry.push_index("base:plain", &images).await;
    let mut index = registry.manifest("base:plain").await.unwrap().1;
    let linux = json!({"os": "linux", "architecture": "amd64"});
    let (empty, image) =
        ("application/vnd.oci.empty.v1+json", "application/vnd.oci.image.config.v1+json");
    for (config_type, layer_type, fields) in [
        (empty, "application/spdx+json", json!({"artifactType": "application/spdx+json"})),
        (empty, "application/zstd", json!({"platform": linux})),
        ("application/vnd.cncf.helm.config.v1+json", "application/gzip", json!({})),
        (image, "application/vnd.dev.cosign.simplesigning.v1+json", json!({})),
    ] {
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": registry.push_blob("base", config_type, "{}".into()).await,
            "layers": [registry.push_blob("base", layer_type, "data".into()).await],
        });
        let mut entry = registry.push_manifest("base:artifact", &manifest).await;
        entry.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        index["manifests"].as_array_mut().unwrap().insert(0, entry);
    }
    // go-containerregistry marks images in this way.
    index["manifests"][4]["artifactType"] = json!(image);
    registry.push_manifest("base:1", &index).await;

    build(&client(&[host]), &motd("x"), &remote(host, "base:1"), &remote(host, "os:v1"))
        .await
        .unwrap();

    let built = registry.manifest("os:v1").await.unwrap().1;
    let entries = built["manifests"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(entries.map(|entry| &entry["platform"]["architecture"])),
        ["amd64", "arm64"]
    );
}
