use machinist_harness::{Cluster, condition, eventually_eq, repository_root};
use serde_json::{Value, json};

use super::*;

const CONTROLLER_CONFIG: &str = "machine-config-controller";
const OVERRIDDEN: &str = "machineconfiguration.openshift.io/os-image-url-overridden";
const RELEASE: &str = "machineconfiguration.openshift.io/release-image-version";

#[tokio::test]
async fn a_pool_gets_its_render_and_then_nothing_is_written_even_after_a_restart() {
    let cluster = Cluster::lease().await;
    let mut worker = pool("worker");
    worker["spec"]["maxUnavailable"] = json!("10%");
    worker["spec"]["paused"] = json!(true);
    let uid = cluster.create(worker).await["metadata"]["uid"].clone();
    let theirs = json!({"type": "Updated", "status": "True", "reason": "", "message": "theirs",
        "lastTransitionTime": "2020-01-01T00:00:00Z"});
    cluster.patch_status(POOL, "worker", json!({"conditions": [theirs], "machineCount": 3})).await;
    cluster.create(argument("b", "worker", "quiet")).await;
    cluster
        .create(file(
            "a",
            "worker",
            json!({"path": "/etc/a", "mdoe": 420, "contents": {"inline": "a"}}),
        ))
        .await;
    let mut machinist = start(&cluster).await;

    let render = wait_arguments(&cluster, "worker", &["quiet"]).await;
    assert_eq!(render["spec"]["osImageURL"], BASE_IMAGE);
    assert_eq!(render["metadata"]["labels"], Value::Null);
    let api_version = &render["apiVersion"];
    let owner = json!({"apiVersion": api_version, "kind": POOL, "name": "worker", "uid": uid,
        "controller": true, "blockOwnerDeletion": true});
    assert_eq!(render["metadata"]["ownerReferences"], json!([owner]));
    let worker = cluster.get(POOL, "worker").await;
    let source =
        ["a", "b"].map(|name| json!({"apiVersion": api_version, "kind": CONFIG, "name": name}));
    assert_eq!(worker["spec"]["configuration"]["source"], json!(source));
    assert_eq!(worker["spec"]["maxUnavailable"], "10%");
    assert_eq!(worker["status"]["machineCount"], 3);
    assert_eq!(worker["status"]["observedGeneration"], worker["metadata"]["generation"]);
    assert_eq!(condition(&worker, "Ready")["status"], "True");
    assert_eq!(*condition(&worker, "Updated"), theirs);
    assert_eq!(
        condition(&worker, "RenderWarning")["message"],
        "MachineConfig a: spec.config.storage.files[0].mdoe: unknown key, ignored: did you mean \"mode\"?"
    );
    cluster.wait_event("worker", "RenderedConfigGenerated").await;
    cluster.wait_event("worker", "IgnoredKeys").await;
    cluster.assert_at_rest().await;

    let audit = cluster.audit_from_now();
    machinist.restart().await;
    eventually_eq("the pool's gauge", Some(0.0), async || {
        machinist.metrics().await.value("os_image_url_override", &[("pool", "worker")])
    })
    .await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:?}", audit.writes());

    cluster.delete(CONFIG, "a").await;
    cluster.wait_for(POOL, "worker", |pool| condition(pool, "RenderWarning").is_null()).await;
}

