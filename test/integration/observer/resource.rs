//! The resource sink. The conformance suite runs it on OpenShift's CRDs.

use machinist_harness::condition;

use super::*;

const PULL_SECRETS: &str = "openshift.io/serviceaccount-pull-secrets";

async fn set_capabilities(api: &Api, enabled: &[&str]) {
    let status =
        json!({"desired": {"version": "4.22.0"}, "capabilities": {"enabledCapabilities": enabled}});
    put(api, source("ClusterVersion", "version", json!({}), status)).await;
}

async fn set_cidrs(api: &Api, cidrs: &[&str]) {
    api.apply(source(
        "Network",
        "cluster",
        json!({"externalIP": {"autoAssignCIDRs": cidrs}}),
        Value::Null,
    ))
    .await;
}

async fn create_operator(api: &Api) {
    install_schemaless(api, &[OPERATOR, "ClusterVersion"]).await;
    set_capabilities(api, &["ImageRegistry"]).await;
    api.create(operator(&json!({}))).await;
}

async fn wait_observed(api: &Api, pointer: &str, expected: Value) {
    api.wait_for(OPERATOR, "cluster", |o| {
        o["spec"]["observedConfig"].pointer(pointer) == Some(&expected)
    })
    .await;
}

async fn wait_controller(api: &Api, entry: &str) {
    api.wait_for(OPERATOR, "cluster", |operator| {
        let controllers = operator["spec"]["observedConfig"]["controllers"].as_array();
        controllers.is_some_and(|controllers| controllers.contains(&json!(entry)))
    })
    .await;
}

async fn wait_degraded(api: &Api, status: &str) -> Value {
    condition(&api.wait_condition(OPERATOR, "cluster", DEGRADED, status).await, DEGRADED).clone()
}

#[tokio::test]
async fn every_source_triggers_a_sync_with_only_the_manuals_rights() {
    let cluster = Cluster::lease().await;
    grant(&cluster, "").await;
    create_sink(&cluster, "{}").await;
    set_build_defaults(&cluster, json!({})).await;
    let _machinist = restricted_observer(&cluster).start().await;
    create_operator(&cluster).await;
    install_schemaless(&cluster, &["APIServer", "FeatureGate"]).await;
    wait_degraded(&cluster, "False").await;

    set_hostname(&cluster, "new").await;
    wait_observed(&cluster, "/dockerPullSecret/internalRegistryHostname", json!("new")).await;
    set_deployer_image(&cluster, "deployer:1").await;
    wait_observed(&cluster, "/deployer/imageTemplateFormat/format", json!("deployer:1")).await;
    set_cidrs(&cluster, &["192.0.2.0/24"]).await;
    wait_observed(&cluster, "/ingress/ingressIPNetworkCIDR", json!("192.0.2.0/24")).await;
    set_capabilities(&cluster, &["Build"]).await;
    wait_observed(&cluster, "/build/buildDefaults", json!({"resources": {}})).await;
    set_build_defaults(&cluster, json!({"env": [{"name": "A"}]})).await;
    wait_observed(&cluster, "/build/buildDefaults/env/0/name", json!("A")).await;
    put(
        &cluster,
        source(
            "APIServer",
            "cluster",
            json!({"tlsSecurityProfile": {"type": "Modern"}}),
            Value::Null,
        ),
    )
    .await;
    wait_observed(&cluster, "/servingInfo/minTLSVersion", json!("VersionTLS13")).await;
    let gates =
        json!({"featureGates": [{"version": "4.22.0", "enabled": [{"name": "BuildCSIVolumes"}]}]});
    put(&cluster, source("FeatureGate", "cluster", json!({}), gates)).await;
    wait_observed(&cluster, "/featureGates", json!(["BuildCSIVolumes=true"])).await;

    for reason in [
        "ObserveFeatureFlagsUpdated",
        "ObserveTLSSecurityProfile",
        "GetExternalIPAutoAssignCIDRsFailed",
    ] {
        cluster.wait_event("cluster", reason).await;
    }
    let mut requests = cluster.audit().requests();
    requests.retain(|request| request.code == 403);
    assert!(requests.is_empty(), "{requests:?}");
}

