//! Seeded random pods, with the API server itself as the judge of what is valid.

use fastrand::Rng;
use machinist_harness::Cluster;
use serde_json::{Value, json};

use super::helpers::*;

/// Each in rising order.
const AMOUNTS: [(&str, [&str; 7]); 2] = [
    ("cpu", ["0", "10m", "250m", "0.5", "1", "2e0", "6"]),
    ("memory", ["0", "512Ki", "100M", "256Mi", "1e9", "1.5Gi", "8Gi"]),
];
const POLICIES: usize = 16;

/// Requests no higher than limits, both among the amounts from `lowest` up.
fn resources(random: &mut Rng, lowest: usize) -> Value {
    let mut resources = json!({});
    for (name, amounts) in AMOUNTS {
        let limit = random.usize(lowest..lowest + 4);
        for (section, index) in [("limits", limit), ("requests", random.usize(lowest..=limit))] {
            if random.u8(..4) > 0 {
                resources[section][name] = amounts[index].into();
            }
        }
    }
    resources
}

fn random_pod(random: &mut Rng) -> Value {
    let mut pod = pod();
    pod["metadata"]["labels"]["policy"] = random.usize(..POLICIES).to_string().into();
    for (list, count) in [("containers", random.usize(1..3)), ("initContainers", random.usize(..3))]
    {
        let container = |index| {
            let is_sidecar = list == "initContainers" && random.bool();
            let lowest = random.usize(..3);
            json!({
                "name": format!("{}{index}", list.to_lowercase().repeat(4)), "image": IMAGE,
                "restartPolicy": is_sidecar.then_some("Always"), "resources": resources(random, lowest),
            })
        };
        pod["spec"][list] = (0..count).map(container).collect();
    }
    if random.u8(..3) == 0 {
        pod["spec"]["resources"] = resources(random, 3);
    }
    pod
}

fn random_policy(random: &mut Rng) -> Value {
    let mut percent = |most| (random.u8(..4) > 0).then(|| random.u32(1..=most));
    json!({
        "memoryRequestToLimitPercent": percent(100), "cpuRequestToLimitPercent": percent(100),
        "cpuRequestToRequestPercent": percent(100), "limitCPUToMemoryPercent": percent(900),
    })
}

#[tokio::test]
async fn a_pod_that_the_server_takes_is_still_taken_and_a_second_pass_changes_nothing() {
    let cluster = Cluster::lease().await;
    let (_machinist, _) = start_in_process(&cluster).await;
    let mut random = Rng::with_seed(1);
    let limit_ranges = [
        json!([]),
        json!([{"type": "Container", "min": {"cpu": "10m", "memory": "512Ki"}, "max": {"cpu": "2"}}]),
        json!([{"type": "Container", "maxLimitRequestRatio": {"cpu": "30"}, "default": {"cpu": "2"}}]),
        json!([{"type": "Pod", "min": {"cpu": "250m", "memory": "100M"}, "max": {"cpu": "6"}}]),
        json!([{"type": "Pod", "maxLimitRequestRatio": {"cpu": "4", "memory": "3"}}]),
    ];
    let (mut valid, mut overridden) = (0, 0);
    for (index, limits) in limit_ranges.into_iter().enumerate() {
        let plain = cluster.create_namespace(&format!("plain-{index}")).await;
        let apps = opted_in(&cluster, &format!("apps-{index}")).await;
        for api in [&plain, &apps] {
            api.create(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": {"limits": limits}})).await;
        }
        for name in (0..POLICIES).map(|number| number.to_string()) {
            let selector = json!({"matchLabels": {"policy": name}});
            let spec =
                json!({"podSelector": selector, "podResourceOverride": random_policy(&mut random)});
            apps.create(resource_override(&name, spec)).await;
        }
        // The webhook shares the cache from which this status comes.
        apps.wait_condition("ResourceOverride", &(POLICIES - 1).to_string(), "Ignored", "False")
            .await;

        for submitted in (0..80).map(|_| random_pod(&mut random)) {
            let Ok(untouched) = plain.dry_run(submitted.clone()).await else { continue };
            let taken = async |pod: &Value| {
                apps.dry_run(pod.clone()).await.unwrap_or_else(|error| panic!("{error}: {pod}"))
            };
            let first = taken(&submitted).await;
            assert_eq!(taken(&first).await["spec"], first["spec"], "{submitted}");
            valid += 1;
            overridden += usize::from(first["spec"] != untouched["spec"]);
        }
    }
    assert!(overridden > 100 && overridden < valid, "{overridden} of {valid} were overridden");
    println!("{overridden} of {valid} were overridden");
}
