use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::OBSERVERS;
use crate::engine::Config;
use crate::openshift::framework::{self, Sink, SinkObservation};
use crate::openshift::sources::*;

fn cases() -> Vec<Value> {
    let lines = include_str!("../../../../../test/data/observer/cases.jsonl").lines();
    let cases: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cases.len(), 32);
    cases
}

fn sources(objects: &Value) -> Sources {
    fn find<K>(objects: &Value, namespace: Option<&str>, name: &str) -> Source<K>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        let found = objects.as_array().unwrap().iter().find(|object| {
            object["kind"] == *K::kind(&())
                && object["metadata"]["name"] == name
                && object["metadata"]["namespace"].as_str() == namespace
        });
        found.map_or(Source::Absent, |o| Source::Present(Arc::new(K::deserialize(o).unwrap())))
    }
    Sources {
        image: find(objects, None, "cluster"),
        build: find(objects, None, "cluster"),
        images: find(objects, Some(IMAGES_NAMESPACE), IMAGES_NAME),
        network: find(objects, None, "cluster"),
        api_server: find(objects, None, "cluster"),
        feature_gate: find(objects, None, "cluster"),
        cluster_version: find(objects, None, CLUSTER_VERSION_NAME),
        registry_operator: find(objects, None, REGISTRY_OPERATOR_NAME),
        release: None,
    }
}

fn config(value: &Value) -> Config {
    Config(value.as_object().unwrap().clone())
}

fn observe(sources: &Sources, previous: &Value) -> SinkObservation {
    framework::observe(OBSERVERS, Sink::Resource, sources, &config(previous))
}

/// The sources and the result of the case that has every source.
fn everything() -> (Sources, Value) {
    let case = cases().pop().unwrap();
    (sources(&case["objects"]), case["expected"].clone())
}

fn present<K: DeserializeOwned>(mut object: Value) -> Source<K> {
    object["metadata"] = json!({});
    Source::Present(Arc::new(serde_json::from_value(object).unwrap()))
}

#[test]
fn the_resource_sink_matches_go_and_settles() {
    for case in cases() {
        for previous in ["existing", "expected"] {
            let observed = observe(&sources(&case["objects"]), &case[previous]);
            assert_eq!(json!(observed.config), case["expected"], "{}", case["description"]);
            assert_eq!(observed.errors.len(), case["errors"], "{}", case["description"]);
        }
    }
}

#[test]
fn the_config_map_sink_gets_its_part_of_each_case() {
    for case in cases() {
        let mut expected = config(&case["expected"]).only(&[
            "build.buildDefaults",
            "build.buildOverrides.imageLabels",
            "build.buildOverrides.nodeSelector",
            "build.buildOverrides.tolerations",
            "build.imageTemplateFormat",
            "deployer",
            "dockerPullSecret.internalRegistryHostname",
        ]);
        if case["description"].as_str().unwrap().starts_with("no Build capability") {
            let defaults = json!({"env": [{"name": "A", "value": "1"}], "resources": {}});
            expected = expected.with("build.buildDefaults", defaults);
        }
        let sources = sources(&case["objects"]);
        for previous in [&Config::default(), &config(&case["existing"]), &expected] {
            let observed = framework::observe(OBSERVERS, Sink::ConfigMap, &sources, previous);
            assert_eq!(observed.config, expected, "{}", case["description"]);
            assert_eq!(observed.errors, [""; 0], "{}", case["description"]);
        }
    }
}

#[test]
fn previous_values_of_the_wrong_type_are_replaced() {
    let (sources, expected) = everything();
    let previous = json!({
        "build": "text", "controllers": {}, "deployer": [], "featureGates": 1, "ingress": null,
        "dockerPullSecret": {"internalRegistryHostname": 5, "registryURLs": "one"},
        "servingInfo": {"cipherSuites": true},
    });
    let observed = observe(&sources, &previous);
    assert_eq!((json!(observed.config), observed.errors), (expected, vec![]));
}

