//! machinist as users install it: from the packaged chart, or from the plain manifests.

mod helm;
mod life;
#[path = "../../integration/manual.rs"]
mod manual;
mod monitoring;
mod plain;
mod prometheus;
mod proxy;
mod rollout;
mod upgrade;
mod walled;

use machinist_harness::{Api, Node, eventually};
use serde_json::{Value, json};

use crate::build::pool::{Pool, key, name, text};
use crate::resource_override::helpers as overrides;

/// The real node's name.
const NODE: &str = "node";
const AGENTS: &str = "app.kubernetes.io/component=agent";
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

async fn assert_followed(node: &Node, pool: &Pool) {
    let (api_version, kind) = ("node.bootc.dev/v1alpha1", "BootcNodePool");
    node.install_crds(&[schemaless_crd(api_version, kind, "Cluster")]).await;
    node.create(json!({
        "apiVersion": api_version, "kind": kind,
        "metadata": {"name": "workers", "annotations": {"machinist/follows": "worker"}},
        "spec": {"image": {"ref": "example.com/os:old"}},
    }))
    .await;
    let image = pool.wait_ready().await.image;
    node.wait_for(kind, "workers", |follower| follower["spec"]["image"]["ref"] == image).await;
}

/// Keeps the real node in a pool. The Node outlives each test, so this also undoes what a failed
/// test has left on it.
struct Member<'a>(&'a Node);

impl<'a> Member<'a> {
    async fn of(node: &'a Node, pool: &str) -> Self {
        node.patch("Node", NODE, json!({"metadata": {"labels": {key("role"): pool}}})).await;
        Self(node)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let labels = json!({key("role"): null, "machinist.dev/pool": null});
        let metadata = json!({"labels": labels, "annotations": {"machinist.dev/slot": null}});
        let patch = json!({"metadata": metadata, "spec": {"unschedulable": null, "taints": null}});
        let args = ["patch", "node", NODE, "--type=merge", "--patch", &patch.to_string()];
        let result = self.0.command("kubectl").args(args).output();
        assert!(std::thread::panicking() || result.unwrap().status.success());
    }
}

/// The audit log holds every ServiceAccount's requests, the hooks' and Prometheus's too. It must
/// have some of the manager's and of `account`'s.
fn assert_nothing_forbidden(node: &Node, namespace: &str, account: &str) {
    let mut requests = node.audit().requests();
    // An earlier test's pods take a while to end, and have lost their rights.
    let is_ours = |user: &str| {
        [namespace, node.namespace()].iter().any(|it| user.contains(&format!(":{it}:")))
    };
    requests.retain(|request| {
        !request.user.starts_with("system:serviceaccount:") || is_ours(&request.user)
    });
    for account in ["machinist", account] {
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
