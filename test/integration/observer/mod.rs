mod config_map;
mod crds;
mod declared;
pub(crate) mod helpers;
mod interruptions;
mod resource;
mod stalling;

use machinist_harness::{Api, Audit, Cluster, Machinist, eventually_eq, parse_yaml};
use serde_json::{Value, json};

use self::helpers::*;

fn source(kind: &str, name: &str, spec: Value, status: Value) -> Value {
    let mut object = json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    if !status.is_null() {
        object["status"] = status;
    }
    object
}

async fn set_hostname(api: &Api, hostname: impl Into<Value>) {
    let status = json!({"internalRegistryHostname": hostname.into()});
    put(api, source("Image", "cluster", json!({}), status)).await;
}

fn with_hostname(hostname: &str) -> Value {
    json!({"dockerPullSecret": {"internalRegistryHostname": hostname}})
}

async fn set_build_defaults(api: &Api, defaults: Value) {
    api.apply(source("Build", "cluster", json!({"buildDefaults": defaults}), Value::Null)).await;
}

async fn set_deployer_image(api: &Api, image: &str) {
    let metadata = json!({"name": "openshift-controller-manager-images"});
    let images = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"deployerImage": image}});
    api.create_namespace(IMAGES_NAMESPACE).await.apply(images).await;
}

fn with_deployer(image: &str) -> Value {
    json!({"deployer": {"imageTemplateFormat": {"format": image}}})
}

/// How often the Deployment's spec has changed.
async fn rolls(api: &Api) -> u64 {
    api.get("Deployment", DEPLOYMENT).await["metadata"]["generation"].as_u64().unwrap() - 1
}

async fn wait_gauge(machinist: &Machinist, expected: f64) {
    let gauge = async || {
        machinist
            .metrics()
            .await
            .value("machinist_config_observer_degraded", &[("sink", "configmap")])
    };
    eventually_eq("the ConfigMap sink is degraded", Some(expected), gauge).await;
}

/// Every request but watches and the lease's.
fn work(audit: &Audit) -> Vec<String> {
    let requests = audit.requests().into_iter().filter(|request| !request.is_upkeep());
    requests
        .map(|request| format!("{} {} {}", request.verb, request.resource, request.code))
        .collect()
}

/// Installs CRDs that accept anything.
async fn install_schemaless(api: &Api, kinds: &[&str]) {
    let crd = |kind: &&str| {
        let group = if *kind == OPERATOR { "operator.openshift.io" } else { "config.openshift.io" };
        let plural = kind.to_lowercase() + "s";
        let version = json!({
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
        })
    };
    api.install_crds(&kinds.iter().map(crd).collect::<Vec<_>>()).await;
}

/// Gives the user `observer` the roles of manifests/rbac, except the right to patch the resource
/// `withheld`.
async fn grant(api: &Api, withheld: &str) {
    for mut role in parse_yaml(include_str!("../../../manifests/rbac/config-observer.yaml")) {
        for rule in role["rules"].as_array_mut().unwrap() {
            if rule["resources"] == json!([withheld]) {
                rule["verbs"] = json!(["list", "watch"]);
            }
        }
        let (kind, name) = (role["kind"].as_str().unwrap(), &role["metadata"]["name"]);
        api.apply(json!({
            "apiVersion": role["apiVersion"], "kind": format!("{kind}Binding"), "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "User", "name": "observer"}],
        }))
        .await;
        api.apply(role).await;
    }
}

/// The observer with only the rights that [`grant`] gave.
fn restricted_observer(cluster: &Cluster) -> machinist_harness::Launcher {
    observer(cluster)
        .kubeconfig(cluster.kubeconfig_for_user("observer"))
        .args(&["--leader-elect=false"])
}
