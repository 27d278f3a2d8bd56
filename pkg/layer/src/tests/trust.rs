use super::*;

const POLICY: &str = "etc/containers/policy.json";
const REGISTRIES: &str = "etc/containers/registries.d/machinist.yaml";

fn trusting<'a>(keys: &[&str], base: &[&str], config: Value) -> Case<'a> {
    let public_keys = keys.iter().map(ToString::to_string).collect();
    let trust = Some(Trust { repository: "r.example:5000/os".into(), public_keys });
    Case { trust, ..Case::new(base, config) }
}

fn policy(case: &Case) -> Value {
    serde_json::from_str(&text(&case.layer(), POLICY)).unwrap()
}

#[test]
fn the_entry_joins_the_policy_that_the_host_would_have() {
    let with_default = |type_| json!({"default": [{"type": type_}]}).to_string();
    let at = |path, type_| format!("{path} = {}", with_default(type_));
    let (vendor, base) = (at("usr/share/containers/policy.json", "vendor"), at(POLICY, "base"));
    let configured = files([file(&format!("/{POLICY}"), &with_default("configured"))]);
    for (base, config, expected) in [
        (&[][..], json!({}), "insecureAcceptAnything"),
        (&[&*vendor], json!({}), "vendor"),
        (&[&*vendor, &*base], json!({}), "base"),
        (&[&*base], configured, "configured"),
    ] {
        assert_eq!(policy(&trusting(&["a"], base, config))["default"][0]["type"], expected);
    }

    let scopes = json!({"other.example": [1], "r.example:5000/os": [{"type": "reject"}]});
    let mut expected = json!({"default": [], "transports": {"docker": scopes, "oci": {"": [2]}}});
    let base = format!("{POLICY} = {expected}");
    for (keys, field, value) in
        [(&["a"][..], "keyData", json!("YQ==")), (&["b", "a"], "keyDatas", json!(["YQ==", "Yg=="]))]
    {
        let identity = json!({"type": "matchRepository"});
        expected["transports"]["docker"]["r.example:5000/os"] =
            json!([{"type": "sigstoreSigned", "signedIdentity": identity, field: value}]);
        assert_eq!(policy(&trusting(keys, &[&base], json!({}))), expected);
    }
    for (text, cause) in [("{", "not JSON"), (r#"{"transports": []}"#, "must be JSON objects")] {
        let error = trusting(&["a"], &[&format!("{POLICY} = {text}")], json!({})).error();
        assert!(error.starts_with("file /etc/containers/policy.json") && error.contains(cause));
    }
}

#[test]
fn only_one_file_has_settings_for_the_repository() {
    let beside = |settings: &str| {
        let file = format!("etc/containers/registries.d/a.yaml = docker:\n  {settings}");
        trusting(&["a"], &[&file], json!({}))
    };
    let ours = |settings| text(&beside(settings).layer(), REGISTRIES);
    let enabled = "docker:\n  r.example:5000/os:\n    use-sigstore-attachments: true\n";
    assert_eq!(ours("r.example:5000: {}"), enabled);
    assert_eq!(ours("r.example:5000/os: {use-sigstore-attachments: true}"), "{}\n");
    let error = beside("r.example:5000/os: {lookaside: 'file:///a'}").error();
    assert!(error.contains("a.yaml has settings for r.example:5000/os"), "{error}");
}

#[test]
fn a_job_does_not_see_the_entry_and_cannot_take_it_out() {
    let case = || trusting(&["a"], &[], json!({}));
    assert_eq!(listing(&Case { stage: Stage::Provisional, ..case() }.layer()), [""; 0]);
    let overridden = &[format!("/{POLICY}")].into();
    let error = Case { stage: Stage::AfterJob { job_layers: 1, overridden }, ..case() }.error();
    assert!(error.contains("a MachineConfig and the Containerfile both change"), "{error}");
}
