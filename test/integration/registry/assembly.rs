//! What a built image holds, for each kind of base.

use std::sync::Arc;

use machinist_harness::{Registry, scratch_dir, sha256_digest};
use parking_lot::Mutex;

use super::*;

#[tokio::test]
async fn an_image_is_its_base_plus_one_labelled_layer() {
    let registry = Registry::start().await;
    let host = registry.host();
    let config = json!({"Labels": {"containers.bootc": "1"}, "Cmd": ["/sbin/init"]});
    let pinned = registry.push("base:1", &base().config(config)).await;
    let client = client(&[host]);
    assert_eq!(client.resolve(&remote(host, "base:1")).await.unwrap().to_string(), pinned);

    let built = build(&client, &motd("hello"), &remote(host, "base:1"), &remote(host, "a/b/os:v1"))
        .await
        .unwrap();

    let image = registry.pull("a/b/os:v1").await;
    assert_eq!((image.text("/etc/motd"), image.text("/etc/issue")), ("hello", "base\n"));
    assert_eq!(layers(&image.manifest)[..3], layers(&registry.pull("base:1").await.manifest));
    assert_eq!(image.config["config"]["Cmd"], json!(["/sbin/init"]));
    assert_eq!(image.config["history"].as_array().unwrap().len(), 4);
    let seen: Value = serde_json::from_str(&skopeo(&[
        "inspect",
        "--tls-verify=false",
        &format!("docker://{host}/a/b/os:v1"),
    ]))
    .unwrap();
    assert_eq!(seen["Digest"], built.digest.as_str());
    let labels = json!({
        "containers.bootc": "1",
        "machineconfig": "rendered-worker-hello",
        "machineconfigpool": "worker",
        "org.opencontainers.image.version": "rendered-worker-hello",
        "baseOSContainerImage": pinned,
        "machinist.base": pinned,
        "machinist.config-layer": image.config["rootfs"]["diff_ids"][3],
        "machinist.foundation.hash": pinned.split_once("sha256:").unwrap().1,
    });
    assert_eq!(seen["Labels"], labels);
    let version = "org.opencontainers.image.version";
    assert_eq!(image.manifest["annotations"], json!({version: labels[version]}));
}

#[tokio::test]
async fn a_layout_holds_the_same_image_as_a_registry_and_keeps_its_other_tags() {
    let registry = Registry::start().await;
    let host = registry.host();
    registry.push("base:1", &base()).await;
    let base = remote(host, "base:1");
    let pushed =
        build(&client(&[host]), &motd("same"), &base, &remote(host, "os:v1")).await.unwrap();

    let (folder, reports) = (scratch_dir(), Arc::new(Mutex::new(Vec::new())));
    let log = reports.clone();
    let watched = client(&[host]).with_progress(move |progress| log.lock().push(progress));
    let path = folder.path().join("layout");
    for (text, tag) in [("replaced", "v1"), ("other", "v2"), ("same", "v1")] {
        reports.lock().clear();
        let layout = Destination::Layout { path: path.clone(), tag: tag.into() };
        watched.build(&motd(text), &Foundation::Base(base.clone()), &layout).await.unwrap();
        let reports = reports.lock();
        let last = reports.last().unwrap();
        assert!(
            reports.is_sorted_by_key(|report| report.done)
                && last.done == last.total
                && last.total > 3 << 20
        );
    }

    for tag in ["v1", "v2"] {
        skopeo(&[
            "copy",
            "--dest-tls-verify=false",
            &format!("oci:{}:{tag}", path.display()),
            &format!("docker://{host}/copy:{tag}"),
        ]);
    }
    assert_eq!(registry.pull("copy:v1").await.digest, pushed.digest.as_str());
    assert_eq!(registry.pull("copy:v2").await.text("/etc/motd"), "other");
}

#[tokio::test]
async fn a_docker_manifest_list_gives_an_image_for_each_architecture() {
    let registry = Registry::start().await;
    let host = registry.host();
    let variant = |architecture, uid| {
        let passwd = Entry::file("/etc/passwd", format!("app:x:{uid}:{uid}::/:/bin/sh\n"));
        Image::minimal_os().layer(&[passwd]).architecture(architecture)
    };
    registry.push_index("base:oci", &[variant("amd64", 501), variant("arm64", 502)]).await;
    let [from, to] = ["oci", "docker"].map(|tag| format!("docker://{host}/base:{tag}"));
    skopeo(&[
        "copy",
        "--all",
        "--format=v2s2",
        "--src-tls-verify=false",
        "--dest-tls-verify=false",
        &from,
        &to,
    ]);
    assert!(
        registry.manifest("base:docker").await.unwrap().1["mediaType"]
            .as_str()
            .unwrap()
            .contains("docker")
    );
    let owned = content(
        "owned",
        json!({"storage": {"files": [{"path": "/etc/app", "user": {"name": "app"}}]}}),
    );

    let built =
        build(&client(&[host]), &owned, &remote(host, "base:docker"), &remote(host, "os:v1"))
            .await
            .unwrap();

    assert_eq!(registry.manifest("os:v1").await.unwrap().0, built.digest.as_str());
    for (architecture, uid) in [("amd64", 501), ("arm64", 502)] {
        let image = registry.pull_architecture("os:v1", architecture).await;
        assert_eq!(
            (image.files["/etc/app"].uid, &image.config["architecture"]),
            (uid, &json!(architecture))
        );
        assert!(!image.manifest.to_string().contains("docker"), "{}", image.manifest);
    }
    let folder = scratch_dir();
    skopeo(&[
        "copy",
        "--all",
        "--src-tls-verify=false",
        &format!("docker://{host}/os:v1"),
        &format!("oci:{}:v1", folder.path().display()),
    ]);
}