#[tokio::test]
async fn a_relabelled_machine_config_renders_its_old_and_new_pools_and_no_other() {
    let cluster = Cluster::lease().await;
    for name in ["old", "new", "other"] {
        cluster.create(pool(name)).await;
        cluster.create(argument(name, name, name)).await;
    }
    let exists = json!({"matchExpressions": [{"key": "moved", "operator": "Exists"}]});
    cluster.create(object(POOL, "any", json!({"machineConfigSelector": exists}))).await;
    cluster.create(argument("wanderer", "old", "wanderer")).await;
    let machinist = start(&cluster).await;
    wait_arguments(&cluster, "old", &["old", "wanderer"]).await;
    wait_arguments(&cluster, "other", &["other"]).await;
    cluster.assert_at_rest().await;

    let labels = json!({ROLE: "new", "moved": ""});
    cluster.patch(CONFIG, "wanderer", json!({"metadata": {"labels": labels}})).await;
    wait_arguments(&cluster, "old", &["old"]).await;
    wait_arguments(&cluster, "new", &["new", "wanderer"]).await;
    wait_arguments(&cluster, "any", &["wanderer"]).await;
    cluster.assert_at_rest().await;

    // A sync that finds nothing to write leaves no trace but in the metrics.
    let syncs = async || {
        let metrics = machinist.metrics().await;
        metrics.value("controller_runtime_reconcile_total", &[("controller", "render")]).unwrap()
    };
    let before = syncs().await;
    cluster.patch(CONFIG, "other", json!({"metadata": {"annotations": {"note": "x"}}})).await;
    eventually_eq("the number of syncs", before + 1.0, &syncs).await;
    cluster.assert_at_rest().await;
    assert_eq!(syncs().await, before + 1.0);
}

#[tokio::test]
async fn a_render_follows_the_controller_config_and_image_overrides() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    cluster.create(argument("a", "worker", "one")).await;
    let machinist = start(&cluster).await;
    let wait_image = async |image: &str| {
        wait_render(&cluster, "worker", |render| render["spec"]["osImageURL"] == image).await
    };
    let gauge =
        async || machinist.metrics().await.value("os_image_url_override", &[("pool", "worker")]);
    wait_image(BASE_IMAGE).await;

    let spec = json!({"baseOSContainerImage": "example.com/default:1"});
    cluster.create(object("ControllerConfig", CONTROLLER_CONFIG, spec)).await;
    wait_image("example.com/default:1").await;

    cluster
        .create(machine_config("os", "worker", json!({"osImageURL": "example.com/own:1"})))
        .await;
    let render = wait_image("example.com/own:1").await;
    assert_eq!(render["metadata"]["annotations"][OVERRIDDEN], "true");
    cluster.wait_event(name_of(&render), "OSImageURLOverridden").await;
    eventually_eq("the gauge", Some(1.0), &gauge).await;

    // The spec stays the same, so only annotations change.
    let patch = json!({"metadata": {"annotations": {RELEASE: "2.0.0"}},
        "spec": {"baseOSContainerImage": "example.com/own:1"}});
    cluster.patch("ControllerConfig", CONTROLLER_CONFIG, patch).await;
    let is_released = |render: &Value| render["metadata"]["annotations"][RELEASE] == "2.0.0";
    let updated = cluster.wait_for(CONFIG, name_of(&render), is_released).await;
    assert_eq!(updated["metadata"]["annotations"][OVERRIDDEN], Value::Null);
    eventually_eq("the gauge", Some(0.0), &gauge).await;

    cluster.delete(POOL, "worker").await;
    eventually_eq("the gauge", None, &gauge).await;
}

