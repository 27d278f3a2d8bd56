//! A pool keeps one base digest, and needs the base's own registry only once.

use machinist_harness::{Entry, Image};
use serde_json::{Value, json};

use super::pool::{BUILD, CONFIG, key, steps};
use super::site::{PATCHED, Site};

/// How the manager asks whether the base has an update. No build waits for the answer.
pub(super) const POLL: &str = "HEAD /v2/base/manifests/latest ";

async fn is_patched(site: &Site, image: &str) -> bool {
    site.registry.pull(image).await.files.contains_key(PATCHED)
}

#[tokio::test]
async fn a_base_given_by_tag_moves_only_on_a_rebuild_and_an_undo_does_not_move_it_back() {
    let site = Site::start(&[]).await;
    let first = site.tagged_base_build().await;
    site.patch_base().await;

    site.delete(BUILD, &first.name).await;
    let remade = site.worker.wait_ready_after(&first).await;
    assert_eq!((&remade.name, &remade.image), (&first.name, &first.image));
    let second = site.worker.edit(&remade, "two").await;
    assert!(!is_patched(&site, &second.image).await);

    site.worker.annotate("rebuild", "").await;
    let rebuilt = site.worker.wait_ready_after(&second).await;
    assert!(is_patched(&site, &rebuilt.image).await);
    assert!(site.worker.config().await["metadata"]["annotations"][key("rebuild")].is_null());
    let undone = site.worker.edit(&rebuilt, "one").await;
    assert_eq!(undone.name, format!("{}-2", first.name));
    assert!(is_patched(&site, &undone.image).await);
}

#[tokio::test]
async fn a_rebuild_value_that_git_keeps_applying_counts_once() {
    let site = Site::start(&[]).await;
    let mut build = site.worker.first_build().await;
    for value in ["2026-01", "2026-02"] {
        let mut config = site.worker.config_with(json!({}));
        config["metadata"]["annotations"] = json!({key("rebuild"): value});
        site.apply(config.clone()).await;
        build = site.worker.wait_ready_after(&build).await;

        site.patch(CONFIG, "worker", json!({"metadata": {"annotations": {key("rebuild"): null}}}))
            .await;
        site.apply(config).await;
        site.assert_at_rest().await;
        assert_eq!(site.worker.wait_ready().await, build);
    }
    assert_eq!(site.list(BUILD).await.len(), 3);
}

#[tokio::test]
async fn edits_go_on_after_upstream_drops_the_digest_and_give_the_same_images() {
    let mut site = Site::start(&["--build-history-limit=0"]).await;
    let images = ["amd64", "arm64"].map(|name| Image::minimal_os().architecture(name));
    let base = site.registry.push_index("base:latest", &images).await;
    let first = site.tagged_base_build().await;
    let second = site.worker.edit(&first, "two").await;
    site.registry.delete(&first.image).await;

    site.machinist.kill();
    site.registry.delete(&base).await;
    site.patch_base().await;
    let before = site.registry.requests().len();
    site.machinist.restart().await;

    let again = site.worker.edit(&second, "one").await;
    assert_eq!((&again.name, &again.image), (&first.name, &first.image));
    let upstream = site
        .registry
        .requests()
        .split_off(before)
        .into_iter()
        .filter(|it| it.contains("/v2/base/") && !it.starts_with(POLL));
    assert_eq!(Vec::from_iter(upstream), [""; 0]);
}

#[tokio::test]
async fn jobs_go_on_after_upstream_drops_the_digest_and_start_from_the_bare_base() {
    let mut site = Site::start(&["--build-history-limit=0"]).await;
    let base = site
        .registry
        .push("base:latest", &Image::minimal_os().layer(&[Entry::file("/old", "")]))
        .await;
    let plain = site.tagged_base_build().await;
    site.worker.configure(steps("RUN make")).await;
    site.succeed(&site.job().await, &[("/made", "1")]).await;
    let first = site.worker.wait_ready_after(&plain).await;
    site.wait_list("Job", <[Value]>::is_empty).await;
    site.wait_builds(&[&first.name]).await;

    site.machinist.kill();
    for image in [&base, &plain.image] {
        site.registry.delete(image).await;
    }
    site.patch_base().await;
    site.machinist.restart().await;

    site.worker.set_motd("two").await;
    let job = site.job().await;
    let start = site.starting_image(&job).await;
    let seal = site.get("MachineOSConfig", "worker").await["metadata"]["uid"].clone();
    let labels = start.config["config"]["Labels"].to_string();
    assert!(labels.contains("machinist.job.config"), "{labels}");
    assert!(!labels.contains(seal.as_str().unwrap()), "the UID seals saved indexes: {labels}");
    assert_eq!(
        ["/old", "/made", PATCHED].map(|path| start.files.contains_key(path)),
        [true, false, false]
    );
    site.succeed(&job, &[("/made", "2")]).await;
    let second = site.worker.wait_ready_after(&first).await;

    site.worker.configure(json!({})).await;
    let without_job = site.worker.wait_ready_after(&second).await;
    assert_eq!(site.worker.edit(&without_job, "one").await.image, plain.image);
}
