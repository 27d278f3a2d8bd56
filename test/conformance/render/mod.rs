//! The render cases, through the real binary on OpenShift's CRDs.

use std::path::{Path, PathBuf};

use machinist_harness::{Cluster, Crds, Machinist, condition};
use serde_json::{Value, json};

const OWN_CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/data/render");
const POOL: &str = "MachineConfigPool";

#[tokio::test]
async fn every_case_gives_the_go_originals_result() {
    let folder =
        PathBuf::from(std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set"));
    let cluster = Cluster::lease_with(Crds::Folder(folder.join("crds/machineconfiguration"))).await;
    let mut cases = 0;
    for entry in std::fs::read_dir(folder.join("render")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.starts_with("quirk-") {
            // These record faults. The tests of pkg/osconfig require the right result of each.
            assert!(Path::new(OWN_CASES).join(name).exists(), "no test covers {name}");
        } else if name.ends_with(".json") {
            let case: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            let expected = match name {
                "invalid-version.json" => result_of_version_3_6(&cluster, name, &case).await,
                _ if case["expected"]["error"].is_string() => None,
                _ => Some(case["expected"].clone()),
            };
            assert_eq!(render(&cluster, name, &case).await, expected, "{name}");
            cases += 1;
        }
    }
    assert!(cases > 0, "no cases in {}", folder.display());
}

/// Adds the path of each field that `theirs` has and `ours` would drop.
fn find_dropped(theirs: &Value, ours: &Value, path: &str, dropped: &mut Vec<String>) {
    if ours.is_null() {
        return dropped.push(path.to_owned());
    }
    if theirs["items"].is_object() && ours["items"].is_object() {
        find_dropped(&theirs["items"], &ours["items"], path, dropped);
    }
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        let ours_field = &ours["properties"][name];
        if !ours_field.is_null() || ours["x-kubernetes-preserve-unknown-fields"] != true {
            find_dropped(field, ours_field, &format!("{path}.{name}"), dropped);
        }
    }
}

#[test]
fn our_crds_keep_every_field_of_openshifts_specs() {
    let folder =
        PathBuf::from(std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set"));
    let groups = ["autoscaling", "config", "machineconfiguration"];
    let theirs = groups.map(|group| Crds::Folder(folder.join("crds").join(group)).load()).concat();
    let spec = |crd: &Value| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone()
    };
    let mut dropped = Vec::new();
    for ours in Crds::Ours.load().iter().filter(|crd| crd["spec"]["group"] != "machinist.dev") {
        let name = ours["metadata"]["name"].as_str().unwrap();
        let theirs = theirs.iter().find(|crd| crd["metadata"]["name"] == name).expect(name);
        find_dropped(&spec(theirs), &spec(ours), name, &mut dropped);
    }
    assert!(dropped.is_empty(), "{dropped:#?}");
}

/// The Go original refuses Ignition 3.6.0. Our result is model-derived: it is that of 3.5.0, and
/// the first version to be refused is 3.7.0.
async fn result_of_version_3_6(cluster: &Cluster, name: &str, case: &Value) -> Option<Value> {
    let at = |version| serde_json::from_str(&case.to_string().replace("3.6.0", version)).unwrap();
    assert_eq!(render(cluster, name, &at("3.7.0")).await, None);
    let result = render(cluster, name, &at("3.5.0")).await;
    assert!(result.is_some());
    result
}

/// The render's name and spec, or `None` if the case is refused.
async fn render(cluster: &Cluster, name: &str, case: &Value) -> Option<Value> {
    let inputs = case["machineConfigs"].as_array().unwrap();
    for object in inputs.iter().chain([&case["controllerConfig"], &case["pool"]]) {
        cluster.create(object.clone()).await;
    }
    // Started last, so that its first render is of the whole case.
    let flags = ["--controllers=render", "--leader-elect=false"];
    let machinist = Machinist::start(env!("CARGO_BIN_EXE_machinist"), cluster, &flags).await;
    let pool_name = case["pool"]["metadata"]["name"].as_str().unwrap();
    let pool =
        cluster.wait_for(POOL, pool_name, |p| !condition(p, "RenderDegraded").is_null()).await;
    machinist.kill();

    let (degraded, current) =
        (condition(&pool, "RenderDegraded"), &pool["spec"]["configuration"]["name"]);
    assert_eq!(pool["status"]["observedGeneration"], pool["metadata"]["generation"], "{name}");
    assert_eq!(condition(&pool, "Stalled")["status"], degraded["status"], "{name}");
    let result = if degraded["status"] == "True" {
        assert_eq!(*current, case["pool"]["spec"]["configuration"]["name"], "{name}");
        None
    } else {
        assert_eq!(degraded["status"], "False", "{name}: {degraded}");
        let render = cluster.get("MachineConfig", current.as_str().unwrap()).await;
        Some(json!({"name": current, "spec": render["spec"]}))
    };

    for kind in ["MachineConfig", POOL, "ControllerConfig"] {
        cluster.request("DELETE", &cluster.collection_path(kind).await, None).await.unwrap();
    }
    result
}
