//! The container image, as the Containerfile builds it.

use machinist_harness::{EntryKind, Node};
use serde_json::json;

#[tokio::test]
async fn runs_under_the_restricted_profile() {
    let node = Node::lease().await;
    let enforce =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    node.patch("Namespace", node.namespace(), enforce).await;

    node.create(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "version"},
        "spec": {"restartPolicy": "Never", "containers": [{
            "name": "machinist", "image": node.machinist_image().await, "args": ["--version"],
            "securityContext": {
                "runAsNonRoot": true, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]},
    }))
    .await;

    node.wait_for("Pod", "version", |pod| pod["status"]["phase"] == "Succeeded").await;
    let log = node.pod_log(node.namespace(), "version").await;
    assert!(log.starts_with(concat!("machinist ", env!("CARGO_PKG_VERSION"))), "{log}");
}

#[tokio::test]
async fn holds_ca_roots_and_no_other_program() {
    let node = Node::lease().await;
    let image = node.registry().pull(&node.machinist_image().await).await;

    assert!(image.text("/etc/ssl/certs/ca-certificates.crt").contains("BEGIN CERTIFICATE"));
    let files = image.files.values().filter(|entry| entry.kind != EntryKind::Directory);
    let programs: Vec<_> =
        files.map(|entry| &entry.path).filter(|path| path.contains("bin/")).collect();
    assert_eq!(programs, ["/usr/bin/machinist"]);
}
