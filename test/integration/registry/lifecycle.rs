//! Looking for images, and deleting them.

use machinist_harness::Registry;

use super::{front::*, *};

#[tokio::test]
async fn only_a_true_not_found_is_absence() {
    let registry = Registry::start().await;
    let front = Front::before(registry.host()).await;
    registry.push("os:v1", &Image::minimal_os()).await;
    let (client, image) = (client(&[&front.host]), remote(&front.host, "os:v1"));
    assert!(client.exists(&image).await.unwrap());
    for absent in ["os:v2", "other:v1"] {
        assert!(!client.exists(&remote(&front.host, absent)).await.unwrap());
    }
    for (status, kind) in [
        (401, ErrorKind::Denied),
        (404, ErrorKind::Refused),
        (503, ErrorKind::Unavailable),
        (200, ErrorKind::Unavailable),
    ] {
        front.rule(move |_| Act::answer(status, &[], "<html>not found</html>"));
        assert!(
            !assert_fails(client.exists(&image).await, kind, &status.to_string()).is_permanent()
        );
    }
    registry.process().kill();
    assert_fails(
        super::client(&[registry.host()]).exists(&remote(registry.host(), "os:v1")).await,
        ErrorKind::Unavailable,
        "refused",
    );
}

#[tokio::test]
async fn deletion_takes_our_architectures_along_and_leaves_other_peoples() {
    let registry = Registry::start().await;
    let front = Front::before(registry.host()).await;
    registry
        .push_index(
            "os:base",
            &["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name)),
        )
        .await;
    let (client, base, ours) =
        (client(&[&front.host]), remote(&front.host, "os:base"), remote(&front.host, "os:v1"));
    let built = build(&client, &motd("x"), &base, &ours).await.unwrap();
    let our_part = registry.pull_architecture("os:v1", "arm64").await.digest;
    let their_part = registry.pull_architecture("os:base", "arm64").await.digest;
    assert!(client.inspect(&ours).await.unwrap().record.is_some());
    assert!(client.inspect(&base).await.unwrap().record.is_none());

    front.on("DELETE", "", usize::MAX, || Act::status(405));
    assert!(!assert_fails(client.delete(&ours).await, ErrorKind::Refused, "405").is_permanent());
    front.on("DELETE", built.digest.as_str(), 1, || Act::LoseReply);
    for image in [&ours, &ours, &base] {
        client.delete(image).await.unwrap();
    }

    assert!(
        !client
            .exists(&Remote { reference: ours.reference.with_digest(built.digest), ..ours })
            .await
            .unwrap()
    );
    assert!(registry.tags("os").await.is_empty());
    assert!(!registry.has(&format!("os@{our_part}")).await);
    assert!(registry.has(&format!("os@{their_part}")).await);
}

#[tokio::test]
async fn an_image_that_only_inherits_our_labels_is_not_ours() {
    let registry = Registry::start().await;
    let host = registry.host();
    registry.push("base:1", &Image::minimal_os()).await;
    let client = client(&[host]);
    build(&client, &motd("x"), &remote(host, "base:1"), &remote(host, "os:v1")).await.unwrap();
    registry
        .push(
            "os:derived",
            &Image::minimal_os().config(registry.pull("os:v1").await.config["config"].take()),
        )
        .await;

    let derived = client.inspect(&remote(host, "os:derived")).await.unwrap();

    assert_eq!(
        (derived.labels["machineconfigpool"].as_str(), derived.record.is_none()),
        ("worker", true)
    );
}

#[tokio::test]
async fn a_deposed_leader_writes_nothing() {
    let registry = Registry::start().await;
    let front = Front::before(registry.host()).await;
    registry.push("base:1", &Image::minimal_os()).await;
    let client = Images::fenced(|| false).client(settings(&[&front.host])).unwrap();
    let base = remote(&front.host, "base:1");

    assert_fails(
        build(&client, &motd("x"), &base, &remote(&front.host, "os:v1")).await,
        ErrorKind::Refused,
        "no longer the leader",
    );
    assert_fails(client.delete(&base).await, ErrorKind::Refused, "no longer the leader");

    assert!(!front.take().iter().any(Seen::is_write));
}
