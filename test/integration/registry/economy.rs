//! How many requests a build makes, and whom it can hold up.

use futures::future::try_join_all;
use machinist_harness::{Registry, eventually_eq, timeout};
use machinist_image::Timeouts;
use tokio_util::sync::CancellationToken;

use super::{front::*, *};

/// A registry with [`base`], a front before it, the base through that front, and its layers.
pub(super) async fn registry_with_base() -> (Registry, Front, Remote, Vec<String>) {
    let registry = Registry::start().await;
    let front = Front::before(registry.host()).await;
    registry.push("base:1", &base()).await;
    let (digest, manifest) = registry.manifest("base:1").await.unwrap();
    let base = remote(&front.host, &format!("base@{digest}"));
    (registry, front, base, layers(&manifest))
}

#[tokio::test]
async fn an_edit_on_a_known_base_takes_seven_requests() {
    let (registry, front, base, layers) = registry_with_base().await;
    let client = client(&[&front.host]);
    let edit = |text| {
        let append = json!({"path": "/etc/issue", "append": [{"source": format!("data:,{text}")}]});
        content(text, json!({"storage": {"files": [append]}}))
    };
    build(&client, &edit("one"), &base, &remote(&front.host, "os:v1")).await.unwrap();
    assert_eq!((front.count("POST", "mount="), front.count("PUT", "/blobs/")), (3, 2));
    assert_eq!((front.count("GET", &layers[0]), front.count("GET", &layers[1])), (1, 1));
    front.take();

    build(&client, &edit("two"), &base, &remote(&front.host, "os:v2")).await.unwrap();

    let mut methods: Vec<_> = front.take().into_iter().map(|seen| seen.method).collect();
    methods.sort();
    assert_eq!(methods, ["GET", "HEAD", "POST", "POST", "PUT", "PUT", "PUT"]);
    assert_eq!(registry.pull("os:v2").await.text("/etc/issue"), "base\ntwo");
}

#[tokio::test]
async fn many_pools_share_one_read_of_a_base_in_another_registry() {
    let (_source, front, base, layers) = registry_with_base().await;
    let target = Registry::start().await;
    let client = client(&[&front.host, target.host()]);

    // Pools push both to repositories of their own and to shared ones.
    let pools = (0..24).map(|pool| {
        let (client, base, to) = (
            client.clone(),
            base.clone(),
            remote(target.host(), &format!("os{}:v{pool}", pool % 8)),
        );
        tokio::spawn(
            async move { build(&client, &motd(&pool.to_string()), &base, &to).await.unwrap() },
        )
    });
    try_join_all(pools).await.unwrap();

    assert!(layers.iter().all(|layer| front.count("GET", layer) == 1));
    assert_eq!(front.take().len(), 5, "a manifest, a config and three layers");
    for pool in 16..24 {
        assert_eq!(
            target.pull(&format!("os{}:v{pool}", pool % 8)).await.text("/etc/motd"),
            pool.to_string()
        );
    }
}

#[tokio::test]
async fn a_declined_mount_becomes_a_copy_from_the_same_read() {
    let (registry, front, base, layers) = registry_with_base().await;
    front.rule(|seen| match seen.target.split_once("?mount=") {
        Some((path, _)) => Act::PassAs(Seen { target: path.into(), ..seen.clone() }),
        None => Act::Pass,
    });

    build(&client(&[&front.host]), &motd("x"), &base, &remote(&front.host, "os:v1")).await.unwrap();

    assert!(layers.iter().all(|layer| front.count("GET", layer) == 1));
    assert_eq!((front.count("PUT", "/blobs/"), front.count("DELETE", "/uploads/")), (5, 3));
    assert_eq!(registry.pull("os:v1").await.layers.len(), 4);
}

#[tokio::test]
async fn a_mount_that_is_denied_or_breaks_becomes_a_copy() {
    let (registry, front, base, _) = registry_with_base().await;
    for status in [403, 500] {
        front.on("POST", "mount=", usize::MAX, move || Act::status(status));
        let to = format!("os{status}:v1");

        build(&client(&[&front.host]), &motd("x"), &base, &remote(&front.host, &to)).await.unwrap();

        assert_eq!(registry.pull(&to).await.layers.len(), 4);
    }
}

#[tokio::test]
async fn a_superseded_build_leaves_its_read_to_the_next() {
    let (registry, front, base, layers) = registry_with_base().await;
    let client = client(&[&front.host]);
    let to = remote(&front.host, "os:v1");
    let release = CancellationToken::new();
    let held = release.clone();
    front.on("GET", &layers[1], 1, move || Act::HoldUntil(held.clone()));
    let reading = eventually_eq("the large layer to be asked for", 1, async || {
        front.count("GET", &layers[1])
    });
    let (first, second) = (motd("one"), motd("two"));
    tokio::select! {
        _ = reading => {}
        result = build(&client, &first, &base, &to) => panic!("the build ended early: {result:?}"),
    }
    release.cancel();

    build(&client, &second, &base, &to).await.unwrap();

    assert_eq!(front.count("GET", &layers[1]), 1);
    assert_eq!(registry.pull("os:v1").await.text("/etc/motd"), "two");
}

#[tokio::test]
async fn a_stuck_registry_holds_up_no_other_build_of_the_same_base() {
    let (registry, stuck_source, stuck_base, _) = registry_with_base().await;
    let stuck_target = Front::before(registry.host()).await;
    stuck_target.on("PUT", "", usize::MAX, || Act::Hang);
    let host = registry.host();
    let timeouts = Timeouts { silence: timeout() * 2, ..Timeouts::default() };
    let client = Images::new()
        .client(Settings { timeouts, ..settings(&[host, &stuck_source.host, &stuck_target.host]) })
        .unwrap();
    client.inspect(&stuck_base).await.unwrap();
    stuck_source.take();
    stuck_source.on("GET", "/blobs/", usize::MAX, || Act::Stall(10));
    let base = remote(host, "base:1");
    for (from, to) in
        [(stuck_base, remote(host, "a:v1")), (base.clone(), remote(&stuck_target.host, "b:v1"))]
    {
        let client = client.clone();
        tokio::spawn(async move { build(&client, &motd("x"), &from, &to).await });
    }
    let stuck = async || (stuck_source.count("GET", "/blobs/"), stuck_target.count("PUT", ""));
    eventually_eq("every stream of both routes to be stuck", (3, 3), stuck).await;

    let (content, to) = (motd("x"), remote(host, "os:v1"));
    tokio::time::timeout(timeout(), build(&client, &content, &base, &to)).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_images_config_is_remembered_until_the_image_is_deleted() {
    let (_registry, front, base, _) = registry_with_base().await;
    let (client, image) = (client(&[&front.host]), remote(&front.host, "os:v1"));
    for reads in [1, 2] {
        build(&client, &content("one", json!({})), &base, &image).await.unwrap();
        client.inspect(&image).await.unwrap();
        client.inspect(&image).await.unwrap();
        assert_eq!(front.count("GET", "/os/blobs/"), reads);
        client.delete(&image).await.unwrap();
    }
}
