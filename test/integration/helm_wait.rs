//! What `helm upgrade --wait` makes of our kinds' statuses.

use std::fs;
use std::time::Duration;

use machinist_harness::{Cluster, condition, scratch_dir, timeout, tool};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::build::pool::{MOTD, POLICY, text};
use crate::build::site::Site;
use crate::render::{self, CONFIG, POOL, argument, file, pool};
use crate::resource_override::helpers::*;

/// Installs or upgrades a release of these objects. Gives Helm's error, if it fails.
async fn release(cluster: &Cluster, objects: &[&Value], patience: Duration) -> Result<(), String> {
    let folder = scratch_dir();
    let chart = folder.path().join("chart");
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: site, version: 1.0.0}").unwrap();
    let documents: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    fs::write(chart.join("templates/objects.yaml"), documents).unwrap();
    let output = Command::new(tool("helm"))
        .env("HOME", folder.path())
        .env("KUBECONFIG", cluster.kubeconfig())
        .args(["upgrade", "--install", "--wait=watcher", "--namespace", cluster.namespace()])
        .args([format!("--timeout={}s", patience.as_secs()), "site".into()])
        .arg(chart)
        .output()
        .await
        .unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

async fn assert_passes(cluster: &Cluster, objects: &[&Value]) {
    release(cluster, objects, timeout()).await.unwrap();
}

/// The release fails with `cause`, and not by running into Helm's timeout.
async fn assert_fails(cluster: &Cluster, objects: &[&Value], cause: &str) {
    let error = release(cluster, objects, timeout()).await.unwrap_err();
    assert!(error.contains("status: Failed") && error.contains(cause), "{error}");
    assert!(!error.contains("deadline exceeded"), "{error}");
}

/// Helm is still waiting for `cause` when a short timeout ends. Gives its error.
async fn assert_waits(cluster: &Cluster, objects: &[&Value], cause: &str) -> String {
    let error = release(cluster, objects, Duration::from_secs(4)).await.unwrap_err();
    assert!(error.contains("status: InProgress") && error.contains(cause), "{error}");
    error
}

#[tokio::test]
async fn a_release_passes_only_once_its_machine_configs_are_rendered() {
    let cluster = Cluster::lease().await;
    let (worker, one) = (pool("worker"), argument("a", "worker", "one"));
    let error = assert_waits(&cluster, &[&worker, &one], "MachineConfigPool generation is 1").await;
    assert!(error.contains("MachineConfig generation is 1"), "{error}");
    let _machinist = render::start(&cluster).await;
    assert_passes(&cluster, &[&worker, &one]).await;

    let two = argument("a", "worker", "two");
    assert_passes(&cluster, &[&worker, &two]).await;
    let good = cluster.get(POOL, "worker").await;
    let render = cluster.get(CONFIG, good["spec"]["configuration"]["name"].as_str().unwrap()).await;
    assert_eq!(render["spec"]["kernelArguments"], json!(["two"]));

    let broken = file("a", "worker", json!({"path": "relative"}));
    assert_fails(
        &cluster,
        &[&worker, &broken],
        "MachineConfig a: spec.config.storage.files[0].path",
    )
    .await;
    assert_eq!(
        cluster.get(POOL, "worker").await["metadata"]["generation"],
        good["metadata"]["generation"]
    );
    assert_passes(&cluster, &[&worker, &two]).await;

    let added = file("b", "worker", json!({"path": "relative"}));
    assert_fails(&cluster, &[&worker, &two, &added], "MachineConfig b: ").await;
    assert_eq!(condition(&cluster.get(CONFIG, "a").await, "Ready")["status"], "True");
    cluster.assert_at_rest().await;
}

#[tokio::test]
async fn a_release_without_its_pool_fails_while_the_pool_cannot_take_it() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    let _machinist = render::start(&cluster).await;
    let stray = argument("stray", "wroker", "one");
    assert_passes(&cluster, &[&stray, &argument("a", "worker", "one")]).await;
    assert_eq!(condition(&cluster.get(CONFIG, "stray").await, "Ready")["reason"], "NotSelected");

    cluster.create(file("theirs", "worker", json!({"path": "relative"}))).await;
    let two = argument("a", "worker", "two");
    assert_fails(&cluster, &[&two], "MachineConfig theirs: ").await;
    cluster.delete(CONFIG, "theirs").await;
    cluster.wait_condition(CONFIG, "a", "Ready", "True").await;
    assert_passes(&cluster, &[&two]).await;
    cluster.assert_at_rest().await;
}

