use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str, from_value, json, to_value};

use super::*;
use crate::conditions::Update;

#[test]
fn a_machine_config_may_lack_its_spec_or_hold_nulls() {
    let nulls = json!({"config": null, "kernelArguments": null, "fips": null});
    for object in [json!({"metadata": {}}), json!({"metadata": {}, "spec": nulls})] {
        assert_eq!(from_value::<MachineConfig>(object).unwrap().spec, Default::default());
    }
}

#[test]
fn configs_are_equal_whatever_their_spelling() {
    let spaced: RawConfig = from_str(r#"{"b": {"y": "\u003c", "x": 1}, "a": []}"#).unwrap();
    assert_eq!(spaced.get(), r#"{"a":[],"b":{"x":1,"y":"<"}}"#);
    for text in [
        r#"{}"#,
        r#"{"": [], "a": [[], {}, [","], null, true, -1, 18446744073709551615, 1.50, 1e3]}"#,
        r#"{"a": "\u003c\/\n\u00e9,", "b": {"c": {}}}"#,
        r#"{"a": 1, "a": 2}"#,
        r#"{"a": [{"\u0063": 1, "b": 2}]}"#,
    ] {
        let tree: Value = from_str(text).unwrap();
        assert_eq!(from_str::<RawConfig>(text).unwrap().get(), tree.to_string());
        assert_eq!(from_value::<RawConfig>(tree.clone()).unwrap().get(), tree.to_string());
    }
    for text in ["[]", "1", r#""{}""#] {
        assert!(from_str::<RawConfig>(text).is_err());
        assert!(from_value::<RawConfig>(from_str(text).unwrap()).is_err());
    }
}

#[test]
fn schemas_set_no_defaults_and_keep_the_fields_that_we_do_not_use() {
    let crds = to_value(crds()).unwrap();
    assert!(!crds.to_string().contains(r#""default":"#));
    let schema = |index: usize| &crds[index]["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let keeps = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    assert!(keeps(&schema(0)["properties"]["spec"]["properties"]["config"]));
    assert_eq!(schema(0)["required"], Value::Null);
    for (index, unused) in [(1, "maxUnavailable"), (2, "infra")] {
        assert!(!keeps(&schema(index)["properties"]["spec"]));
        assert!(keeps(&schema(index)["properties"]["spec"]["properties"][unused]));
        assert!(keeps(&schema(index)["properties"]["status"]));
    }
}

#[test]
fn a_condition_patch_keeps_other_conditions_and_moves_the_time_only_on_a_transition() {
    let (then, now) = ("2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z");
    let condition = |type_, status, message, time| json!({"type": type_, "status": status, "reason": "", "message": message, "lastTransitionTime": time});
    let other = condition("Updated", "True", "theirs", then);
    let pool: MachineConfigPool = from_value(json!({
        "metadata": {"resourceVersion": "7"},
        "spec": {},
        "status": {"conditions": [condition(RENDER_DEGRADED, "True", "a", then), other]},
    }))
    .unwrap();
    let patch = |is_true, message| {
        let update = Update { type_: RENDER_DEGRADED, is_true, message, ..Update::default() };
        pool.condition_patch(update, now.parse::<Timestamp>().unwrap())
    };
    let replaced_by = |ours: Value| {
        Some(json!({"metadata": {"resourceVersion": "7"}, "status": {"conditions": [ours, other]}}))
    };
    assert_eq!(patch(true, "a"), None);
    assert_eq!(patch(true, "b"), replaced_by(condition(RENDER_DEGRADED, "True", "b", then)));
    assert_eq!(patch(false, ""), replaced_by(condition(RENDER_DEGRADED, "False", "", now)));
}

#[test]
fn a_pool_is_ready_by_its_verdict_or_for_want_of_one_by_its_render() {
    let is = |type_, status| json!({"type": type_, "status": status, "message": "why"});
    for (render, observed, conditions, is_ready, stalled) in [
        ("r", 2, vec![is("Ready", "True")], true, None),
        ("r", 1, vec![is("Ready", "True")], false, None),
        ("r", 2, vec![is("Ready", "False"), is(RENDER_DEGRADED, "True")], false, None),
        ("r", 2, vec![is("Ready", "False"), is("Stalled", "True")], false, Some("why")),
        ("r", 1, vec![is("Ready", "False"), is("Stalled", "True")], false, None),
        ("r", -1, vec![], true, None),
        ("", -1, vec![], false, None),
        ("r", 0, vec![is(RENDER_DEGRADED, "True")], false, Some("why")),
    ] {
        let pool: MachineConfigPool = from_value(json!({
            "metadata": {"generation": 2},
            "spec": {"configuration": {"name": render}},
            "status": {"observedGeneration": observed, "conditions": conditions},
        }))
        .unwrap();
        assert_eq!((pool.is_ready(), pool.stalled()), (is_ready, stalled), "{pool:?}");
    }
}
