//! Our CRDs for Image, Build and Network.

use super::*;

#[tokio::test]
async fn they_keep_every_field_used_or_not() {
    let cluster = Cluster::lease().await;
    let unused = json!({"registrySources": {"blockedRegistries": ["registry.example"]}});
    let mut objects = vec![
        source("Image", "cluster", unused, Value::Null),
        source("Network", "cluster", json!({}), json!({"networkType": "OVNKubernetes"})),
    ];
    objects.extend(cases().iter().flat_map(|case| case["objects"].as_array().unwrap().clone()));
    objects
        .retain(|object| ["Image", "Build", "Network"].map(Value::from).contains(&object["kind"]));
    for object in objects {
        let stored = cluster.dry_run(object.clone()).await.unwrap();
        assert_eq!(stored["spec"], object["spec"]);
        if object["kind"] == "Network" {
            assert_eq!(stored["status"], object["status"]);
        }
    }
}

#[tokio::test]
async fn they_refuse_what_could_not_be_observed() {
    let cluster = Cluster::lease().await;
    for (defaults, field) in [
        (json!({"env": [{"value": "nameless"}]}), "env[0].name"),
        (json!({"env": [{"name": "A", "value": true}]}), "env[0].value"),
        (json!({"resources": {"limits": {"memory": "1GB"}}}), "limits.memory"),
        (json!({"resources": {"claims": [{"name": "a"}, {"name": "a"}]}}), "claims[1]"),
    ] {
        let build = source("Build", "cluster", json!({"buildDefaults": defaults}), Value::Null);
        let error = cluster.dry_run(build).await.unwrap_err();
        assert!(error.code == 422 && error.to_string().contains(field), "{field}: {error}");
    }
}
