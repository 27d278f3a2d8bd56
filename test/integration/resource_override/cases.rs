//! The recorded cases, through an API server.

use std::collections::hash_map::{Entry, HashMap};

use machinist_harness::{Cluster, eventually_eq, repository_root};
use machinist_quantity::Quantity;
use serde_json::{Value, json};

use super::helpers::*;

/// In the shape of a case's `viaApiServer`.
fn outcome(pod: &Value) -> Value {
    let containers = ["initContainers", "containers"]
        .iter()
        .filter_map(|list| pod["spec"][list].as_array())
        .flatten();
    let resources = containers
        .map(|container| (container["name"].as_str().unwrap(), container["resources"].clone()));
    comparable(json!({
        "resources": resources.collect::<Value>(),
        "podResources": pod["spec"]["resources"],
        "annotations": pod["metadata"]["annotations"],
        "seLinuxOptions": pod["spec"]["securityContext"]["seLinuxOptions"],
    }))
}

/// Quantities are respelled canonically, which still tells their formats apart.
fn comparable(mut outcome: Value) -> Value {
    fn children(value: &mut Value) -> impl Iterator<Item = &mut Value> {
        value.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
    }
    fn respell(quantity: &mut Value) {
        if let Ok(parsed) = quantity.as_str().unwrap().parse::<Quantity>() {
            *quantity = parsed.to_string().into();
        }
    }
    children(&mut outcome["resources"]).flat_map(children).flat_map(children).for_each(respell);
    if let Some(annotations) = outcome["annotations"].as_object_mut() {
        let is_note = |key: &str| key.contains("/original-cpu-request-");
        annotations.retain(|key, value| !(is_note(key) && value == "0"));
        annotations.iter_mut().filter(|(key, _)| is_note(key)).for_each(|(_, note)| respell(note));
    }
    outcome.as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != json!({}));
    outcome
}

pub(crate) async fn run_all(cluster: &Cluster) {
    let text =
        std::fs::read_to_string(repository_root().join("test/data/override/cases.jsonl")).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 317);
    let (_machinist, _) = start_in_process(cluster).await;

    let mut namespaces = HashMap::new();
    let surroundings =
        |case: &Value| json!([case["namespaceLabels"], case["limitRanges"]]).to_string();
    for (index, case) in cases.iter().enumerate() {
        if let Entry::Vacant(entry) = namespaces.entry(surroundings(case)) {
            let api = namespace(cluster, &format!("case-{index}"), &case["namespaceLabels"]).await;
            for limit_range in case["limitRanges"].as_array().unwrap() {
                api.create(limit_range.clone()).await;
            }
            entry.insert(api);
        }
    }

    let keeps_pod_level = has_pod_level_resources(cluster).await;
    for case in &cases {
        let description = case["description"].as_str().unwrap();
        // Not an apply, which turns an emptied map into a null that OpenShift's CRD refuses.
        let edit = json!([{"op": "add", "path": "/spec/podResourceOverride/spec", "value": case["config"]}]);
        let applied = cluster.try_patch(CRO, "cluster", edit).await;
        let Some(expected) = case.get("correctViaApiServer").or(case.get("viaApiServer")) else {
            assert_eq!(applied.unwrap_err().code, 422, "{description}");
            continue;
        };
        applied.unwrap();
        let mut expected = expected.clone();
        if !keeps_pod_level && let Some(fields) = expected.as_object_mut() {
            fields.remove("podResources");
        }
        let api = &namespaces[&surroundings(case)];
        let create = async || {
            api.dry_run(case["pod"].clone())
                .await
                .map_or_else(|error| error.message.into(), |pod| outcome(&pod))
        };
        eventually_eq(description, comparable(expected), create).await;
    }
    assert_nothing_forbidden(cluster);
}