#[tokio::test]
async fn a_release_with_a_machine_os_config_passes_only_once_its_image_is_built() {
    let site = Site::start(&[]).await;
    site.delete(CONFIG, "worker-motd").await;
    let config = site.worker.config_with(json!({}));
    let policy = json!({"apiVersion": "machinist.dev/v1alpha1", "kind": POLICY, "metadata": {"name": "worker"}, "spec": {}});
    let motd = |contents: &str, owner: &str| {
        let contents = json!({"source": format!("data:,{contents}")});
        file("motd", "worker", json!({"path": MOTD, "contents": contents, "user": {"name": owner}}))
    };
    let passes_with = async |contents: &str| {
        assert_passes(&site, &[&config, &policy, &motd(contents, "root")]).await;
        let image = text(&site.worker.config().await["status"]["currentImagePullSpec"]);
        assert_eq!(site.file(&image, MOTD).await, contents);
    };
    passes_with("first").await;
    passes_with("second").await;

    // The pool renders this, and only the build finds the fault.
    assert_fails(&site, &[&config, &policy, &motd("third", "nobody-here")], "nobody-here").await;
    passes_with("third").await;
    let refused = file("motd", "worker", json!({"path": "relative"}));
    assert_fails(&site, &[&config, &policy, &refused], "MachineOSConfig//worker not ready").await;
    passes_with("fourth").await;
}

#[tokio::test]
async fn a_cluster_override_is_healthy_only_while_its_webhook_is_available() {
    let cluster = Cluster::lease().await;
    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    let wanted = cluster_override(json!({"deploymentOverrides": {"replicas": 2}}));
    assert_waits(&cluster, &[&wanted], "ClusterResourceOverride").await;
    let waiting = cluster.wait_condition(CRO, "cluster", "Reconciling", "True").await;
    assert_eq!(condition(&waiting, "Ready")["reason"], "DeploymentNotReady");

    let report = async |available: u32, reason: &str| {
        let generation = &cluster.get("Deployment", OPERAND).await["metadata"]["generation"];
        let status = json!({
            "observedGeneration": generation, "replicas": 2, "updatedReplicas": 2,
            "readyReplicas": available, "availableReplicas": available,
            "conditions": [{"type": "Progressing", "status": "Unknown", "reason": reason, "message": reason}],
        });
        cluster.patch_status("Deployment", OPERAND, status).await;
    };
    report(0, "ProgressDeadlineExceeded").await;
    assert_fails(&cluster, &[&wanted], "ProgressDeadlineExceeded").await;
    let _webhook = Webhook::serve(&cluster).await;
    report(2, "NewReplicaSetAvailable").await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    assert_passes(&cluster, &[&wanted]).await;

    let refused =
        cluster_override(json!({"deploymentOverrides": {"tolerations": [{"operator": "Maybe"}]}}));
    assert_fails(&cluster, &[&refused], "tolerations[0].operator").await;
    assert_passes(&cluster, &[&wanted]).await;
}

#[tokio::test]
async fn a_resource_override_that_can_have_no_effect_fails_its_release() {
    let cluster = Cluster::lease().await;
    let _machinist = operator(&cluster, &[]).await.start().await;
    let in_namespace = |namespace: &str, spec| {
        let mut object = resource_override("web", spec);
        object["metadata"]["namespace"] = json!(namespace);
        object
    };
    opted_in(&cluster, "apps").await;
    cluster.create_namespace("others").await;
    assert_passes(&cluster, &[&in_namespace("apps", json!({}))]).await;
    let invalid = json!({"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}});
    assert_fails(&cluster, &[&in_namespace("apps", invalid)], "In needs at least one value").await;
    assert_fails(&cluster, &[&in_namespace("others", json!({}))], OPT_IN).await;
}
