//! Builds on OpenShift's own CRDs.

use machinist_harness::{Cluster, Crds, Registry};
use serde_json::json;

use super::conformance_path;
use super::pool::{BUILD, CONFIG, MOTD, key, steps};
use super::site::Site;

async fn site() -> Site {
    let cluster =
        Cluster::lease_with(Crds::Folder(conformance_path("crds/machineconfiguration"))).await;
    Site::on(cluster, Registry::start().await, &[]).await
}

#[tokio::test]
async fn every_state_of_a_build_can_be_stored() {
    let site = site().await;
    let mut config = site.worker.config_with(json!({}));
    config["metadata"]["annotations"] = json!({key("pre-built-image"): site.base});
    site.create(config).await;
    let seeded = site.worker.wait_ready().await;
    let plain = site.worker.edit(&seeded, "two").await;
    assert_eq!(site.file(&plain.image, MOTD).await, "two");
    site.worker.wait_pool_reason("BuildSuccess").await;

    site.worker.configure(steps("RUN make")).await;
    let failed = site.job().await;
    site.fail(&failed, "no").await;
    site.worker.wait_pool_reason("BuildFailed").await;
    site.worker.annotate("rebuild", "").await;
    site.succeed(&site.job_after(&failed).await, &[("/made", "yes")]).await;
    assert_eq!(site.file(&site.worker.wait_ready_after(&plain).await.image, "/made").await, "yes");
    site.assert_at_rest().await;

    site.delete(CONFIG, "worker").await;
    site.wait_builds(&[]).await;
    assert!(site.registry.has(&plain.image).await);
}

#[tokio::test]
async fn a_push_spec_whose_digest_form_is_refused_fails_before_any_work() {
    let site = site().await;
    let mut spec = steps("RUN make");
    spec["renderedImagePushSpec"] = json!(format!("{}/a/b/c:latest", site.registry.host()));
    site.worker.configure(spec).await;

    let message = site.worker.wait_reason("BuildFailed").await;
    assert!(message.contains("two path segments at most"), "{message}");
    assert_eq!(site.list(BUILD).await.len(), 1);
    assert_eq!(site.jobs_created(), 0);
    assert!(!site.registry.requests().iter().any(|request| request.contains("/a/b/c")));
}
