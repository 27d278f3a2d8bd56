mod cases;
mod pod_level;
mod properties;
mod resize;

use machinist_quantity::Quantity;
use serde_json::{Value, from_value, json};

use super::plan::RELABEL_LABEL;
use super::*;

const ORIGINAL_REQUEST_PREFIX: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/original-cpu-request-";

fn bounds_of(specs: &[Value]) -> Bounds {
    specs.iter().map(|spec| from_value::<LimitRangeSpec>(spec.clone()).unwrap().bounds()).collect()
}

fn patched(pod: &Value, plan: &SizingPlan) -> Value {
    let patch: json_patch::Patch =
        serde_json::from_str(plan.patch().as_deref().unwrap_or("[]")).unwrap();
    let mut result = pod.clone();
    json_patch::patch(&mut result, &patch).unwrap();
    result
}

/// The pod after one pass, and the warnings.
fn pass(pod: &Value, policy: &Value, limit_ranges: &[Value]) -> (Value, Vec<String>) {
    let text = pod.to_string();
    let policy = from_value(policy.clone()).unwrap();
    let parsed = serde_json::from_str(&text).unwrap();
    let plan = SizingPlan::new(&parsed, Operation::Create, &policy, &bounds_of(limit_ranges));
    (patched(pod, &plan), plan.warnings)
}

/// Half of the memory limit, two cores for each GiB, and a quarter of those.
fn usual_policy() -> Value {
    json!({"memoryRequestToLimitPercent": 50, "cpuRequestToLimitPercent": 25, "limitCPUToMemoryPercent": 200})
}

/// `resources` from "CPU request, CPU limit, memory request, memory limit", where - is none.
fn sized(amounts: &str) -> Value {
    let places =
        [("requests", "cpu"), ("limits", "cpu"), ("requests", "memory"), ("limits", "memory")];
    let mut resources = json!({});
    for ((section, name), amount) in places.into_iter().zip(amounts.split(' ')) {
        if amount != "-" {
            resources[section][name] = amount.into();
        }
    }
    resources
}

fn pod(resources: Value) -> Value {
    json!({"spec": {"containers": [{"name": "app", "resources": resources}]}})
}

fn resources(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]
}

fn limit_range(scope: &str, field: &str, cpu: &str) -> Value {
    json!({"limits": [{"type": scope, field: {"cpu": cpu}}]})
}

#[test]
fn a_request_is_lowered_to_its_limit() {
    let submitted =
        pod(json!({"limits": {"cpu": "2", "memory": "512Ki"}, "requests": {"cpu": "1"}}));
    let (result, _) = pass(
        &submitted,
        &json!({"limitCPUToMemoryPercent": 51200, "memoryRequestToLimitPercent": 50}),
        &[],
    );
    let both = json!({"cpu": "250m", "memory": "512Ki"});
    assert_eq!(resources(&result), &json!({"limits": both, "requests": both}));
}

