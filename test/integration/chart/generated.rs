//! What is made from the code, or must match it.

use super::*;

#[test]
fn make_generate_would_change_nothing() {
    let (copy, manifests) = (scratch_dir(), repository_root().join("manifests"));
    output(Command::new("cp").arg("-r").args([&manifests.join("."), copy.path()]));
    output(Command::new(repository_root().join("hack/generate")).arg(BIN).arg(copy.path()));

    let diff = Command::new("diff").arg("-ru").args([&manifests, copy.path()]).output().unwrap();
    let changes = String::from_utf8_lossy(&diff.stdout);
    assert!(diff.status.success(), "{changes}\nmanifests/ is out of date: run `make generate`");
}

#[test]
fn the_chart_has_the_version_of_the_program() {
    let chart = read_yaml(chart_path("Chart.yaml"));
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[test]
fn the_crds_are_those_of_the_code_and_outlive_the_release() {
    let values = json!({"crds": {"config": true}, "rollout": {"enabled": true}});
    let release = Release::new("machinist", &values).without_hooks();
    let expected = machinist_harness::Crds::Ours.load();
    let crds = release.all("CustomResourceDefinition");
    assert_eq!(crds.len(), expected.len());
    for crd in crds {
        let name = &crd["metadata"]["name"];
        let original = expected.iter().find(|it| it["metadata"]["name"] == *name).unwrap();
        // As Go reads them: 1.0 and 1 are one number.
        assert_eq!(crd["spec"], parse_yaml(&machinist_yaml::to_string(original))[0]["spec"]);
        assert_eq!(crd["metadata"]["annotations"]["helm.sh/resource-policy"], "keep", "{name}");
    }
    let plain =
        fs::read_to_string(repository_root().join("manifests/kustomize/crds.yaml")).unwrap();
    let printed = output(machinist_harness::Machinist::command(BIN).arg("crds"));
    let others = [parse_yaml(&plain), parse_yaml(&printed)].concat();
    for crd in release.all("CustomResourceDefinition").into_iter().chain(&others) {
        let annotations = &crd["metadata"]["annotations"];
        assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
        assert_eq!(annotations["kustomize.toolkit.fluxcd.io/prune"], "disabled");
    }
}

#[test]
fn crds_come_with_their_controllers_unless_left_out() {
    let (machines, config) = ("machineconfiguration.openshift.io", "config.openshift.io");
    let ours = "machinist.dev";
    let overrides = ["autoscaling.openshift.io", "operator.autoscaling.openshift.io"];
    for (values, expected) in [
        (json!({}), vec![overrides[0], machines, ours, overrides[1]]),
        (json!({"crds": {"machineConfiguration": false}}), vec![overrides[0], ours, overrides[1]]),
        (json!({"crds": {"machineConfiguration": false, "machinist": false}}), overrides.into()),
        (
            json!({"crds": {"resourceOverride": false, "config": true}}),
            vec![config, machines, ours],
        ),
        (only("build"), vec![machines, ours]),
        (only("rollout"), vec![machines, ours]),
        (only("configObserver"), vec![ours]),
    ] {
        let release = Release::new("machinist", &values);
        let crds = release.all("CustomResourceDefinition");
        let mut groups: Vec<_> = crds.iter().map(|crd| text(&crd["spec"]["group"])).collect();
        groups.sort_unstable();
        groups.dedup();
        assert_eq!(groups, expected, "{values}");
    }
}

#[test]
fn an_overlay_of_the_plain_manifests_sets_the_image_of_the_webhook_too() {
    let overlay = scratch_dir();
    let base = repository_root().join("manifests/kustomize");
    output(Command::new("cp").arg("-r").args([base, overlay.path().join("base")]));
    let documented = manual::section("start/install.md", "## Without Helm");
    let kustomization = manual::yaml_block(&documented).replace("../manifests/kustomize", "base");
    fs::write(overlay.path().join("kustomization.yaml"), kustomization).unwrap();

    let built = output(Command::new(tool("kubectl")).arg("kustomize").arg(overlay.path()));
    let release = Release(parse_yaml(&built));
    let container = &release.manager_pod()["spec"]["containers"][0];
    let image = concat!("registry.example.com/machinist:", env!("CARGO_PKG_VERSION"));
    assert_eq!(container["image"], image);
    assert_eq!(container["env"], json!([{"name": "OPERAND_IMAGE", "value": image}]));
    assert!(!built.to_lowercase().contains("helm"));
}
