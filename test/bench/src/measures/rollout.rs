//! A rollout to 5,000 nodes whose agents are simulated, and to a tenth of them.

use std::time::{Duration, Instant};

use machinist_harness::{SimulatedAgents, condition};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::{Figures, quantile};
use crate::probes::{CpuMeter, Memory};
use crate::stage::Stage;
use crate::{Bench, objects, pods};

const POOL: &str = "worker";
/// The same at both sizes, so that a cost for each slot that grows with the pool shows.
const MAX_UNAVAILABLE: usize = 50;
const SLOTS_TIMED: usize = 21;

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    for (size, nodes) in [("tenth", bench.nodes / 10), ("full", bench.nodes)] {
        let mut add = |name: &str, sample| figures.add(&format!("{size}.rollout.{name}"), sample);
        let stage = Stage::dedicated().await;
        stage.create_pool(POOL, 10).await;
        stage.create(objects::os_config(POOL, stage.registry.host())).await;
        stage.create_all((0..nodes).map(|index| objects::ready_node(POOL, index))).await;
        pods::create(&stage, POOL, nodes).await;

        let manager = stage.manager(bench, "*,rollout").start().await;
        stage.wait_images(1).await;
        let config = stage.get("MachineOSConfig", POOL).await;
        let old = objects::image_of(&config).unwrap();
        let agents = SimulatedAgents::start(&stage, old);
        set_soak(&stage, "1h").await;
        wait_updated(&stage, nodes, |image| image == old).await;
        wait_no_writes(&stage).await;
        add("nodes", nodes as f64);
        add("joining_cpu", CpuMeter::since_birth(&manager).read().as_secs_f64());

        let (audit, cpu) = (stage.cluster.audit_from_now(), CpuMeter::start(&manager));
        let (began, last) = (Instant::now(), objects::node_name(POOL, nodes - 1));
        // Every node stages while the canary soaks.
        stage.edit_kernel_argument(POOL, 0).await;
        stage.wait_for("MachineOSNode", &last, |node| node["spec"]["step"] != "Idle").await;
        wait_no_writes(&stage).await;
        // The next node keeps its slot until all the others have learnt that the canary has passed.
        agents.script_all(|host| host.holds_reboot = true);
        set_soak(&stage, "0s").await;
        wait_no_writes(&stage).await;

        let waits = time_slots(&stage, &agents).await;
        waits.iter().for_each(|wait| add("slot", *wait));
        add("slowest_slot", quantile(&waits, 1.0));
        let budget = json!({"spec": {"maxUnavailable": MAX_UNAVAILABLE}});
        stage.patch("MachineConfigPool", POOL, budget).await;
        wait_updated(&stage, nodes, |image| image != old).await;
        add("time", began.elapsed().as_secs_f64());
        wait_no_writes(&stage).await;

        add("cpu", cpu.read().as_secs_f64());
        add("peak", Memory::of(&manager).peak);
        let mut requests = audit.requests_by("machinist");
        requests.retain(|request| !request.is_upkeep());
        let writes = requests.iter().filter(|request| request.is_write()).count();
        add("writes", writes as f64);
        add("reads", (requests.len() - writes) as f64);
        let reboots = |index| agents.host(&objects::node_name(POOL, index)).reboots.len();
        assert!((0..nodes).all(|index| reboots(index) == 1), "a node has not rebooted just once");
        let evictions = requests.iter().filter(|it| it.subresource == "eviction" && it.code == 201);
        assert_eq!(evictions.count(), nodes, "each node has one pod to evict");
    }
}

async fn set_soak(stage: &Stage, soak: &str) {
    stage.apply(objects::rollout_policy(POOL, json!({"canary": {"soak": soak}}))).await;
}

/// Waits until the pool says that all of its nodes run a target that passes `is_wanted`.
async fn wait_updated(stage: &Stage, nodes: usize, is_wanted: impl Fn(&str) -> bool) {
    let is_updated = |pool: &Value| {
        objects::target_of(pool).is_some_and(|image| is_wanted(&image))
            && pool["status"]["readyMachineCount"] == nodes
            && condition(pool, "Updated")["status"] == "True"
    };
    stage.wait_for("MachineConfigPool", POOL, is_updated).await;
}

/// A node that waits at its gate has its pods listed, so the manager never sends nothing at all.
async fn wait_no_writes(stage: &Stage) {
    loop {
        let audit = stage.cluster.audit_from_now();
        sleep(Duration::from_millis(1500)).await;
        if audit.writes().is_empty() {
            return;
        }
    }
}

/// With one slot: the seconds from the write that frees it to the one that gives it to the next node.
async fn time_slots(stage: &Stage, agents: &SimulatedAgents) -> Vec<f64> {
    let (mut events, mut waits) = (stage.watch("MachineOSNode").await, Vec::new());
    agents.script_all(|host| host.holds_reboot = false);
    let (mut holder, mut freed) = (None, None);
    while waits.len() < SLOTS_TIMED {
        let (arrival, node) = events.next().await;
        let name = Some(&node["metadata"]["name"]);
        match (node["spec"]["slot"]["isHeld"] == true, holder.as_ref() == name) {
            (true, false) => {
                waits.extend(freed.take().map(|freed: Instant| (arrival - freed).as_secs_f64()));
                holder = name.cloned();
            }
            (false, true) => (holder, freed) = (None, Some(arrival)),
            _ => {}
        }
    }
    waits
}