/// Pushes a base of one layer with no history, and gives its manifest's descriptor.
async fn push_raw(
    registry: &Registry,
    tag: &str,
    media_type: &str,
    blob: Vec<u8>,
    diff_id: &str,
) -> Value {
    let layer = registry
        .push_blob("base", &format!("application/vnd.oci.image.layer.v1.{media_type}"), blob)
        .await;
    let config = json!({"os": "linux", "architecture": "arm64", "config": null, "rootfs": {"type": "layers", "diff_ids": [diff_id]}});
    let config = registry
        .push_blob("base", "application/vnd.oci.image.config.v1+json", config.to_string().into())
        .await;
    let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": [layer]});
    registry.push_manifest(&format!("base:{tag}"), &manifest).await
}

#[tokio::test]
async fn zstd_and_plain_layers_are_read_and_attestations_left_out() {
    let registry = Registry::start().await;
    let host = registry.host();
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(4);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, "etc/issue", &b"base"[..]).unwrap();
    let archive = archive.into_inner().unwrap();
    let diff_id = sha256_digest(&archive);
    let mut zstd = push_raw(
        &registry,
        "zstd",
        "tar+zstd",
        zstd::encode_all(&archive[..], 1).unwrap(),
        &diff_id,
    )
    .await;
    push_raw(&registry, "plain", "tar", archive, &diff_id).await;
    let mut attestation =
        push_raw(&registry, "attestation", "in-toto+json", b"{}".into(), &diff_id).await;
    zstd["platform"] = json!({"os": "linux", "architecture": "arm64", "variant": "v8"});
    attestation["platform"] = json!({"os": "unknown", "architecture": "unknown"});
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [attestation, zstd]});
    registry.push_manifest("base:index", &index).await;
    let append = content(
        "append",
        json!({"storage": {"files": [{"path": "/etc/issue", "append": [{"source": "data:,-more"}]}]}}),
    );

    for tag in ["plain", "index"] {
        let to = format!("os:{tag}");
        build(&client(&[host]), &append, &remote(host, &format!("base:{tag}")), &remote(host, &to))
            .await
            .unwrap();
        let image = registry.pull_architecture(&to, "arm64").await;
        assert_eq!(
            (image.text("/etc/issue"), image.config["history"].as_array().unwrap().len()),
            ("base-more", 2)
        );
    }
    let (_, index) = registry.manifest("os:index").await.unwrap();
    let platforms: Vec<_> =
        index["manifests"].as_array().unwrap().iter().map(|entry| &entry["platform"]).collect();
    assert_eq!(platforms, [&zstd["platform"]]);
}

#[tokio::test]
async fn unusable_inputs_fail_with_their_cause_and_push_no_tag() {
    let registry = Registry::start().await;
    let host = registry.host();
    let pinned = registry.push("base:1", &Image::minimal_os()).await;
    push_raw(&registry, "garbage", "tar+gzip", b"not gzip".into(), &sha256_digest(b"")).await;
    push_raw(&registry, "encrypted", "tar+gzip+encrypted", b"?".into(), &sha256_digest(b"")).await;
    let (client, to) = (client(&[host]), remote(host, "os:v1"));
    let stranger = content(
        "x",
        json!({"storage": {"files": [{"path": "/etc/x", "user": {"name": "stranger"}}]}}),
    );
    for (content, base, kind, cause) in [
        (motd("x"), "base:absent", ErrorKind::NotFound, "base:absent"),
        (motd("x"), "base:garbage", ErrorKind::Invalid, "malformed"),
        (motd("x"), "base:encrypted", ErrorKind::Invalid, "not supported"),
        (stranger, "base:1", ErrorKind::Invalid, "stranger"),
        (content("x", json!({"storage": 7})), "base:1", ErrorKind::Invalid, "spec.config: storage"),
    ] {
        assert_fails(build(&client, &content, &remote(host, base), &to).await, kind, cause);
    }
    let by_digest = Remote { reference: pinned.parse().unwrap(), ..to };
    assert_fails(
        build(&client, &motd("x"), &by_digest, &by_digest).await,
        ErrorKind::Invalid,
        "give a tag",
    );
    assert!(registry.tags("os").await.is_empty());
}
