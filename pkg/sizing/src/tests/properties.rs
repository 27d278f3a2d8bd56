//! Random pods that the API server would take, under LimitRanges drawn tightly around them.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const RESOURCES: [&str; 2] = ["cpu", "memory"];

fn millis(quantity: &Value) -> Option<i128> {
    quantity.as_str().map(|text| text.parse::<Quantity>().unwrap().millis())
}

fn containers(pod: &Value) -> Vec<&Value> {
    ["initContainers", "containers"]
        .iter()
        .flat_map(|list| pod["spec"][list].as_array().unwrap())
        .collect()
}

fn default_requests(resources: &mut Value) {
    for name in RESOURCES {
        if resources["requests"][name].is_null() && !resources["limits"][name].is_null() {
            resources["requests"][name] = resources["limits"][name].clone();
        }
    }
}

/// What the API server does to a pod before and after each webhook.
fn defaulted(mut pod: Value) -> Value {
    for list in ["initContainers", "containers"] {
        pod["spec"][list]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|it| default_requests(&mut it["resources"]));
    }
    if pod["spec"]["resources"]["limits"].is_object() {
        for name in RESOURCES {
            if let (Value::Null, Some(total)) =
                (&pod["spec"]["resources"]["requests"][name], sum(&pod, "requests", name))
            {
                pod["spec"]["resources"]["requests"][name] = format!("{total}m").into();
            }
        }
        default_requests(&mut pod["spec"]["resources"]);
    }
    pod
}

/// Written apart from the code under test, from Kubernetes' formula for sidecars.
fn sum(pod: &Value, section: &str, name: &str) -> Option<i128> {
    let amount = |container: &Value| millis(&container["resources"][section][name]);
    let (init, apps) = (
        pod["spec"]["initContainers"].as_array().unwrap(),
        pod["spec"]["containers"].as_array().unwrap(),
    );
    let sidecars = |upto: usize| {
        init[..upto]
            .iter()
            .filter(|it| it["restartPolicy"] == "Always")
            .filter_map(amount)
            .sum::<i128>()
    };
    let starting =
        (0..init.len()).map(|index| amount(&init[index]).unwrap_or(0) + sidecars(index)).max();
    let running = apps.iter().filter_map(amount).sum::<i128>() + sidecars(init.len());
    containers(pod).into_iter().find_map(amount).map(|_| running.max(starting.unwrap_or(0)))
}

fn is_valid(pod: &Value, ranges: &[Value]) -> bool {
    RESOURCES.into_iter().all(|name| {
        let size = |it: &Value| {
            (millis(&it["resources"]["requests"][name]), millis(&it["resources"]["limits"][name]))
        };
        let sizes: Vec<_> = containers(pod).into_iter().map(size).collect();
        let (own, requested) = (size(&pod["spec"]), sum(pod, "requests", name));
        let whole = [(own.0.or(requested), own.1.or(sum(pod, "limits", name)))];
        let meets = |item: &Value, (request, limit): (Option<i128>, Option<i128>)| {
            millis(&item["min"][name])
                .is_none_or(|min| request >= Some(min) && limit.is_none_or(|it| it >= min))
                && millis(&item["max"][name])
                    .is_none_or(|max| limit.is_some_and(|it| it <= max) && request <= Some(max))
                && millis(&item["maxLimitRequestRatio"][name]).is_none_or(|ratio| {
                    request.zip(limit).is_some_and(|(request, limit)| {
                        request > 0 && limit > 0 && limit * 1000 <= ratio * request
                    })
                })
        };
        sizes.iter().all(|&(request, limit)| {
            limit.is_none_or(|it| request <= Some(it) && own.1.is_none_or(|own| it <= own))
        }) && own.0.is_none_or(|own| requested <= Some(own))
            && own.1.is_none_or(|limit| own.0 <= Some(limit))
            && ranges.iter().map(|range| &range["limits"][0]).all(|item| {
                let sizes = if item["type"] == "Pod" { &whole[..] } else { &sizes };
                sizes.iter().all(|size| meets(item, *size))
            })
    })
}

