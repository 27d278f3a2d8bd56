//! `kubectl apply -k`, and a Prometheus without the operator, as the manual gives them.

use std::fs;
use std::process::Command;

use machinist_harness::{Crds, Machinist, output, parse_yaml, repository_root, scratch_dir};

use super::prometheus::Prometheus;
use super::*;

#[tokio::test]
async fn the_plain_manifests_install_and_go() {
    let node = Node::lease_with(Crds::None).await;
    let (manifests, overlay) = (repository_root().join("manifests"), scratch_dir());
    output(
        Command::new("cp")
            .arg("-r")
            .args([manifests.join("kustomize"), overlay.path().join("base")]),
    );
    let image = json!({"name": "localhost/machinist", "newName": format!("{}/machinist", node.registry().host()), "newTag": "e2e"});
    let kustomization = json!({"resources": ["base"], "images": [image]});
    fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    output(node.command("kubectl").args(["apply", "-k"]).arg(overlay.path()));

    let scraping = manual::section("guides/monitor.md", "## Without the Prometheus operator");
    let jobs = parse_yaml(manual::yaml_block(&scraping))[0]["scrape_configs"].take();
    let rules = parse_yaml(&fs::read_to_string(manifests.join("chart/files/rules.yaml")).unwrap());
    let prometheus = Prometheus::start(&node, scratch_dir(), jobs, &rules[0]).await;
    let apps = enforce_override(&node).await;
    leader(&node.in_namespace("machinist")).await;
    prometheus.wait_targets().await;
    prometheus.wait_calm().await;
    drop(prometheus);

    output(
        Machinist::command(overrides::BIN).args(["cleanup", "--kubeconfig"]).arg(node.kubeconfig()),
    );
    output(
        node.command("kubectl")
            .args(["delete", "-f"])
            .arg(manifests.join("kustomize/machinist.yaml")),
    );
    assert_eq!(overrides::admitted(&apps, overrides::pod()).await, "1000Mi");
    node.get(overrides::CRO, "cluster").await;
    assert_nothing_forbidden(&node, "machinist", overrides::OPERAND);
}
