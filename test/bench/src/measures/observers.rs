//! One ConfigObserver, and then 1,000: ten in each of 100 namespaces, each with objects of its own.

use std::time::Duration;

use machinist_harness::{Api, Machinist, Metrics, eventually_eq, parse_yaml};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const NAMESPACES: usize = 100;
const IN_A_NAMESPACE: usize = 10;
const CHANGES: u16 = 15;
const PAUSE: Duration = Duration::from_millis(300);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::dedicated().await;
    let manager = stage.manager(bench, "config-observer").start().await;
    stage.cluster.assert_at_rest().await;
    let others = watches(&stage).await;

    let namespaces: Vec<_> = (1..NAMESPACES).map(|index| format!("team-{index}")).collect();
    let namespaces = [&[stage.namespace().to_owned()], &namespaces[..]].concat();
    for namespace in &namespaces {
        stage.create_namespace(namespace).await;
        stage.create_all(account(namespace)).await;
    }
    let teams = namespaces.iter().map(|it| (0..IN_A_NAMESPACE).map(move |index| (it, index)));
    let all: Vec<_> = teams.flatten().collect();
    for (size, added, count) in [("one", &all[..1], 1), ("thousand", &all[1..], all.len())] {
        let objects = added.iter().flat_map(|(namespace, index)| application(namespace, *index));
        let (observers, rest): (Vec<_>, Vec<_>) =
            objects.partition(|object| object["kind"] == "ConfigObserver");
        stage.create_all(rest).await;
        stage.create_all(observers).await;
        wait_ready(&stage, &manager, count).await;
        time_changes(&stage, figures, size).await;
    }
    let [one, thousand] =
        ["observers.one", "observers.thousand"].map(|it| figures.median(it).unwrap());
    figures.add("observers.growth", thousand / one);
    figures.add("observers.peak", Memory::of(&manager).peak);
    figures.add("observers.watches", watches(&stage).await - others);

    for namespace in &namespaces {
        let collection = stage.in_namespace(namespace).collection_path("ConfigObserver").await;
        stage.request("DELETE", &collection, None).await.expect("delete the observers");
    }
    wait_ready(&stage, &manager, 0).await;
    figures.add("observers.left", watches(&stage).await - others);
}

/// The example's objects of these kinds, in `namespace`, with `suffix` on the names of all but the account.
fn from_example(kinds: &[&str], namespace: &str, suffix: &str) -> Vec<Value> {
    let mut text = objects::example("roll-a-workload.yaml").replace("shop", namespace);
    for name in ["postgres", "db-login", "name: app"] {
        text = text.replace(name, &format!("{name}{suffix}"));
    }
    let mut objects = parse_yaml(&text);
    objects.retain(|object| kinds.iter().any(|kind| object["kind"] == *kind));
    objects
}

/// One account for the namespace's observers, with rights to whole kinds.
fn account(namespace: &str) -> Vec<Value> {
    let mut objects = from_example(&["ServiceAccount", "Role", "RoleBinding"], namespace, "");
    let rules = objects.iter_mut().filter_map(|role| role.get_mut("rules")?.as_array_mut());
    rules.flatten().for_each(|rule| rule["resourceNames"] = json!([]));
    objects
}

fn application(namespace: &str, index: usize) -> Vec<Value> {
    let kinds = ["Service", "Secret", "ConfigMap", "Deployment", "ConfigObserver"];
    from_example(&kinds, namespace, &format!("-{index}"))
}

async fn wait_ready(stage: &Stage, manager: &Machinist, count: usize) {
    let ready = async || {
        manager.metrics().await.value("machinist_config_observers", &[("condition", "Ready")])
    };
    eventually_eq("the ready observers", Some(count as f64), ready).await;
    stage.cluster.assert_at_rest().await;
}

async fn time_changes(stage: &Stage, figures: &mut Figures, size: &str) {
    for port in 1..=CHANGES {
        let old = stage.get("Deployment", "app-0").await;
        let patch = json!({"spec": {"ports": [{"name": "sql", "port": port}]}});
        let has_rolled = |new: &Value| new["spec"]["template"] != old["spec"]["template"];
        let mut deployments = stage.watch("Deployment").await;
        let (took, _) =
            deployments.time(stage.patch("Service", "postgres-0", patch), has_rolled).await;
        figures.add_time(&format!("observers.{size}"), took);
        sleep(PAUSE).await;
    }
}

/// The server's count of the watches that do not span the cluster. A watch is missing for a moment
/// while it is renewed, so this is the highest of three readings.
async fn watches(api: &Api) -> f64 {
    let mut most = 0.0_f64;
    for _ in 0..3 {
        sleep(PAUSE).await;
        let page = api.request("GET", "/metrics", None).await.expect("the server's metrics");
        let metrics = Metrics { text: page.as_str().unwrap().to_owned() };
        let count = |scope| {
            metrics.value("apiserver_longrunning_requests", &[("verb", "WATCH"), ("scope", scope)])
        };
        most = most.max(["namespace", "resource"].into_iter().filter_map(count).sum());
    }
    most
}