#[test]
fn a_broken_source_holds_its_paths_while_the_rest_advance() {
    let (_, previous) = everything();
    let broken = || "broken".to_owned();
    let rows: [(Sources, &[&str]); 5] = [
        (Sources { image: Source::Broken(broken()), ..Sources::default() }, &["dockerPullSecret"]),
        (
            Sources { build: Source::Broken(broken()), ..Sources::default() },
            &["build.buildDefaults", "build.buildOverrides"],
        ),
        (
            Sources { images: Source::Broken(broken()), ..Sources::default() },
            &["build.imageTemplateFormat", "deployer"],
        ),
        (Sources { network: Source::Broken(broken()), ..Sources::default() }, &["ingress"]),
        (Sources { api_server: Source::Broken(broken()), ..Sources::default() }, &["servingInfo"]),
    ];
    let cluster = || everything().0.cluster_version;
    let rest = observe(&Sources { cluster_version: cluster(), ..Sources::default() }, &previous);
    for (sources, held) in rows {
        let observed = observe(&Sources { cluster_version: cluster(), ..sources }, &previous);
        let expected = Config::merged([&config(&previous).only(held), &rest.config].into_iter());
        assert_eq!((observed.config, observed.errors), (expected, vec![broken()]), "{held:?}");
    }
}

#[test]
fn a_bad_quantity_is_named_and_holds_the_build_settings() {
    let (mut sources, previous) = everything();
    let limits = json!({"limits": {"cpu": "1e1.5"}});
    sources.build = present(json!({"spec": {"buildDefaults": {"resources": limits}}}));
    let observed = observe(&sources, &previous);
    assert_eq!(json!(observed.config), previous);
    let field = r#"Build "cluster": spec.buildDefaults.resources.limits.cpu: "#;
    assert!(matches!(&observed.errors[..], [e] if e.starts_with(field)), "{:?}", observed.errors);
}

#[test]
fn a_registry_operator_that_has_not_reported_counts_as_enabled() {
    for operator in [Source::Absent, present(json!({})), present(json!({"status": {}}))] {
        let sources = Sources { registry_operator: operator, ..everything().0 };
        let config = json!(observe(&sources, &json!({})).config);
        let pull_secrets = json!("openshift.io/serviceaccount-pull-secrets");
        assert!(config["controllers"].as_array().unwrap().contains(&pull_secrets));
    }
}

#[test]
fn feature_gates_are_those_of_the_given_release_or_else_the_clusters() {
    let gate = json!([{"name": "BuildCSIVolumes"}]);
    let entries = json!([{"version": "1", "enabled": gate}, {"version": "2", "disabled": gate}]);
    let history = json!([{"version": "2"}, {"version": "1"}]);
    for (release, desired, enabled) in
        [(Some("1"), "2", true), (None, "1", true), (None, "", false)]
    {
        let status = json!({"desired": {"version": desired}, "history": history});
        let sources = Sources {
            feature_gate: present(json!({"status": {"featureGates": entries}})),
            cluster_version: present(json!({"status": status})),
            release: release.map(String::from),
            ..Sources::default()
        };
        let config = json!(observe(&sources, &json!({})).config);
        assert_eq!(config["featureGates"], json!([format!("BuildCSIVolumes={enabled}")]));
    }
}

#[test]
fn cidrs_are_judged_as_go_judges_them() {
    let valid = ["0.0.0.0/0", "192.0.2.1/32", "192.0.2.0/024", "::ffff:192.0.2.1/128"];
    let invalid = ["", "192.0.2.0/33", "192.0.02.0/24", "192.0.2.0/+8", "fe80::1%0/64", "::/0 "];
    for cidr in valid.into_iter().chain(invalid) {
        let network = present(json!({"spec": {"externalIP": {"autoAssignCIDRs": [cidr]}}}));
        let observed = observe(&Sources { network, ..everything().0 }, &json!({}));
        let warned = observed.notices.iter().any(|notice| notice.warning);
        let refused = observed.errors.iter().any(|e| e.ends_with(&format!("address: {cidr}")));
        assert_eq!([warned, refused], [invalid.contains(&cidr); 2], "{cidr:?}");
    }
}
