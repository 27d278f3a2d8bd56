//! The resource-override operator on OpenShift's CRDs.

#[path = "../../integration/resource_override/cases.rs"]
mod cases;
#[path = "../../integration/resource_override/helpers.rs"]
mod helpers;

use std::path::PathBuf;

use machinist_harness::{Cluster, Crds, condition};
use serde_json::{Value, json};

use self::helpers::*;

async fn lease() -> Cluster {
    let folder = std::env::var_os("CONFORMANCE_DIR").expect("CONFORMANCE_DIR is not set");
    Cluster::lease_with(Crds::Folder(PathBuf::from(folder).join("crds/autoscaling"))).await
}

#[tokio::test]
async fn every_recorded_case_gives_the_right_pod() {
    cases::run_all(&lease().await).await;
}

#[tokio::test]
async fn a_wrong_type_in_a_status_is_rewritten_and_stops_no_override() {
    let cluster = lease().await;
    let (_machinist, apps) = start_in_process(&cluster).await;
    apps.create(resource_override(
        "low",
        json!({"podResourceOverride": {"memoryRequestToLimitPercent": 10}}),
    ))
    .await;
    for wrong in [json!(7), json!([{"type": []}]), json!({"a": [1]})] {
        let fields =
            ["conditions", "version", "hash", "resources", "certsRotateAt", "observedGeneration"];
        cluster
            .patch_status(
                CRO,
                "cluster",
                fields.into_iter().map(|field| (field, wrong.clone())).collect(),
            )
            .await;
        apps.patch_status("ResourceOverride", "low", json!({"conditions": wrong})).await;
        let owner = cluster.wait_condition(CRO, "cluster", "Available", "True").await;
        assert_eq!(
            owner["status"]["hash"].as_object().unwrap().keys().collect::<Vec<_>>(),
            ["configuration"]
        );
        assert_eq!(owner["status"]["observedGeneration"], owner["metadata"]["generation"]);
        apps.wait_condition("ResourceOverride", "low", "Ready", "True").await;
        wait_memory_request(&apps, "100Mi").await;
        cluster.assert_at_rest().await;
    }
}

#[tokio::test]
async fn replicas_that_only_these_crds_allow_are_reported() {
    let cluster = lease().await;
    let _machinist = operator(&cluster, &["--operand-image", IMAGE]).await.start().await;
    cluster
        .create(cluster_override(json!({"deploymentOverrides": {"replicas": 1_i64 << 40}})))
        .await;
    let owner = cluster.wait_condition(CRO, "cluster", FAILURE, "True").await;
    assert_eq!(condition(&owner, FAILURE)["reason"], "InvalidParameters");

    cluster.patch(CRO, "cluster", json!({"spec": Value::Null})).await;
    assert_eq!(cluster.wait_exists("Deployment", OPERAND).await["spec"]["replicas"], 2);
    cluster.assert_at_rest().await;
}
