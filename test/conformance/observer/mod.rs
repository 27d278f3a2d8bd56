//! The config observer on OpenShift's CRDs.

#[path = "../../integration/observer/helpers.rs"]
mod helpers;

use std::path::PathBuf;

use machinist_harness::{Api, Cluster, Crds, condition};
use serde_json::{Value, json};

use self::helpers::*;

async fn lease() -> Cluster {
    let folder = std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set");
    Cluster::lease_with(Crds::Folder(PathBuf::from(folder).join("crds/config"))).await
}

fn scope_of(api: &Api, object: &Value) -> Api {
    api.in_namespace(object["metadata"]["namespace"].as_str().unwrap_or_default())
}

/// What the ConfigMap sink gets of a case's result.
fn hosted_part(case: &Value) -> Value {
    let mut part = json!({"kind": "Config"});
    let paths = [
        "/build/buildDefaults",
        "/build/buildOverrides/imageLabels",
        "/build/buildOverrides/nodeSelector",
        "/build/buildOverrides/tolerations",
        "/build/imageTemplateFormat",
        "/deployer",
        "/dockerPullSecret/internalRegistryHostname",
    ];
    for path in paths {
        if let Some(value) = case["expected"].pointer(path) {
            *path.split('/').skip(1).fold(&mut part, |parent, key| &mut parent[key]) =
                value.clone();
        }
    }
    if case["description"].as_str().unwrap().starts_with("no Build capability") {
        part["build"]["buildDefaults"] =
            json!({"env": [{"name": "A", "value": "1"}], "resources": {}});
    }
    part
}

#[tokio::test]
async fn both_sinks_match_go_in_every_case() {
    let cluster = lease().await;
    cluster.create_namespace(IMAGES_NAMESPACE).await;
    let _machinist = observer(&cluster).start().await;

    for case in cases() {
        println!("{}", case["description"]);
        let objects = case["objects"].as_array().unwrap();
        for object in objects {
            put(&scope_of(&cluster, object), object.clone()).await;
        }
        cluster.create(operator(&case["existing"])).await;
        create_sink(&cluster, "kind: Config\n").await;

        // The condition is written last.
        let synced =
            cluster.wait_for(OPERATOR, "cluster", |o| !condition(o, DEGRADED).is_null()).await;
        assert_eq!(synced["spec"]["observedConfig"], case["expected"]);
        let degraded = condition(&synced, DEGRADED);
        assert_eq!(
            degraded["message"].as_str().unwrap_or_default().lines().count(),
            case["errors"]
        );
        assert_eq!(degraded["status"], if case["errors"] == 0 { "False" } else { "True" });
        wait_rolled(&cluster, &hosted_part(&case)).await;

        for (kind, name) in
            [(OPERATOR, "cluster"), ("ConfigMap", CONFIG_MAP), ("Deployment", DEPLOYMENT)]
        {
            cluster.delete(kind, name).await;
        }
        for object in objects {
            let name = object["metadata"]["name"].as_str().unwrap();
            scope_of(&cluster, object).delete(object["kind"].as_str().unwrap(), name).await;
        }
    }
}

#[tokio::test]
async fn the_condition_is_repaired_and_other_conditions_stay() {
    let cluster = lease().await;
    put(&cluster, cases()[0]["objects"][0].clone()).await;
    cluster.create(operator(&Value::Null)).await;
    let _machinist = observer(&cluster).start().await;
    cluster.wait_condition(OPERATOR, "cluster", DEGRADED, "False").await;

    let set = |type_| json!({"type": type_, "status": "True", "reason": "Edited", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    cluster
        .patch_status(OPERATOR, "cluster", json!({"conditions": [set("Available"), set(DEGRADED)]}))
        .await;
    let repaired = cluster
        .wait_for(OPERATOR, "cluster", |o| condition(o, DEGRADED)["reason"] != "Edited")
        .await;
    assert_eq!(condition(&repaired, DEGRADED)["status"], "False");
    assert_eq!(condition(&repaired, "Available"), &set("Available"));
    cluster.assert_at_rest().await;
}
