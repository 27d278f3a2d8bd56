//! What the programs hold once they have worked on a small cluster, and what they do then.

use std::time::Duration;

use machinist_harness::{Machinist, Process, free_port};
use tokio::time::sleep;

use super::admission::Reviewer;
use crate::figures::Figures;
use crate::probes::{CpuMeter, Memory};
use crate::stage::{NAMESPACE, Stage};
use crate::{Bench, objects};

const ROUNDS: usize = 3;
const REVIEWS: usize = 100;
/// Long enough for every watch to be reopened once.
const REST: Duration = Duration::from_secs(60);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    figures.add("binary", bench.binary.metadata().unwrap().len() as f64);
    if let Some(bytes) = bench.go.bytes() {
        figures.add("go.binary", bytes as f64);
    }
    for round in 0..ROUNDS {
        ours(bench, figures, round == 0).await;
        if bench.go.bytes().is_some() {
            originals(bench, figures).await;
        }
    }
}

async fn ours(bench: &Bench, figures: &mut Figures, rest: bool) {
    let stage = Stage::new().await;
    stage.create_small_cluster().await;
    let manager = stage.whole_manager(bench).start().await;
    stage.wait_images(2).await;
    stage.wait_overriding().await;
    Reviewer::registered(&stage).await.review(REVIEWS);
    stage.cluster.assert_at_rest().await;
    add_memory(figures, "memory", &[&manager]);
    if rest {
        let (audit, cpu) = (stage.cluster.audit_from_now(), CpuMeter::start(&manager));
        sleep(REST).await;
        figures.add("rest.cpu", cpu.read().div_duration_f64(REST));
        let work = audit.requests_by("machinist").into_iter().filter(|sent| !sent.is_upkeep());
        figures.add("rest.requests", work.count() as f64);
    }

    // No pod runs here, so the operand is started by hand, with the certificate of the webhook
    // that ran in the manager. That is the only one for this address.
    let port = free_port();
    let mut command = Machinist::command(&bench.binary);
    command.args(["webhook", "--namespace", NAMESPACE, "--bind-address=127.0.0.1"]);
    command
        .arg(format!("--secure-port={port}"))
        .arg("--kubeconfig")
        .arg(stage.cluster.kubeconfig());
    for flag in ["--health-listen-address", "--metrics-listen-address"] {
        command.arg(format!("{flag}=127.0.0.1:{}", free_port()));
    }
    let operand = Process::spawn(&mut command);
    operand.wait_log("loaded the webhook's certificate").await;
    stage.cluster.assert_at_rest().await;
    Reviewer::registered_at(&stage, port).await.review(REVIEWS);

    manager.terminate().await;
    let manager = stage.manager(bench, "*").start().await;
    stage.wait_exists("Deployment", "clusterresourceoverride").await;
    stage.time_image_edit("worker", 0).await;
    stage.cluster.assert_at_rest().await;
    add_memory(figures, "apart", &[&manager, &operand]);
}

async fn originals(bench: &Bench, figures: &mut Figures) {
    let (stage, go) = (Stage::new().await, &bench.go);
    stage.create_small_cluster().await;
    // Not counted: it stands in for the Go render controller.
    let _render = stage.manager(bench, "render").start().await;
    stage
        .wait_list("MachineConfigPool", |all| all.iter().all(|p| objects::sources_of(p) > 0))
        .await;

    let observer = Process::spawn(&mut go.observer(&stage).await.unwrap());
    stage.wait_for("Deployment", super::observer::DEPLOYMENT, super::observer::has_rolled).await;
    let builder = go.builder(&stage).await.unwrap();
    let operator = go.operator(&stage).await.unwrap();
    let webhook = go.webhook(&stage).await.unwrap();
    Reviewer::at(&stage, webhook.port, &webhook.ca_pem).await.review(REVIEWS);
    stage.wait_exists("Deployment", "clusterresourceoverride").await;
    stage.wait_list("Job", |jobs| jobs.len() == 2).await;
    sleep(Duration::from_secs(2)).await;
    add_memory(figures, "go.memory", &[&builder, &operator, &webhook.process, &observer]);
}

fn add_memory(figures: &mut Figures, name: &str, processes: &[&Process]) {
    let all: Vec<_> = processes.iter().map(|process| Memory::of(process)).collect();
    figures.add(&format!("{name}.resident"), all.iter().map(|one| one.resident).sum());
    figures.add(&format!("{name}.anonymous"), all.iter().map(|one| one.anonymous).sum());
}
