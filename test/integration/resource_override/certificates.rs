//! Rotation and healing.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::jiff::Timestamp;
use machinist_harness::{Cluster, eventually};
use serde_json::json;

use super::helpers::*;
use super::operand::{install, review};

const EXPIRY: &str = "machinist_webhook_certificate_expiration_timestamp_seconds";

#[tokio::test]
async fn a_deleted_or_corrupt_secret_heals_and_no_admission_fails() {
    let cluster = Cluster::lease().await;
    let (_machinist, apps) = start_in_process(&cluster).await;
    let damage = async {
        let old = cluster.get("Secret", SECRET).await;
        cluster.delete("Secret", SECRET).await;
        wait_rotated(&cluster, &old).await;

        let old = cluster.get("Secret", SECRET).await;
        let junk = json!({"immutable": true, "data": {"tls.crt": BASE64_STANDARD.encode("junk")}});
        cluster.patch("Secret", SECRET, junk).await;
        wait_rotated(&cluster, &old).await;
    };
    throughout(async || assert_overridden(&apps, &["500Mi"]).await, damage).await;
    cluster.wait_event("cluster", "CertificateIssued").await;
    cluster.assert_at_rest().await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn a_rotation_that_cannot_begin_stops_no_repair_of_the_registration() {
    let cluster = Cluster::lease().await;
    let (first, _served) = install(&cluster).await;
    first.terminate().await;
    let registered = cluster.get(MWC, WEBHOOK).await;
    let (metadata, full) = (json!({"name": "full"}), json!({"secrets": "1"}));
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": full}});
    cluster.create(quota).await;
    cluster.patch_status("ResourceQuota", "full", json!({"hard": full, "used": full})).await;
    let mut loosened = registered["webhooks"].clone();
    loosened[0]["failurePolicy"] = json!("Ignore");

    let shorter = ["--operand-image", IMAGE, "--webhook-certificate-lifetime=30s"];
    let _machinist = operator(&cluster, &shorter).await.start().await;
    cluster
        .wait_for(CRO, "cluster", |it| it["status"].to_string().contains("exceeded quota"))
        .await;
    cluster.patch(MWC, WEBHOOK, json!({"webhooks": loosened})).await;
    cluster.wait_for(MWC, WEBHOOK, |it| it["webhooks"] == registered["webhooks"]).await;
}

#[tokio::test]
async fn a_rotation_survives_a_crash_and_retires_the_old_ca() {
    let cluster = Cluster::lease().await;
    let (first, _served) = install(&cluster).await;
    first.terminate().await;
    let webhook = Webhook::start(&cluster).await;
    let (old, deployment) =
        (cluster.get("Secret", SECRET).await, cluster.get("Deployment", OPERAND).await);
    let days_left = async || {
        (webhook.metrics().await.value(EXPIRY, &[]).unwrap() as i64 - Timestamp::now().as_second())
            / 86_400
    };
    assert!((364..=365).contains(&days_left().await));

    let shorter =
        operator(&cluster, &["--operand-image", IMAGE, "--webhook-certificate-lifetime=30s"]).await;
    let rotation = async {
        let first = shorter.spawn();
        cluster.wait_exists("Secret", NEXT_SECRET).await;
        first.kill();
        let second = shorter.start().await;
        wait_rotated(&cluster, &old).await;
        let former = decoded(&old["data"]["ca.crt"]);
        cluster.wait_for(MWC, WEBHOOK, |it| !ca_bundle(it).contains(&former)).await;
        eventually("both export the same expiry", async || {
            let [stored, served] =
                [second.metrics().await, webhook.metrics().await].map(|it| it.value(EXPIRY, &[]));
            (stored == served).then_some(()).ok_or(format!("{stored:?} and {served:?}"))
        })
        .await;
    };
    opted_in(&cluster, "apps").await;
    throughout(
        async || assert_eq!(webhook.admitted(&cluster, &review("apps")).await, "500Mi"),
        rotation,
    )
    .await;
    assert_eq!(days_left().await, 0);
    assert_eq!(cluster.get("Deployment", OPERAND).await, deployment, "a rotation rolls nothing");
}
