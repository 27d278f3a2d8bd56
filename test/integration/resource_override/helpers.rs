//! Shared by the integration, conformance and e2e suites.

#![allow(dead_code, reason = "no one suite uses everything")]

#[path = "webhook_pod.rs"]
mod webhook_pod;

use std::cell::Cell;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{
    Api, Cluster, Launcher, Machinist, Process, eventually_eq, free_port, parse_yaml,
};
use serde_json::{Value, json};

#[allow(unused_imports, reason = "no one suite uses everything")]
pub(crate) use self::webhook_pod::{PATH, Webhook};

pub(crate) const BIN: &str = env!("CARGO_BIN_EXE_machinist");
pub(crate) const CRO: &str = "ClusterResourceOverride";
pub(crate) const MWC: &str = "MutatingWebhookConfiguration";
pub(crate) const FAILURE: &str = "InstallReadinessFailure";
pub(crate) const OPERAND: &str = "clusterresourceoverride";
pub(crate) const WEBHOOK: &str = "clusterresourceoverrides.admission.autoscaling.openshift.io";
pub(crate) const SECRET: &str = "server-serving-cert-clusterresourceoverride";
pub(crate) const NEXT_SECRET: &str = "server-serving-cert-clusterresourceoverride-next";
pub(crate) const OPT_IN: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/enabled";
pub(crate) const CLUSTER_ROLE: &str = "default-aggregated-apiserver-clusterresourceoverride";
pub(crate) const POLICY: &str = "resourceoverride-exempt-namespace";
pub(crate) const IMAGE: &str = "registry.invalid/machinist:1";

/// What the operator installs with a Deployment.
pub(crate) const INSTALLED: [(&str, &str); 13] = [
    (MWC, WEBHOOK),
    ("ValidatingAdmissionPolicy", POLICY),
    ("ValidatingAdmissionPolicyBinding", POLICY),
    ("Secret", SECRET),
    ("ConfigMap", "clusterresourceoverride-configuration"),
    ("Deployment", OPERAND),
    ("PodDisruptionBudget", OPERAND),
    ("Service", OPERAND),
    ("ServiceAccount", OPERAND),
    ("Role", OPERAND),
    ("RoleBinding", OPERAND),
    ("ClusterRole", CLUSTER_ROLE),
    ("ClusterRoleBinding", CLUSTER_ROLE),
];

/// Applies a Role or ClusterRole, and binds it to the ServiceAccount `account`.
pub(crate) async fn grant(cluster: &Cluster, account: &str, role: Value) {
    let (kind, name) = (role["kind"].as_str().unwrap(), &role["metadata"]["name"]);
    cluster.apply(role.clone()).await;
    let binding = json!({
        "apiVersion": role["apiVersion"], "kind": format!("{kind}Binding"), "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": cluster.namespace()}],
    });
    cluster.apply(binding).await;

    let rule = &role["rules"][0];
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "user": format!("system:serviceaccount:{}:{account}", cluster.namespace()),
        "resourceAttributes": {
            "namespace": cluster.namespace(), "verb": rule["verbs"][0],
            "group": rule["apiGroups"][0], "resource": rule["resources"][0],
        },
    }});
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    let ask =
        async || cluster.request("POST", path, Some(("application/json", &review))).await.unwrap();
    eventually_eq("the grant's effect", json!(true), async || {
        ask().await["status"]["allowed"].clone()
    })
    .await;
}

/// Credentials with the rules of manifests/rbac, and no others.
pub(crate) async fn documented_rights(cluster: &Cluster) -> PathBuf {
    let rules = include_str!("../../../manifests/rbac/resource-override.yaml");
    for role in parse_yaml(rules) {
        grant(cluster, "machinist", role).await;
    }
    cluster.kubeconfig_for_service_account(cluster.namespace(), "machinist").await
}

/// The operator alone, with the documented rights.
pub(crate) async fn operator(cluster: &Cluster, args: &[&str]) -> Launcher {
    let launcher = Machinist::launcher(BIN, cluster).kubeconfig(documented_rights(cluster).await);
    launcher.args(&["--controllers=resource-override", "--leader-elect=false"]).args(args)
}

/// `machinist cleanup`, with the documented rights.
pub(crate) async fn spawn_cleanup(cluster: &Cluster) -> Process {
    let mut command = Machinist::command(BIN);
    command.args(["cleanup", "--manager-deployment=machinist", "--namespace", cluster.namespace()]);
    Process::spawn(command.arg("--kubeconfig").arg(documented_rights(cluster).await))
}

pub(crate) fn loopback_url() -> String {
    format!("--webhook-url=https://127.0.0.1:{}", free_port())
}