#[tokio::test]
async fn rendering_waits_for_the_controllers_that_generate_machine_configs() {
    let cluster = Cluster::lease().await;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "kubeletconfigs.machineconfiguration.openshift.io"},
        "spec": {
            "group": "machineconfiguration.openshift.io",
            "scope": "Cluster",
            "names": {"kind": "KubeletConfig", "plural": "kubeletconfigs"},
            "versions": [{"name": "v1", "served": true, "storage": true,
                "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    cluster.install_crds(&[crd]).await;
    let selector = json!({"machineConfigPoolSelector": {"matchLabels": {"tuned": "yes"}}});
    cluster.create(object("KubeletConfig", "tuning", selector)).await;
    cluster.create(object("ControllerConfig", CONTROLLER_CONFIG, json!({}))).await;
    let report = async |kind, name, type_: &str| {
        let conditions = json!([{"type": type_, "status": "True"}]);
        cluster
            .patch_status(kind, name, json!({"observedGeneration": 1, "conditions": conditions}))
            .await
    };
    report("ControllerConfig", CONTROLLER_CONFIG, "TemplateControllerRunning").await;
    let mut worker = pool("worker");
    worker["metadata"]["labels"] = json!({"tuned": "yes"});
    let untouched = cluster.create(worker).await;
    cluster.create(argument("a", "worker", "one")).await;

    let machinist = start(&cluster).await;
    machinist.wait_log("ControllerConfig machine-config-controller").await;
    report("ControllerConfig", CONTROLLER_CONFIG, "TemplateControllerCompleted").await;
    machinist.wait_log("KubeletConfig tuning").await;
    let waiting = cluster.wait_condition(POOL, "worker", "Reconciling", "True").await;
    assert_eq!(waiting["spec"], untouched["spec"]);
    assert_eq!(*condition(&waiting, "RenderDegraded"), Value::Null);
    report("KubeletConfig", "tuning", "Success").await;
    wait_arguments(&cluster, "worker", &["one"]).await;
}

#[tokio::test]
async fn an_edited_or_deleted_render_is_restored() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    cluster.create(argument("a", "worker", "one")).await;
    let _machinist = start(&cluster).await;
    let good = wait_arguments(&cluster, "worker", &["one"]).await;
    let name = name_of(&good);
    let is_good = |render: &Value| {
        render["spec"] == good["spec"]
            && render["metadata"]["ownerReferences"] == good["metadata"]["ownerReferences"]
    };

    let metadata = json!({"ownerReferences": null, "annotations": {"theirs": "kept"}});
    let spec = json!({"fips": true, "config": {"storage": {"files": 7}}});
    cluster.patch(CONFIG, name, json!({"metadata": metadata, "spec": spec})).await;
    let repaired = cluster.wait_for(CONFIG, name, is_good).await;
    assert_eq!(repaired["metadata"]["annotations"]["theirs"], "kept");

    failures::make_undecodable(&cluster, name).await;
    eventually_eq("the spec", good["spec"].clone(), async || {
        cluster.try_get(CONFIG, name).await.map(|render| render["spec"].clone()).unwrap_or_default()
    })
    .await;

    cluster.delete(CONFIG, name).await;
    let is_new = |render: &Value| render["metadata"]["uid"] != good["metadata"]["uid"];
    cluster.wait_for(CONFIG, name, |render| is_new(render) && is_good(render)).await;

    cluster.patch(POOL, "worker", json!({"spec": {"configuration": {"name": "../no such"}}})).await;
    cluster.wait_for(POOL, "worker", |pool| pool["spec"]["configuration"]["name"] == name).await;
    cluster.assert_at_rest().await;
}

#[tokio::test]
async fn our_crds_store_every_case_input_unchanged() {
    let cluster = Cluster::lease().await;
    let mut distinct = std::collections::HashSet::new();
    for entry in std::fs::read_dir(repository_root().join("test/data/render")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "json") {
            let case: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            distinct.extend(case["machineConfigs"].as_array().unwrap().iter().cloned());
            distinct.extend([case["pool"].clone(), case["controllerConfig"].clone()]);
        }
    }
    assert!(distinct.len() > 50);
    for input in distinct {
        assert_eq!(cluster.dry_run(input.clone()).await.unwrap()["spec"], input["spec"]);
    }
    for (kind, spec) in [
        (CONFIG, json!({"fips": "yes"})),
        (CONFIG, json!({"config": "text"})),
        (POOL, json!({"osImageStream": {"name": "Not a name"}})),
        ("ControllerConfig", json!({"additionalTrustBundle": "not base64"})),
    ] {
        assert!(cluster.dry_run(object(kind, "a", spec.clone())).await.is_err(), "{spec}");
    }
}
