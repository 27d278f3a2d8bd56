//! What other tests rely on, checked against the real servers.

use std::process::Command;

use serde_json::json;

use super::*;

const WIDGETS: &str = r#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"#;

const LEFTOVERS: &str = r#"
apiVersion: example.com/v1
kind: Widget
metadata: {name: cluster, finalizers: [example.com/never]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: dead.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: default, name: absent}}
    rules: [{operations: ["*"], apiGroups: [""], apiVersions: [v1], resources: [configmaps]}]
"#;

fn config_map(name: &str) -> serde_json::Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

#[tokio::test]
async fn a_lease_starts_clean_and_shows_who_asked_what() {
    let first = Cluster::lease().await;
    let url = first.url().to_string();
    first.install_crds(&parse_yaml(WIDGETS)).await;
    first.apply_yaml(LEFTOVERS).await;
    eventually("the webhook refuses", async || {
        first.dry_run(config_map("a")).await.err().ok_or("admitted")
    })
    .await;
    drop(first);

    let cluster = Cluster::lease().await;
    assert_eq!(cluster.url(), url, "the control plane is reused");
    let owner = cluster.create(config_map("owner")).await;
    cluster.install_crds(&parse_yaml(WIDGETS)).await;
    assert_eq!(cluster.get_opt("Widget", "cluster").await, None);

    let mut dependent = config_map("dependent");
    dependent["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    let api = Api::clone(&cluster);
    tokio::spawn(async move { api.create(dependent).await }).await.unwrap();
    cluster.delete("ConfigMap", "owner").await;
    cluster.wait_gone("ConfigMap", "dependent").await;

    let account = cluster.kubeconfig_for_service_account(cluster.namespace(), "robot").await;
    let path = cluster.collection_path("Secret").await;
    for kubeconfig in [cluster.kubeconfig(), &cluster.kubeconfig_for_user("alice"), &account] {
        Command::new(tool("kubectl"))
            .env("KUBECONFIG", kubeconfig)
            .args(["get", "--raw", &path])
            .output()
            .unwrap();
    }
    let robot = format!("system:serviceaccount:{}:robot 403", cluster.namespace());
    eventually_eq("the audit log", vec!["machinist 200", "alice 403", &robot], async || {
        let requests = cluster.audit().requests_by("kubectl");
        requests
            .iter()
            .map(|request| format!("{} {}", request.user, request.code))
            .collect::<Vec<_>>()
    })
    .await;
}

#[tokio::test]
async fn an_image_comes_back_flattened_from_a_secure_registry() {
    let mut registry = Registry::start_secure().await;
    let top = [
        Entry::file("/etc/.wh.group", ""),
        Entry::file("/usr/lib/new", "new").with_mode(0o600).with_owner(1, 2),
        Entry::file("/usr/lib/.wh..wh..opq", ""),
    ];
    let images = [Image::minimal_os().architecture("s390x"), Image::minimal_os().layer(&top)];
    let reference = registry.push_index("base/os:1", &images).await;
    registry.set_account(Account::SECOND).await;

    let image = registry.pull(&reference).await;
    assert!(image.text("/etc/passwd").contains("core"));
    assert!(
        !image.files.contains_key("/etc/group") && !image.files.contains_key("/usr/lib/os-release")
    );
    assert_eq!(image.files["/usr/lib/new"], top[1]);
    assert_eq!(registry.tags("base/os").await, ["1"]);

    let anonymous = RegistryClient::new(registry.host(), Some(registry.ca_pem()));
    assert_eq!(anonymous.request("GET", "/v2/").send().await.unwrap().status(), 401);
    eventually_eq("the last request", Some("GET /v2/ 401".to_string()), async || {
        registry.requests().pop()
    })
    .await;
    registry.delete(&reference).await;
    assert!(!registry.has("base/os:1").await);
}