/// Halves memory requests, through a webhook in the manager. Gives the opted-in namespace `apps`.
pub(crate) async fn start_in_process(cluster: &Cluster) -> (Machinist, Api) {
    let machinist = operator(cluster, &[&loopback_url()]).await.start().await;
    set_memory_percent(cluster, 50).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    let apps = opted_in(cluster, "apps").await;
    wait_memory_request(&apps, "500Mi").await;
    (machinist, apps)
}

pub(crate) fn cluster_override(spec: Value) -> Value {
    json!({"apiVersion": "operator.autoscaling.openshift.io/v1", "kind": CRO, "metadata": {"name": "cluster"}, "spec": spec})
}

pub(crate) fn resource_override(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "autoscaling.openshift.io/v1", "kind": "ResourceOverride", "metadata": {"name": name}, "spec": spec})
}

pub(crate) async fn set_memory_percent(api: &Api, percent: u32) {
    api.apply(cluster_override(
        json!({"podResourceOverride": {"spec": {"memoryRequestToLimitPercent": percent}}}),
    ))
    .await;
}

pub(crate) async fn set_overrides(api: &Api, overrides: Value) {
    api.patch(CRO, "cluster", json!({"spec": {"deploymentOverrides": overrides}})).await;
}

pub(crate) async fn namespace(api: &Api, name: &str, labels: &Value) -> Api {
    api.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})).await;
    api.in_namespace(name)
}

pub(crate) async fn opted_in(api: &Api, name: &str) -> Api {
    namespace(api, name, &json!({OPT_IN: "true"})).await
}

/// Its memory request in Mi comes out as ten times the percentage.
pub(crate) fn pod() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "sample-"},
        "spec": {"schedulerName": "none", "containers": [
            {"name": "app", "image": "registry.invalid/app:1", "resources": {"limits": {"cpu": "1", "memory": "1000Mi"}}},
        ]},
    })
}

/// Kubernetes drops a pod's `spec.resources` before 1.34.
pub(crate) async fn has_pod_level_resources(api: &Api) -> bool {
    api.minor_version().await >= 34
}

pub(crate) fn memory_request(pod: &Value) -> String {
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"]
        .as_str()
        .unwrap_or("none")
        .into()
}

/// The memory request that a pod would get, or the refusal.
pub(crate) async fn admitted(api: &Api, pod: Value) -> String {
    api.dry_run(pod).await.map_or_else(|error| error.to_string(), |pod| memory_request(&pod))
}

pub(crate) async fn wait_memory_request(api: &Api, expected: &str) {
    eventually_eq("a new pod's memory request", expected, async || admitted(api, pod()).await)
        .await;
}

/// Repeats `check` without pause, on two connections, for as long as `work` takes.
pub(crate) async fn throughout(check: impl AsyncFn(), work: impl Future<Output = ()>) {
    let (is_done, count) = (Cell::new(false), Cell::new(0));
    let repeat = async || {
        while !is_done.get() {
            check().await;
            count.set(count.get() + 1);
        }
    };
    tokio::join!(repeat(), repeat(), async {
        work.await;
        is_done.set(true);
    });
    println!("checked {} times", count.get());
}

/// Requires that a pod can be created, and gets one of `requests`.
pub(crate) async fn assert_overridden(apps: &Api, requests: &[&str]) {
    let request = admitted(apps, pod()).await;
    assert!(requests.contains(&&*request), "a pod escaped or was refused: {request}");
}

pub(crate) fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap()).unwrap()
}

pub(crate) fn ca_bundle(registration: &Value) -> String {
    decoded(&registration["webhooks"][0]["clientConfig"]["caBundle"])
}

/// Waits until the Secret holds a sound certificate other than the one in `old`.
pub(crate) async fn wait_rotated(api: &Api, old: &Value) {
    let is_new = |new: &Value| {
        new["data"]["tls.crt"] != old["data"]["tls.crt"]
            && decoded(&new["data"]["tls.crt"]).contains("CERTIFICATE")
    };
    api.wait_for("Secret", SECRET, is_new).await;
    api.wait_gone("Secret", NEXT_SECRET).await;
}

pub(crate) fn assert_nothing_forbidden(cluster: &Cluster) {
    let mut requests = cluster.audit().requests();
    // On a node, an earlier test's pods may still be ending.
    requests.retain(|request| {
        request.user.starts_with(&format!("system:serviceaccount:{}:", cluster.namespace()))
    });
    assert!(!requests.is_empty());
    let forbidden: Vec<_> = requests.iter().filter(|request| request.code == 403).collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}
