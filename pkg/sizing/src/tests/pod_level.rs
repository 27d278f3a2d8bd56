//! Pods with `spec.resources`.

use super::*;

fn with_pod_level(own: &str, containers: &[&str]) -> Value {
    let container = |(index, amounts): (usize, &&str)| json!({"name": index.to_string(), "resources": sized(amounts)});
    let containers: Value = containers.iter().enumerate().map(container).collect();
    json!({"spec": {"resources": sized(own), "containers": containers}})
}

#[test]
fn the_policy_applies_and_the_pod_still_covers_its_containers() {
    let cases: [(&str, &[&str], &str, &[&str]); 7] = [
        ("4 4 2Gi 2Gi", &[""; 0], "1 4 1Gi 2Gi", &[]),
        ("- 1 - 2Gi", &["1 1 1Gi 1Gi"], "1 4 1Gi 2Gi", &["500m 2 512Mi 1Gi"]),
        // A container with no limit keeps its request, and the pod makes room.
        ("6 8 2Gi 2Gi", &["6 - 1536Mi -"], "6 6 1536Mi 2Gi", &["6 - 1536Mi -"]),
        ("- 8 - 1Gi", &["8 8 - -"], "2 8 512Mi 1Gi", &["2 8 - -"]),
        // A CPU limit that the policy does not replace bounds the containers.
        ("1 1 1Gi -", &["1 1 1Gi 1Gi"], "250m 1 512Mi -", &["250m 1 512Mi 1Gi"]),
        ("0 0 - -", &["0 - 1Gi 1Gi"], "0 0 512Mi -", &["0 - 512Mi 1Gi"]),
        ("100m - - -", &["- - 1Gi 1Gi"], "500m - - -", &["500m 2 512Mi 1Gi"]),
    ];
    for (own, containers, own_after, containers_after) in cases {
        let (result, warnings) = pass(&with_pod_level(own, containers), &usual_policy(), &[]);
        assert_eq!(
            (result, warnings),
            (with_pod_level(own_after, containers_after), vec![]),
            "{own}"
        );
    }
}

#[test]
fn a_reservation_that_no_limit_explains_stays_with_a_warning() {
    let policy = json!({"memoryRequestToLimitPercent": 50});
    let (result, warnings) = pass(&with_pod_level("- - 3Gi -", &["- - 1Gi 1Gi"]), &policy, &[]);
    assert_eq!(result, with_pod_level("- - 3Gi -", &["- - 512Mi 1Gi"]));
    assert!(warnings[0].starts_with("spec.resources.requests.memory was not overridden"));
}
