//! Foundations that a Job builds. The Job's part is played here by adding a layer.

use flate2::{Compression, write::GzEncoder};
use machinist_harness::{PulledImage, Registry};

use machinist_image::{JobInputs, Selection};

use super::*;

fn inputs(hash: &str, architecture: &str) -> JobInputs {
    let files = Selection::new(["/etc/edited", "/etc/removed"]).unwrap();
    JobInputs { architecture: architecture.into(), hash: hash.into(), files }
}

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

async fn finish(host: &str, content: &Content) -> Result<Built> {
    let foundation = Foundation::Job {
        base: remote(host, "base:1"),
        result: remote(host, "os:job"),
        inputs: inputs("inputs", "arm64"),
    };
    client(&[host])
        .build(content, &foundation, &Destination::Registry(remote(host, "os:first")))
        .await
}

async fn start(content: &Content) -> Registry {
    let registry = Registry::start().await;
    let host = registry.host();
    registry.push("base:1", &Image::minimal_os().architecture("arm64")).await;
    client(&[host])
        .push_provisional(
            content,
            &remote(host, "base:1"),
            &inputs("inputs", "arm64"),
            Default::default(),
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

    finish(host, &first).await.unwrap();

    let image = registry.pull("os:first").await;
    assert_eq!(
        ["/etc/edited", "/etc/kept", "/usr/bin/tool"].map(|path| image.text(path)),
        ["job", "one", "job"]
    );
    assert!(!image.files.contains_key("/etc/removed"));
    assert_eq!(history(&image), ["test", "LABEL", "RUN", "machinist: rendered-worker-1"]);
    assert_eq!(layers(&image.manifest)[0], layers(&registry.pull("base:1").await.manifest)[0]);
    assert_eq!(image.config["config"]["Labels"]["machinist.provisional-layer"], Value::Null);

    let (client, to) = (client(&[host]), Destination::Registry(remote(host, "moved:second")));
    let reuse = async |content: &Content, earlier: &str, hash: &str| {
        let (earlier, inputs) = ([remote(host, earlier)], inputs(hash, "arm64"));
        client.build_on_earlier(content, &earlier, &inputs, &to).await.unwrap()
    };
    let mut second = render("2", "config", "two");
    assert!(reuse(&second, "os:first", "other inputs").await.is_none());
    assert!(reuse(&render("3", "changed", "one"), "os:first", "inputs").await.is_none());
    assert!(reuse(&second, "os:job", "inputs").await.is_none());

    // A file that leaves the config must not survive in the foundation.
    second.spec["config"]["storage"]["files"][2] = file("/etc/new", "two");
    let built = reuse(&second, "os:first", "inputs").await.unwrap();
    let image = registry.pull("moved:second").await;
    assert_eq!(
        ["/etc/edited", "/etc/new", "/usr/bin/tool"].map(|path| image.text(path)),
        ["job", "two", "job"]
    );
    assert!(!image.files.contains_key("/etc/kept") && !image.files.contains_key("/etc/removed"));
    assert_eq!(history(&image), ["test", "LABEL", "RUN", "machinist: rendered-worker-2"]);
    assert_eq!(built.record.job_render.as_deref(), Some("rendered-worker-1"));

    registry.delete("os:first").await;
    assert!(reuse(&second, "os:first", "inputs").await.is_none());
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

    finish(registry.host(), &first).await.unwrap();

    let image = registry.pull("os:first").await;
    assert_eq!((image.layers.len(), image.text("/etc/edited")), (3, "config"));
}

#[tokio::test]
async fn a_result_is_refused_if_the_jobs_files_have_changed_since_it_started() {
    let registry = start(&render("1", "before", "one")).await;
    let host = registry.host();
    run_job(&registry, &[Entry::file("/etc/edited", "job")]).await;
    let now = render("1", "after", "one");

    assert_fails(finish(host, &now).await, ErrorKind::Invalid, "changed while the Job ran");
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

    let push = async |architecture| {
        let inputs = inputs("", architecture);
        client.push_provisional(&motd("x"), &base, &inputs, Default::default(), &to).await
    };

    let built = push("arm64").await.unwrap();

    let image = registry.pull("os:provisional").await;
    assert_eq!(
        (image.digest.as_str(), &image.config["architecture"]),
        (built.digest.as_str(), &json!("arm64"))
    );
    assert_fails(push("s390x").await, ErrorKind::Invalid, "no image for linux/s390x");
}