fn amount(name: &str) -> impl Strategy<Value = String> + use<> {
    if name == "cpu" {
        "0|[1-9][0-9]{0,3}m|[1-8]|[1-9]e0"
    } else {
        "0|[1-9][0-9]{0,3}(Ki|Mi|M|e6)|[1-8](Gi|G|Ei)"
    }
}

/// A request that is no higher than the limit, where both are set.
fn resources() -> impl Strategy<Value = Value> {
    let pair = |name| (option::weighted(0.7, amount(name)), option::weighted(0.8, amount(name)));
    (pair("cpu"), pair("memory")).prop_map(|(cpu, memory)| {
        let mut resources = json!({});
        for (name, (mut request, mut limit)) in RESOURCES.into_iter().zip([cpu, memory]) {
            if limit.is_some() && millis(&json!(request)) > millis(&json!(limit)) {
                std::mem::swap(&mut request, &mut limit);
            }
            for (section, amount) in [("requests", request), ("limits", limit)] {
                amount.into_iter().for_each(|amount| resources[section][name] = amount.into());
            }
        }
        resources
    })
}

fn valid_pod() -> impl Strategy<Value = Value> {
    let parts =
        (vec((resources(), any::<bool>()), 0..3), vec(resources(), 1..3), option::of(resources()));
    parts.prop_map(|(init, apps, pod_level)| {
        let init = init.into_iter().enumerate().map(|(index, (resources, is_sidecar))| {
            json!({"name": format!("init-{index}"), "resources": resources, "restartPolicy": is_sidecar.then_some("Always")})
        });
        let apps = apps.into_iter().enumerate().map(|(index, it)| json!({"name": "a".repeat(42 + index), "resources": it}));
        let plain = defaulted(json!({
            "metadata": {"labels": {RELABEL_LABEL: "true"}},
            "spec": {
                "initContainers": init.collect::<Value>(), "containers": apps.collect::<Value>(),
                "volumes": [{"persistentVolumeClaim": {}}],
            },
        }));
        let mut bounded = plain.clone();
        bounded["spec"]["resources"] = json!(pod_level);
        let bounded = defaulted(bounded);
        if is_valid(&bounded, &[]) { bounded } else { plain }
    })
}

fn any_limit_range() -> impl Strategy<Value = Value> {
    ("Container|Pod", "cpu|memory", "min|max|maxLimitRequestRatio").prop_flat_map(
        |(scope, name, field)| {
            let bound =
                if field.len() > 3 { "[1248]|16|1500m".boxed() } else { amount(&name).boxed() };
            bound
                .prop_map(move |bound| json!({"limits": [{"type": scope, &field: {&name: bound}}]}))
        },
    )
}

fn any_policy() -> impl Strategy<Value = Value> {
    let percent = || option::of(1..=100);
    (percent(), percent(), percent(), option::of(prop_oneof![9 => 0..1000_i64, 1 => Just(i64::MAX)]), any::<bool>()).prop_map(
        |(memory, cpu, request, limit, relabel)| {
            json!({
                "memoryRequestToLimitPercent": memory, "cpuRequestToLimitPercent": cpu, "forceSelinuxRelabel": relabel,
                "cpuRequestToRequestPercent": request, "limitCPUToMemoryPercent": limit,
            })
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_valid_pod_stays_valid_and_a_second_pass_changes_nothing(
        submitted in valid_pod(), mut ranges in vec(any_limit_range(), 0..6), policy in any_policy(),
    ) {
        ranges.retain(|range| is_valid(&submitted, std::slice::from_ref(range)));
        prop_assert!(is_valid(&submitted, &ranges));
        let first = defaulted(pass(&submitted, &policy, &ranges).0);
        prop_assert!(is_valid(&first, &ranges), "{first}");
        prop_assert_eq!(&pass(&first, &policy, &ranges).0, &first);
    }
}
