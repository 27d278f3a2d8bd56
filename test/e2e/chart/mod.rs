//! machinist as users install it: from the packaged chart, or from the plain manifests.

mod helm;
mod life;
#[path = "../../integration/manual.rs"]
mod manual;
mod monitoring;
mod plain;
mod prometheus;
mod proxy;
mod walled;

use machinist_harness::{Api, Node, eventually};
use serde_json::{Value, json};

use crate::build::pool::{name, text};
use crate::resource_override::helpers as overrides;

const MANAGERS: &str = "app.kubernetes.io/component=manager";
const SINK: &str = "openshift-controller-manager-config";

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Waits until a pod of the manager that is not on its way out holds the Lease, and names it.
async fn leader(api: &Api) -> String {
    eventually("a replica leads", async || {
        let lease = api.get_opt("Lease", "machinist").await.ok_or("no Lease".to_owned())?;
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let pods = api.list_labelled("Pod", MANAGERS).await;
        let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.map(name).find(|pod| holder.starts_with(pod)).ok_or(format!("{holder:?} holds it"))
    })
    .await
}

/// Halves memory requests in the namespace `apps`, and gives that namespace.
async fn enforce_override(api: &Api) -> Api {
    overrides::set_memory_percent(api, 50).await;
    api.wait_condition(overrides::CRO, "cluster", overrides::FAILURE, "False").await;
    let apps = overrides::opted_in(api, "apps").await;
    overrides::wait_memory_request(&apps, "500Mi").await;
    apps
}

/// Applies the observer's example, and waits for its ConfigMap and its roll.
async fn observe(node: &Node) {
    let example =
        machinist_harness::repository_root().join("manifests/examples/config-observer.yaml");
    node.apply_yaml(
        &std::fs::read_to_string(example).unwrap().replace("  namespace: machinist\n", ""),
    )
    .await;
    node.wait_for("ConfigMap", SINK, |sink| sink["data"].to_string().contains("GOFLAGS")).await;
    let is_rolled = |it: &Value| {
        it["spec"]["template"]["metadata"]["annotations"]["config-checksum"].is_string()
    };
    node.wait_for("Deployment", "openshift-controller-manager", is_rolled).await;
}

/// The audit log holds every ServiceAccount's requests, the hooks' and Prometheus's too.
fn assert_nothing_forbidden(node: &Node, namespace: &str) {
    let mut requests = node.audit().requests();
    // An earlier test's pods take a while to end, and have lost their rights.
    let is_ours = |user: &str| {
        [namespace, node.namespace()].iter().any(|it| user.contains(&format!(":{it}:")))
    };
    requests.retain(|request| {
        !request.user.starts_with("system:serviceaccount:") || is_ours(&request.user)
    });
    for account in ["machinist", overrides::OPERAND] {
        let user = format!("system:serviceaccount:{namespace}:{account}");
        assert!(requests.iter().any(|request| request.user == user), "{user} made no request");
    }
    // Pod Security refuses the dry run that asks whether a Job's pod may be unconfined.
    requests.retain(|request| request.resource != "pods" || !request.uri.contains("dryRun="));
    let forbidden: Vec<_> = requests.iter().filter(|request| request.code == 403).collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}

/// Enough of a CRD for objects to be stored, in place of another project's.
fn schemaless_crd(api_version: &str, kind: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}
