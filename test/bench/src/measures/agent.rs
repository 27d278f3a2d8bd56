//! A real agent on a stand-in host: what it costs at rest, and how soon a live change is in effect.

use std::time::{Duration, Instant};

use machinist_harness::{Process, StandInHost};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::Figures;
use crate::probes::{CpuMeter, Memory};
use crate::stage::Stage;
use crate::{Bench, objects};

const POOL: &str = "worker";
const PATH: &str = "/etc/app.conf";
const UNIT: &str = "app.service";
const SECRET_PATH: &str = "/run/app/auth.json";
const EDITS: usize = 7;
/// Longer than the period at which an agent checks its host.
const REST: Duration = Duration::from_secs(90);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    let (stage, node) = (Stage::new().await, objects::node_name(POOL, 0));
    stage.create_pool(POOL, 10).await;
    edit(&stage, 0).await;
    stage.create(objects::os_config(POOL, stage.registry.host())).await;
    let _manager = stage.manager(bench, "*,rollout").start().await;
    stage.wait_images(1).await;

    let config = stage.get("MachineOSConfig", POOL).await;
    let image = objects::image_of(&config).unwrap();
    let host = StandInHost::new(image);
    host.add_image(image, &stage.registry.pull(image).await);
    host.install_skopeo();
    let agent = Process::spawn(&mut host.agent(&bench.binary, &node, stage.cluster.kubeconfig()));
    let mut object = objects::ready_node(POOL, 0);
    object["status"]["nodeInfo"]["bootID"] = host.boot_id().into();
    stage.create(object).await;
    let rollout = json!({
        "canary": {"nodes": 0},
        "live": [{"path": PATH, "restart": [UNIT]}],
        "secrets": [{"secretName": objects::SECRET, "key": ".dockerconfigjson", "path": SECRET_PATH}],
    });
    stage.apply(objects::rollout_policy(POOL, rollout)).await;
    stage.wait_condition("MachineConfigPool", POOL, "Updated", "True").await;

    for round in 1..=EDITS {
        stage.cluster.assert_at_rest().await;
        let old = objects::target_of(&stage.get("MachineConfigPool", POOL).await);
        let (mut pools, mut nodes) =
            (stage.watch("MachineConfigPool").await, stage.watch("MachineOSNode").await);
        let (began, mut has_left_rest) = (Instant::now(), false);
        let is_done = |node: &Value| {
            has_left_rest |= !node["spec"]["request"].is_null();
            has_left_rest && node["spec"]["step"] == "Idle" && node["spec"]["request"].is_null()
        };
        let in_effect = async {
            let restarts = || host.changes().iter().filter(|call| call.ends_with(UNIT)).count();
            let before = restarts();
            while restarts() == before {
                sleep(Duration::from_millis(5)).await;
            }
            assert_eq!(host.read(PATH), Some(format!("round-{round}")));
            began.elapsed()
        };
        let ((handed_over, _), in_effect, (verified, _)) = tokio::join!(
            pools.time(edit(&stage, round), |pool| objects::target_of(pool) != old),
            in_effect,
            nodes.time(async {}, is_done),
        );
        figures.add_time("live.edit", in_effect);
        figures.add_time("live.handover", in_effect - handed_over);
        figures.add_time("live.verified", verified - handed_over);
    }
    assert!(!host.is_reboot_requested() && host.read(SECRET_PATH).is_some());

    stage.cluster.assert_at_rest().await;
    let (audit, cpu) = (stage.cluster.audit_from_now(), CpuMeter::start(&agent));
    sleep(REST).await;
    figures.add("agent.cpu", cpu.read().div_duration_f64(REST));
    let memory = Memory::of(&agent);
    figures.add("agent.resident", memory.resident);
    figures.add("agent.anonymous", memory.anonymous);
    assert!(!stage.cluster.audit().requests_by("(agent)").is_empty(), "the agent is not audited");
    let requests = audit.requests_by("(agent)");
    figures.add("agent.requests", requests.iter().filter(|it| it.verb != "watch").count() as f64);
}

async fn edit(stage: &Stage, round: usize) {
    let mut config = objects::machine_config(POOL, 10, 0);
    let file = json!({"path": PATH, "contents": {"source": format!("data:,round-{round}")}});
    config["spec"]["config"]["storage"]["files"] = json!([file]);
    stage.apply(config).await;
}