#[tokio::test]
async fn a_change_takes_a_patch_and_an_event_with_the_diff() {
    let cluster = Cluster::lease().await;
    create_operator(&cluster).await;
    set_cidrs(&cluster, &["192.0.2.0/24"]).await;
    let _machinist = observer(&cluster).start().await;
    assert_eq!(wait_degraded(&cluster, "False").await["reason"], Value::Null);
    cluster.assert_at_rest().await;

    let audit = cluster.audit_from_now();
    set_cidrs(&cluster, &["198.51.100.0/24"]).await;
    wait_observed(&cluster, "/ingress/ingressIPNetworkCIDR", json!("198.51.100.0/24")).await;
    cluster.assert_at_rest().await;
    assert_eq!(work(&audit), ["patch openshiftcontrollermanagers 200", "create events 201"]);
    let diff = "-    \"ingressIPNetworkCIDR\": \"192.0.2.0/24\"\n+    \"ingressIPNetworkCIDR\": \"198.51.100.0/24\"\n";
    let events = cluster.events("cluster").await;
    let shows_diff = |event: &Value| event["message"].as_str().unwrap().contains(diff);
    assert!(
        events.iter().any(|e| e["reason"] == "ObservedConfigChanged" && shows_diff(e)),
        "{events:?}"
    );
}

#[tokio::test]
async fn a_failing_observer_degrades_the_sink_and_holds_back_no_other() {
    let cluster = Cluster::lease().await;
    create_operator(&cluster).await;
    set_cidrs(&cluster, &["192.0.2.0/24"]).await;
    let mut machinist = observer(&cluster).start().await;
    wait_degraded(&cluster, "False").await;

    set_cidrs(&cluster, &["nonsense"]).await;
    let degraded = wait_degraded(&cluster, "True").await;
    assert_eq!(degraded["reason"], "Error");
    assert!(degraded["message"].as_str().unwrap().ends_with("invalid CIDR address: nonsense"));
    set_hostname(&cluster, "new").await;
    wait_observed(&cluster, "/dockerPullSecret/internalRegistryHostname", json!("new")).await;
    wait_observed(&cluster, "/ingress/ingressIPNetworkCIDR", json!("192.0.2.0/24")).await;

    machinist.terminate().await;
    let audit = cluster.audit_from_now();
    machinist.restart().await;
    cluster.assert_at_rest().await;
    assert!(audit.writes().is_empty(), "{:?}", audit.writes());

    set_cidrs(&cluster, &[]).await;
    assert_eq!(wait_degraded(&cluster, "False").await["message"], Value::Null);
}

#[tokio::test]
async fn the_registry_counts_as_enabled_until_its_operator_says_removed() {
    let cluster = Cluster::lease().await;
    create_operator(&cluster).await;
    install_schemaless(&cluster, &["ClusterOperator"]).await;
    let _machinist = observer(&cluster).start().await;
    wait_controller(&cluster, PULL_SECRETS).await;

    let report = |conditions| {
        source("ClusterOperator", "image-registry", json!({}), json!({"conditions": conditions}))
    };
    put(&cluster, report(json!([{"type": "Available", "reason": "Removed"}]))).await;
    wait_controller(&cluster, &format!("-{PULL_SECRETS}")).await;
    put(&cluster, report(json!([]))).await;
    wait_controller(&cluster, PULL_SECRETS).await;
}

#[tokio::test]
async fn a_refused_write_degrades_the_sink_until_it_goes_through() {
    let cluster = Cluster::lease().await;
    grant(&cluster, "openshiftcontrollermanagers").await;
    create_operator(&cluster).await;
    let _machinist = restricted_observer(&cluster).start().await;

    let message = wait_degraded(&cluster, "True").await["message"].take();
    assert!(message.as_str().unwrap().starts_with("error writing updated observed config: "));
    assert_eq!(cluster.wait_event("cluster", "ObservedConfigWriteError").await["message"], message);

    grant(&cluster, "").await;
    wait_degraded(&cluster, "False").await;
    wait_controller(&cluster, PULL_SECRETS).await;
}
