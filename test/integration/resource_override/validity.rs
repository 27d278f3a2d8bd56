//! Seeded random pods. The API server judges what is valid, and what `machinist preview` must say.

use fastrand::Rng;
use machinist_harness::{Cluster, Machinist, output, scratch_dir};
use machinist_quantity::Quantity;
use serde_json::{Value, json};

use super::helpers::*;

/// Each in rising order.
const AMOUNTS: [(&str, [&str; 7]); 2] = [
    ("cpu", ["0", "9500u", "250m", "0.5", "1", "2e0", "6"]),
    ("memory", ["0", "512Ki", "100M", "256Mi", "1e9", "1.1Gi", "8Gi"]),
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
async fn a_valid_pod_stays_valid_a_second_pass_changes_nothing_and_the_preview_agrees() {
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
    let keeps_pod_level = has_pod_level_resources(&cluster).await;
    let (mut files, mut admissions) = (Vec::new(), Vec::new());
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

        for mut submitted in (0..80).map(|_| random_pod(&mut random)) {
            submitted["metadata"]["name"] = format!("pod-{valid:03}").into();
            if !keeps_pod_level {
                submitted["spec"]["resources"].take();
            }
            let Ok(untouched) = plain.dry_run(submitted.clone()).await else { continue };
            let taken = async |pod: &Value| {
                apps.dry_run(pod.clone()).await.unwrap_or_else(|error| panic!("{error}: {pod}"))
            };
            let first = taken(&submitted).await;
            assert_eq!(taken(&first).await["spec"], first["spec"], "{submitted}");
            valid += 1;
            overridden += usize::from(first["spec"] != untouched["spec"]);
            submitted["metadata"]["namespace"] = apps.namespace().into();
            files.push(submitted);
            admissions.push([("before", untouched), ("after", first)]);
        }
    }
    assert!(overridden > 100 && overridden < valid, "{overridden} of {valid} were overridden");
    println!("{overridden} of {valid} were overridden");

    let folder = scratch_dir();
    let file = folder.path().join("pods.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": files}).to_string())
        .unwrap();
    let mut preview = Machinist::command(BIN);
    preview.args(["preview", "-o", "json", "-f"]).arg(file).env("KUBECONFIG", cluster.kubeconfig());
    let preview: Value = output(&mut preview).parse().unwrap();
    let workloads = preview["workloads"].as_array().unwrap();
    assert_eq!(workloads.len(), valid);
    for ((workload, admission), file) in workloads.iter().zip(admissions).zip(files) {
        for (stage, pod) in admission {
            let foreseen = workload["containers"].as_array().unwrap().iter().map(|it| &it[stage]);
            let lists = ["initContainers", "containers"].map(|list| pod["spec"][list].as_array());
            let parts = lists.into_iter().flatten().flatten().chain([&pod["spec"]]);
            let mut real: Vec<_> = parts.map(|part| by_value(&part["resources"])).collect();
            real.pop_if(|pod_level| *pod_level == [None; 4]);
            assert_eq!(foreseen.map(by_value).collect::<Vec<_>>(), real, "{stage} {file}");
            // Kubernetes 1.34 takes a pod with an empty `spec.resources` for BestEffort.
            if pod["spec"]["resources"] != json!({}) {
                assert_eq!(
                    workload["qosClass"][stage], pod["status"]["qosClass"],
                    "{stage} {file}"
                );
            }
        }
    }
}

fn by_value(resources: &Value) -> [Option<Quantity>; 4] {
    ["/requests/cpu", "/limits/cpu", "/requests/memory", "/limits/memory"]
        .map(|pointer| Some(resources.pointer(pointer)?.as_str()?.parse().unwrap()))
}
