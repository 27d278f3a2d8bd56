//! Leaving nothing behind: of ours, or of the Go operator's.

use machinist_harness::{Cluster, condition, eventually_eq};
use serde_json::{Value, json};

use super::helpers::*;
use super::operand::{install, report_available};

fn deployment(name: &str, label: &str, container: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {
        "selector": {"matchLabels": {label: "true"}},
        "template": {"metadata": {"labels": {label: "true"}}, "spec": {"containers": [container]}},
    }})
}

#[tokio::test]
async fn deleting_the_resource_removes_everything_and_a_new_one_starts_afresh() {
    let cluster = Cluster::lease().await;
    let (_manager, webhook) = install(&cluster).await;
    cluster.delete(CRO, "cluster").await;
    for (kind, name) in INSTALLED {
        cluster.wait_gone(kind, name).await;
    }
    drop(webhook);

    let mut other = cluster_override(json!({}));
    other["metadata"]["name"] = "other".into();
    cluster.create(other).await;
    cluster.assert_at_rest().await;
    assert_eq!(cluster.get(CRO, "other").await["status"], json!({"observedGeneration": -1}));
    assert_eq!(cluster.get_opt("Deployment", OPERAND).await, None);

    set_memory_percent(&cluster, 50).await;
    // The Service's endpoints went with it.
    let _webhook = Webhook::serve(&cluster).await;
    report_available(&cluster, 2).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn deleting_the_managers_namespace_deregisters_the_webhook() {
    let cluster = Cluster::lease().await;
    let (_manager, _webhook) = install(&cluster).await;
    assert_eq!(cluster.list(MWC).await.len(), 1);
    cluster.delete("Namespace", cluster.namespace()).await;
    cluster.wait_list(MWC, <[Value]>::is_empty).await;
}

#[tokio::test]
async fn cleanup_waits_for_the_manager_and_keeps_users_resources() {
    let cluster = Cluster::lease().await;
    let (manager, _webhook) = install(&cluster).await;
    cluster.create(resource_override("mine", json!({}))).await;
    let workload = cluster
        .create(deployment("machinist", "manager", json!({"name": "main", "image": IMAGE})))
        .await;
    let mut replicas = workload.clone();
    (replicas["kind"], replicas["metadata"]) = ("ReplicaSet".into(), json!({"name": "machinist"}));
    let replicas = cluster.create(replicas).await;
    let mut manager_pod = pod();
    manager_pod["metadata"] = json!({"name": "manager", "labels": {"manager": "true"}, "ownerReferences": [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "machinist", "uid": replicas["metadata"]["uid"]},
    ]});
    cluster.create(manager_pod).await;

    let (audit, cleanup) = (cluster.audit_from_now(), spawn_cleanup(&cluster).await);
    cluster.wait_for("Deployment", "machinist", |it| it["spec"]["replicas"] == 0).await;
    let polls = async || {
        audit
            .requests_by("cleanup")
            .iter()
            .filter(|request| request.resource == "pods")
            .count()
            .min(3)
    };
    eventually_eq("the number of looks at its pods", 3, polls).await;
    assert!(audit.writes().iter().all(|request| request.verb != "delete"));

    manager.terminate().await;
    cluster.delete("Pod", "manager").await;
    assert!(cleanup.wait_exit().await.success());
    let first_delete = audit.writes().into_iter().find(|request| request.verb == "delete").unwrap();
    assert_eq!(first_delete.name, WEBHOOK);
    for (kind, name) in INSTALLED {
        assert_eq!(cluster.get_opt(kind, name).await, None);
    }
    for type_ in ["Available", "Ready"] {
        assert_eq!(condition(&cluster.get(CRO, "cluster").await, type_)["status"], "False");
    }
    cluster.get("ResourceOverride", "mine").await;

    cluster.delete("Deployment", "machinist").await;
    assert!(spawn_cleanup(&cluster).await.wait_exit().await.success(), "it can be repeated");
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn the_go_operators_objects_are_adopted_or_removed() {
    let cluster = Cluster::lease().await;
    let object = |version: &str, kind: &str, metadata: Value, mut rest: Value| {
        (rest["apiVersion"], rest["kind"], rest["metadata"]) =
            (version.into(), kind.into(), metadata);
        rest
    };
    let rbac = "rbac.authorization.k8s.io/v1";
    let binds = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "system:auth-delegator"}});
    let api = json!({"spec": {"group": "admission.autoscaling.openshift.io", "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 15}});
    let reader = json!({"name": "extension-server-authentication-reader-clusterresourceoverride", "namespace": "kube-system"});
    let leftovers = [
        object(
            "apiregistration.k8s.io/v1",
            "APIService",
            json!({"name": "v1.admission.autoscaling.openshift.io"}),
            api,
        ),
        object(
            rbac,
            "ClusterRoleBinding",
            json!({"name": "auth-delegator-clusterresourceoverride"}),
            binds.clone(),
        ),
        object(
            rbac,
            "ClusterRole",
            json!({"name": "system:clusterresourceoverride-requester"}),
            json!({}),
        ),
        object(rbac, "RoleBinding", reader, binds.clone()),
        object(
            "v1",
            "ConfigMap",
            json!({"name": "clusterresourceoverride-service-serving"}),
            json!({}),
        ),
    ];
    let service = json!({"name": OPERAND, "annotations": {"service.alpha.openshift.io/serving-cert-secret-name": SECRET}});
    let mut workload = deployment(
        OPERAND,
        OPERAND,
        json!({"name": OPERAND, "image": "old", "command": ["/usr/bin/old"]}),
    );
    workload["metadata"]["annotations"]["clusterresourceoverride.operator.autoscaling.openshift.io/configuration.hash"] =
        "0".into();
    let adopted = [
        object("v1", "Secret", json!({"name": SECRET}), json!({"stringData": {"tls.crt": "old"}})),
        object("v1", "Service", service, json!({"spec": {"ports": [{"port": 443}]}})),
        object(
            "v1",
            "ServiceAccount",
            json!({"name": OPERAND}),
            json!({"secrets": [{"name": "token"}]}),
        ),
        object(rbac, "ClusterRoleBinding", json!({"name": CLUSTER_ROLE}), binds),
        workload,
    ];
    for object in leftovers.iter().chain(&adopted) {
        cluster.create(object.clone()).await;
    }
    report_available(&cluster, 1).await;
    cluster.create(cluster_override(json!({}))).await;
    cluster
        .patch_status(CRO, "cluster", json!({"resources": {"apiServiceRef": {"name": "old"}}}))
        .await;

    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    for leftover in &leftovers {
        let api = cluster.in_namespace(
            leftover["metadata"]["namespace"].as_str().unwrap_or(cluster.namespace()),
        );
        api.wait_gone(
            leftover["kind"].as_str().unwrap(),
            leftover["metadata"]["name"].as_str().unwrap(),
        )
        .await;
    }
    cluster.wait_condition(CRO, "cluster", "Available", "False").await;
    let _webhook = Webhook::serve(&cluster).await;
    report_available(&cluster, 2).await;
    let owner = cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;
    assert_eq!(owner["status"]["resources"].get("apiServiceRef"), None);
    assert!(
        decoded(&cluster.get("Secret", SECRET).await["data"]["tls.crt"]).contains("CERTIFICATE")
    );
    assert_eq!(cluster.get("Service", OPERAND).await["metadata"].get("annotations"), None);
    assert_eq!(cluster.get("ServiceAccount", OPERAND).await["secrets"][0]["name"], "token");
    assert_eq!(
        cluster.get("ClusterRoleBinding", CLUSTER_ROLE).await["roleRef"]["name"],
        CLUSTER_ROLE
    );
    assert!(!cluster.get("Deployment", OPERAND).await["spec"].to_string().contains("/usr/bin/old"));
    cluster.assert_at_rest().await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn another_installation_is_left_working() {
    let cluster = Cluster::lease().await;
    let aggregated = "v1.admission.autoscaling.openshift.io";
    cluster
        .create(json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": aggregated}, "spec": {
            "group": "admission.autoscaling.openshift.io", "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 15,
        }}))
        .await;
    let registration = cluster
        .create(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": MWC, "metadata": {"name": WEBHOOK}, "webhooks": [{
            "name": WEBHOOK, "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"namespace": "default", "name": "kubernetes"}},
        }]}))
        .await;
    set_memory_percent(&cluster, 50).await;

    let without_image = operator(&cluster, &[]).await.start().await;
    cluster.wait_condition(CRO, "cluster", FAILURE, "True").await;
    without_image.terminate().await;

    let mistaken = spawn_cleanup(&cluster).await;
    assert!(!mistaken.wait_exit().await.success());
    mistaken.wait_log("check --namespace").await;
    cluster
        .create(deployment("machinist", "manager", json!({"name": "main", "image": IMAGE})))
        .await;
    assert!(spawn_cleanup(&cluster).await.wait_exit().await.success());

    assert_eq!(cluster.get(MWC, WEBHOOK).await, registration);
    cluster.get("APIService", aggregated).await;

    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    cluster.wait_gone("APIService", aggregated).await;
    let client = &cluster.get(MWC, WEBHOOK).await["webhooks"][0]["clientConfig"];
    assert_eq!(client["service"]["name"], OPERAND);
}