#[test]
fn the_tightest_of_several_limit_ranges_holds() {
    let ranges = [("min", "100m"), ("min", "300m"), ("max", "2"), ("max", "8")];
    let ranges = ranges.map(|(field, cpu)| limit_range("Container", field, cpu));
    let policy = json!({"limitCPUToMemoryPercent": 400, "cpuRequestToLimitPercent": 1});
    let (result, _) =
        pass(&pod(json!({"limits": {"cpu": "1", "memory": "1Gi"}})), &policy, &ranges);
    assert_eq!(
        resources(&result),
        &json!({"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "300m"}})
    );
}

#[test]
fn a_pod_that_would_break_another_constraint_is_left_alone_with_a_warning() {
    let policy = json!({"limitCPUToMemoryPercent": 400, "cpuRequestToLimitPercent": 25, "cpuRequestToRequestPercent": 50});
    let submitted = pod(json!({"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1"}}));
    let mut pod_level = pod(json!({"limits": {"memory": "1Gi"}}));
    pod_level["spec"]["resources"] = sized("- 500m - -");
    pod_level["spec"]["initContainers"] = json!([{"restartPolicy": "Always", "resources": sized("480m - - -")}, {"resources": sized("- - - 1Gi")}]);
    pod_level["spec"]["initContainers"][0]["name"] = "sidecar".into();
    pod_level["metadata"]["annotations"][format!("{ORIGINAL_REQUEST_PREFIX}sidecar")] =
        "960m".into();
    let mut annotated = submitted.clone();
    annotated["metadata"]["annotations"]["a"] = "x".repeat((256 << 10) - 1).into();
    for (submitted, ranges, cause) in [
        (
            &submitted,
            vec![limit_range("Pod", "max", "3")],
            "the pod would break a LimitRange's max for cpu",
        ),
        (
            &submitted,
            vec![limit_range("Pod", "min", "1")],
            "the pod would break a LimitRange's min for cpu",
        ),
        (
            &submitted,
            vec![limit_range("Container", "maxLimitRequestRatio", "2")],
            "container app would break a LimitRange's maxLimitRequestRatio for cpu",
        ),
        (
            &pod_level,
            vec![],
            "the containers would request more cpu than the pod's spec.resources allow",
        ),
        (&annotated, vec![], "the pod's annotations would exceed 256 KiB"),
        (&pod(json!({"limits": {"memory": "1e99"}})), vec![], "a quantity is over 1e27"),
    ] {
        let warning = format!("resources were not overridden: {cause}");
        assert_eq!(pass(submitted, &policy, &ranges), (submitted.clone(), vec![warning]));
    }
}

#[test]
fn every_percentage_is_exact() {
    for percent in 1..=100 {
        let policy =
            json!({"cpuRequestToLimitPercent": percent, "memoryRequestToLimitPercent": percent});
        let (result, _) =
            pass(&pod(json!({"limits": {"cpu": "100m", "memory": "100Pi"}})), &policy, &[]);
        assert_eq!(
            resources(&result)["requests"],
            json!({"cpu": format!("{percent}m"), "memory": format!("{percent}Pi")})
        );
    }
}

#[test]
fn long_container_names_get_valid_and_distinct_annotations() {
    let containers = ["a", "b"]
        .map(|end| json!({"name": "x".repeat(62) + end, "resources": {"requests": {"cpu": "1"}}}));
    let (result, _) = pass(
        &json!({"spec": {"containers": containers}}),
        &json!({"cpuRequestToRequestPercent": 50}),
        &[],
    );
    let keys = result["metadata"]["annotations"].as_object().unwrap().keys();
    assert_eq!(keys.map(|key| key.split_once('/').unwrap().1.len()).collect::<Vec<_>>(), [63, 63]);
}

#[test]
fn a_derived_request_is_not_scaled_by_a_second_pass() {
    let policy = json!({"cpuRequestToLimitPercent": 50, "cpuRequestToRequestPercent": 50});
    let (first, _) = pass(&pod(json!({"limits": {"cpu": 2}})), &policy, &[]);
    assert_eq!(resources(&first)["requests"]["cpu"], "1");
    assert_eq!(pass(&first, &policy, &[]).0, first);
}

#[test]
fn fields_that_are_not_overridden_survive() {
    let mut submitted =
        pod(json!({"limits": {"cpu": "2000m", "future": "1"}, "claims": [{"name": "gpu"}]}));
    submitted["spec"]["future"] = json!({"deep": [1]});
    let mut expected = submitted.clone();
    expected["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "1"});
    assert_eq!(pass(&submitted, &json!({"cpuRequestToLimitPercent": 50}), &[]).0, expected);
}

#[test]
fn a_container_name_stays_text_in_the_patch() {
    let name = "a\"/~\\\n";
    let submitted =
        json!({"spec": {"containers": [{"name": name, "resources": {"requests": {"cpu": "1"}}}]}});
    let (result, _) = pass(&submitted, &json!({"cpuRequestToRequestPercent": 50}), &[]);
    assert_eq!(
        result["metadata"]["annotations"],
        json!({format!("{ORIGINAL_REQUEST_PREFIX}{name}"): "1"})
    );
}

#[test]
fn a_windows_pod_gets_no_selinux_options() {
    let submitted = json!({
        "metadata": {"labels": {RELABEL_LABEL: ""}},
        "spec": {"os": {"name": "windows"}, "volumes": [{"persistentVolumeClaim": {}}]},
    });
    let (result, warnings) = pass(&submitted, &json!({"forceSelinuxRelabel": true}), &[]);
    assert_eq!((result, warnings.len()), (submitted, 1));
}

#[test]
fn a_limit_of_zero_means_none() {
    for (submitted, expected) in [
        ("3 3 0 0", "750m 3 0 0"),
        ("- - - 0", "- - - 0"),
        ("- 0 - -", "- 0 - -"),
        ("0 0 1Gi 1Gi", "500m 2 512Mi 1Gi"),
    ] {
        assert_eq!(
            pass(&pod(sized(submitted)), &usual_policy(), &[]),
            (pod(sized(expected)), vec![])
        );
    }
    let no_minimum = [limit_range("Container", "min", "0")];
    let (result, _) = pass(&pod(sized("- 1 - 1Ki")), &usual_policy(), &no_minimum);
    assert_eq!(resources(&result)["limits"]["cpu"], "1m");
}

#[test]
fn a_mirror_pod_is_left_as_it_is() {
    let mut mirror = pod(sized("1 1 1Gi 1Gi"));
    mirror["metadata"] =
        json!({"annotations": {"kubernetes.io/config.mirror": ""}, "labels": {RELABEL_LABEL: ""}});
    mirror["spec"]["volumes"] = json!([{"persistentVolumeClaim": {}}]);
    let mut policy = usual_policy();
    policy["forceSelinuxRelabel"] = true.into();
    assert_eq!(pass(&mirror, &policy, &[]), (mirror.clone(), vec![]));
}
