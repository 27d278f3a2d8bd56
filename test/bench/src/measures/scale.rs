//! A large cluster, and a tenth of it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use machinist_harness::{Audit, Machinist};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::figures::Figures;
use crate::probes::{CpuMeter, Memory, connections_to};
use crate::stage::Stage;
use crate::{Bench, objects};

const CONFIGS_IN_A_POOL: usize = 100;
const NODES_IN_A_POOL: usize = 50;
const NAMESPACES_FOR_A_POOL: usize = 100;
const EDITS: usize = 7;
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    for (size, pools) in [("tenth", 10), ("full", 100)] {
        let stage = Stage::dedicated().await;
        let pools: Vec<_> = (0..pools).map(objects::pool_name).collect();
        populate(&stage, &pools).await;

        let began = Instant::now();
        let manager = stage.whole_manager(bench).start().await;
        let mut run = Run { stage: &stage, manager: &manager, pools: &pools, size, figures };
        run.add("ready", began.elapsed().as_secs_f64());
        stage.wait_images(pools.len()).await;
        run.add("converged", began.elapsed().as_secs_f64());
        stage.wait_overriding().await;
        stage.cluster.assert_at_rest().await;
        run.add("cpu", CpuMeter::since_birth(&manager).read().as_secs_f64());
        run.add("resident", Memory::of(&manager).resident);

        run.edit_machine_configs().await;
        run.edit_nodes().await;
        run.change_base(bench).await;
        run.add("peak", Memory::of(&manager).peak);
        run.add("lease_gap", longest_lease_gap(stage.cluster.audit()).as_secs_f64());
    }
}

async fn populate(stage: &Stage, pools: &[String]) {
    stage.apply_yaml(&objects::example("resource-override.yaml")).await;
    for pool in pools {
        stage.create_pool(pool, CONFIGS_IN_A_POOL).await;
        stage.create(objects::os_config(pool, stage.registry.host())).await;
        stage.create_all((0..NODES_IN_A_POOL).map(|index| objects::node(pool, index))).await;
        let names = || (0..NAMESPACES_FOR_A_POOL).map(|index| format!("{pool}-team-{index}"));
        stage.create_all(names().map(|name| objects::opted_in_namespace(&name))).await;
        stage.create_all(names().map(|name| objects::limit_range(&name))).await;
    }
}

struct Run<'a> {
    stage: &'a Stage,
    manager: &'a Machinist,
    pools: &'a [String],
    size: &'a str,
    figures: &'a mut Figures,
}

impl Run<'_> {
    fn add(&mut self, name: &str, sample: f64) {
        self.figures.add(&format!("{}.{name}", self.size), sample);
    }

    async fn edit_machine_configs(&mut self) {
        let mut most_pools = 0;
        for (round, pool) in self.pools.iter().enumerate().take(EDITS) {
            let (audit, cpu) = (self.stage.cluster.audit_from_now(), CpuMeter::start(self.manager));
            self.add("edit", self.stage.time_image_edit(pool, round).await.as_secs_f64());
            sleep(PAUSE).await;
            self.add("edit_cpu", cpu.read().as_secs_f64());
            let requests = audit.requests_by("machinist");
            let is_touched = |pool: &&String| requests.iter().any(|sent| sent.name.contains(*pool));
            most_pools = most_pools.max(self.pools.iter().filter(is_touched).count());
        }
        self.add("edit_pools", most_pools as f64);
    }

    async fn edit_nodes(&mut self) {
        for pool in self.pools.iter().take(EDITS) {
            let cpu = CpuMeter::start(self.manager);
            let patch = json!({"metadata": {"labels": {"edited": "true"}}});
            self.stage.patch("Node", &objects::node_name(pool, 0), patch).await;
            sleep(PAUSE).await;
            self.add("node_cpu", cpu.read().as_secs_f64());
        }
    }

    async fn change_base(&mut self, bench: &Bench) {
        let (stage, count) = (self.stage, self.pools.len());
        let base = bench.bases.push(&stage.registry, 1).await;
        let before = stage.list("MachineOSConfig").await;
        let old: HashSet<_> = before.iter().filter_map(objects::image_of).collect();
        let mut rebuilt = HashSet::new();
        let is_last = |config: &Value| {
            if objects::image_of(config).is_some_and(|image| !old.contains(image)) {
                rebuilt.insert(config["metadata"]["name"].to_string());
            }
            rebuilt.len() == count
        };

        let mut configs = stage.watch("MachineOSConfig").await;
        // The count includes the benchmark's own connections.
        let mut connections = 0;
        let count_connections = async {
            loop {
                connections = connections.max(connections_to(stage.registry.host()));
                sleep(Duration::from_millis(100)).await;
            }
        };
        let (took, _) = tokio::select! {
            timed = configs.time(stage.set_base(&base.reference), is_last) => timed,
            () = count_connections => unreachable!(),
        };
        self.add("rebase", took.as_secs_f64());
        self.add("connections", connections as f64);
        let is_read =
            |line: &&String| line.starts_with("GET") && line.contains(&base.layer_digests[0]);
        self.add("base_reads", stage.registry.requests().iter().filter(is_read).count() as f64);
    }
}

fn longest_lease_gap(audit: &Audit) -> Duration {
    let requests = audit.requests_by("machinist").into_iter();
    let mut renewals: Vec<_> = requests
        .filter(|sent| sent.resource == "leases" && sent.is_write() && sent.code < 300)
        .map(|sent| humantime::parse_rfc3339(&sent.received).unwrap())
        .chain([std::time::SystemTime::now()])
        .collect();
    renewals.sort();
    renewals.windows(2).map(|pair| pair[1].duration_since(pair[0]).unwrap()).max().expect("a lease")
}
