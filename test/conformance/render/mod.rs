//! The render cases, through the real binary on OpenShift's CRDs.

use std::path::PathBuf;

use machinist_harness::{Cluster, Crds, Machinist, condition};
use serde_json::{Value, json};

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
        if name.ends_with(".json") && !name.starts_with("quirk-") {
            run(&cluster, name, serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap())
                .await;
            cases += 1;
        }
    }
    assert!(cases > 0, "no cases in {}", folder.display());
}

async fn run(cluster: &Cluster, name: &str, case: Value) {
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
    if case["expected"]["error"].is_string() {
        assert_eq!(degraded["status"], "True", "{name}");
        assert_eq!(*current, case["pool"]["spec"]["configuration"]["name"], "{name}");
    } else {
        assert_eq!(degraded["status"], "False", "{name}: {degraded}");
        let render = cluster.get("MachineConfig", current.as_str().unwrap()).await;
        assert_eq!(json!({"name": current, "spec": render["spec"]}), case["expected"], "{name}");
    }

    for kind in ["MachineConfig", POOL, "ControllerConfig"] {
        cluster.request("DELETE", &cluster.collection_path(kind).await, None).await.unwrap();
    }
}
