//! `machinist preview` for many pods, in a cluster and in a file.

use std::fs;

use machinist_harness::scratch_dir;
use serde_json::json;

use super::crane::time;
use crate::figures::Figures;
use crate::stage::Stage;
use crate::{Bench, objects};

const ROUNDS: usize = 5;
const NAMESPACES: usize = 100;
const PODS: usize = 10_000;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let (stage, home) = (Stage::dedicated().await, scratch_dir());
    let namespaces: Vec<_> = (0..NAMESPACES).map(|index| format!("team-{index}")).collect();
    stage.create_all(namespaces.iter().map(|name| objects::opted_in_namespace(name))).await;
    stage.create_all(namespaces.iter().map(|name| objects::limit_range(name))).await;
    stage.create_all((0..100).map(|index| objects::node("worker", index))).await;
    // No pod has an owner, so that each gets rows of its own.
    let pod = |index: usize| {
        let mut pod = objects::pod();
        pod["metadata"]["name"] = json!(format!("web-{index}"));
        pod["metadata"]["namespace"] = json!(namespaces[index % NAMESPACES]);
        pod
    };
    stage.create_all((0..PODS).map(pod)).await;

    fs::write(home.path().join("policy.yaml"), objects::example("resource-override.yaml")).unwrap();
    let file = (0..PODS).map(|index| format!("---\n{:#}\n", pod(index)));
    fs::write(home.path().join("pods.yaml"), file.collect::<String>()).unwrap();
    let live = format!("--kubeconfig {}", stage.cluster.kubeconfig().display());
    for _ in 0..ROUNDS {
        for (name, source) in [("preview.cluster", &*live), ("preview.file", "-f pods.yaml")] {
            let arguments = format!("preview --policy policy.yaml {source}");
            let [_, user, system] = time(home.path(), &bench.binary, &arguments);
            figures.add(name, user + system);
            let table = fs::read_to_string(home.path().join("log")).unwrap();
            assert_eq!(table.matches("Guaranteed -> Burstable").count(), PODS);
        }
    }
}
