//! The memory that MachineConfigs cost, when they are created under a running manager.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use crate::figures::Figures;
use crate::probes::Memory;
use crate::stage::Stage;
use crate::{Bench, objects};

const ROUNDS: usize = 3;
/// A render must fit into etcd, so no one pool can select them all.
const POOLS: usize = 10;
const CONFIGS_IN_A_POOL: usize = 100;
/// Makes a MachineConfig 10 KB of JSON.
const FILE_BYTES: usize = 1380;
/// Both runtimes get this long to hand memory back.
const SETTLING: Duration = Duration::from_secs(15);

pub(super) async fn measure(bench: &Bench, figures: &mut Figures) {
    for _ in 0..ROUNDS {
        round(bench, figures).await;
    }
}

async fn round(bench: &Bench, figures: &mut Figures) {
    let stage = Stage::new().await;
    stage.create_pool("worker", 10).await;
    let manager = stage.whole_manager(bench).start().await;
    // With no MachineOSConfig the Go builder only fills its caches, so it can share the cluster.
    let builder = bench.go.builder(&stage).await;
    stage.cluster.assert_at_rest().await;
    let resident =
        || (Memory::of(&manager).resident, builder.as_ref().map(|b| Memory::of(b).resident));
    let (before, json_before) = (resident(), cached_json(&stage).await);

    for pool in (0..POOLS).map(objects::pool_name) {
        let config = |index| objects::machine_config(&pool, index, FILE_BYTES);
        stage.create_all((0..CONFIGS_IN_A_POOL).map(config)).await;
        stage.create(objects::pool(&pool)).await;
        let is_rendered = |pool: &Value| objects::sources_of(pool) == CONFIGS_IN_A_POOL;
        stage.wait_for("MachineConfigPool", &pool, is_rendered).await;
    }
    sleep(SETTLING).await;

    let (after, json) = (resident(), cached_json(&stage).await - json_before);
    figures.add("cache.json", json);
    figures.add("cache.added", after.0 - before.0);
    figures.add("cache.to_json", (after.0 - before.0) / json);
    if let Some((after, before)) = after.1.zip(before.1) {
        figures.add("go.cache.added", after - before);
        figures.add("go.cache.to_json", (after - before) / json);
    }
}

/// The bytes of every MachineConfig, renders included, without `managedFields`.
async fn cached_json(stage: &Stage) -> f64 {
    let size = |mut config: Value| {
        config["metadata"].as_object_mut().unwrap().remove("managedFields");
        config.to_string().len() as f64
    };
    stage.list("MachineConfig").await.into_iter().map(size).sum()
}
