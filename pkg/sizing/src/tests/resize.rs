//! Resizes in place.

use super::*;

fn resize(old: &Value, new: &Value, policy: &Value) -> (Value, Vec<String>) {
    let texts = [old, new].map(Value::to_string);
    let [old, parsed] = texts.each_ref().map(|text| serde_json::from_str::<Pod>(text).unwrap());
    let policy = from_value(policy.clone()).unwrap();
    let plan = SizingPlan::new(&parsed, Operation::Resize(&old), &policy, &Bounds::default());
    (patched(new, &plan), plan.warnings)
}

#[test]
fn the_policy_applies_once_to_what_a_resize_changes() {
    let (usual, halving) =
        (usual_policy(), json!({"cpuRequestToRequestPercent": 50, "cpuRequestToLimitPercent": 10}));
    for (policy, old, new, expected) in [
        (&usual, "500m 2 512Mi 1Gi", "500m 2 512Mi 2Gi", "1 4 1Gi 2Gi"),
        (&usual, "500m 2 512Mi 1Gi", "2 2 1Gi 1Gi", "500m 2 512Mi 1Gi"),
        // This pod is older than the policy, and nobody has asked to touch its memory.
        (&usual, "100m 1 100Mi 1Gi", "200m 1 100Mi 1Gi", "500m 2 100Mi 1Gi"),
        (&usual, "100m 1 100Mi 1Gi", "100m 1 100Mi 1Gi", "100m 1 100Mi 1Gi"),
        (&halving, "500m 4 - -", "3 4 - -", "1500m 4 - -"),
        (&halving, "500m 4 - -", "1 4 - -", "500m 4 - -"),
        (&halving, "500m 4 - -", "500m 8 - -", "500m 8 - -"),
    ] {
        let old = pod(sized(old));
        let (first, warnings) = resize(&old, &pod(sized(new)), policy);
        assert_eq!((resources(&first), warnings), (&sized(expected), vec![]), "{new}");
        assert_eq!(resize(&old, &first, policy).0, first, "{new}");
    }
}

#[test]
fn a_guaranteed_pod_stays_so_with_a_warning() {
    let new = pod(sized("2 2 2Gi 2Gi"));
    let warning = "resources were not overridden: \
        a resize cannot change a pod's QoS class from Guaranteed to Burstable";
    let old = pod(sized("1 1 1Gi 1Gi"));
    assert_eq!(resize(&old, &new, &usual_policy()), (new.clone(), vec![warning.to_owned()]));
}
