//! OpenShift's validation suites for MachineOSConfig and MachineOSBuild, on our CRDs.

use machinist_harness::{ApiError, Cluster, Crds, eventually, parse_yaml};
use serde_json::{Value, json};

use super::conformance_path;
use super::pool::{CONFIG, key, name, text};

const CRD: &str = "CustomResourceDefinition";

#[tokio::test]
async fn our_crds_pass_openshifts_suites() {
    // Some cases edit the CRD.
    let cluster = Cluster::dedicated(Crds::Ours).await;
    for kind in ["machineosconfigs", "machineosbuilds"] {
        let mut cases = 0;
        for file in std::fs::read_dir(conformance_path("crd-tests").join(kind)).unwrap() {
            let suite =
                parse_yaml(&std::fs::read_to_string(file.unwrap().path()).unwrap()).remove(0);
            let lists = ["onCreate", "onUpdate"].map(|list| suite["tests"][list].as_array());
            for case in lists.into_iter().flatten().flatten() {
                println!("{kind}: {}", case["name"]);
                run(&cluster, &text(&suite["crdName"]), case).await;
                cases += 1;
            }
        }
        assert!(cases > 0, "no cases for {kind}");
    }
}

#[tokio::test]
async fn our_crds_accept_references_that_openshifts_refuse() {
    let cluster = Cluster::lease().await;
    let config = |reference| {
        json!({"apiVersion": key("v1"), "kind": CONFIG, "metadata": {"name": "a"}, "spec": {
            "machineConfigPool": {"name": "a"}, "imageBuilder": {"imageBuilderType": "Job"},
            "renderedImagePushSecret": {"name": "a"}, "renderedImagePushSpec": reference,
        }})
    };
    for good in ["localhost:5000/os", "host/a/b/c", "[::1]:5000/a.b/c_d:v1"] {
        cluster.dry_run(config(good)).await.expect(good);
    }
    for bad in ["https://host/os", "host/os@sha256:0", "host/os:a b", "host/"] {
        assert_eq!(cluster.dry_run(config(bad)).await.expect_err(bad).code, 422);
    }
}

fn document(case: &Value, field: &str) -> Option<Value> {
    Some(parse_yaml(case[field].as_str()?).remove(0))
}

/// Gives the stored object, unless the case expects this write to fail.
fn checked(outcome: Result<Value, ApiError>, expected_error: &Value) -> Option<Value> {
    let Some(expected) = expected_error.as_str() else { return Some(outcome.unwrap()) };
    let message = outcome.unwrap_err().message;
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    None
}

async fn put_status(cluster: &Cluster, stored: Value, source: &Value) -> Result<Value, ApiError> {
    if source["status"].is_null() {
        return Ok(stored);
    }
    let patch = json!([{"op": "add", "path": "/status", "value": source["status"]}]);
    cluster.try_patch(&text(&stored["kind"]), &format!("{}/status", name(&stored)), patch).await
}

async fn run(cluster: &Cluster, crd: &str, case: &Value) {
    let initial = document(case, "initial").unwrap();
    let stored = match document(case, "updated") {
        None => checked(cluster.try_create(initial.clone()).await, &case["expectedError"]),
        Some(updated) => update(cluster, crd, case, &initial, updated).await,
    };
    if let Some(mut stored) = stored {
        let expected = document(case, "expected").unwrap();
        stored["metadata"] = expected["metadata"].clone();
        // Only our CRD has a default status, which makes Helm wait for the controller.
        if stored["status"] == json!({"observedGeneration": -1}) {
            stored.as_object_mut().unwrap().remove("status");
        }
        assert_eq!(stored, expected);
    }
    let kind = text(&initial["kind"]);
    for object in cluster.list(&kind).await {
        cluster.delete(&kind, &name(&object)).await;
    }
}

async fn update(
    cluster: &Cluster,
    crd: &str,
    case: &Value,
    initial: &Value,
    mut updated: Value,
) -> Option<Value> {
    let patches = &case["initialCRDPatches"];
    let stored = if patches.is_null() {
        cluster.create(initial.clone()).await
    } else {
        // Such a case stores an object that the real schema refuses, which shows when each is in force.
        let original = cluster.get(CRD, crd).await;
        cluster.patch(CRD, crd, patches.clone()).await;
        let stored =
            eventually("the patch is in force", async || cluster.try_create(initial.clone()).await)
                .await;
        cluster.patch(CRD, crd, json!({"spec": original["spec"]})).await;
        eventually("the patch is undone", async || match cluster.dry_run(initial.clone()).await {
            Err(error) if error.code == 422 => Ok(()),
            other => Err(format!("{other:?}")),
        })
        .await;
        stored
    };
    let stored = put_status(cluster, stored, initial).await.unwrap();
    updated["metadata"] = stored["metadata"].clone();
    let stored = checked(cluster.try_replace(updated.clone()).await, &case["expectedError"])?;
    checked(put_status(cluster, stored, &updated).await, &case["expectedStatusError"])
}
