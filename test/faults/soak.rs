//! Steady change, with every controller, must not make the process grow.

use std::fs;
use std::time::{Duration, Instant};

use machinist_harness::Machinist;
use serde_json::json;

use crate::pool::{CONFIG, MOTD, POOL, Pool};
use crate::resource_override::{resource_override, set_memory_percent};
use crate::settings::number;
use crate::steps::{Step, set_hostname, wait_file, wait_hostname};
use crate::store::{BASE, HOST};
use crate::world::World;

const ROUNDS: usize = 300;
const ROUND: Duration = Duration::from_secs(2);
const PERIODS: usize = 5;

/// What is measured, and by how much its median may rise from the second period to the last.
/// The first one fills the history of builds and the connection pools.
const MEASURES: [(&str, usize); 3] =
    [("anonymous memory (KiB)", 1024), ("descriptors", 4), ("metric series", 4)];

#[test]
fn steady_change_leaves_memory_descriptors_and_series_flat() {
    crate::block_on(soak());
}

async fn soak() {
    let (began, rounds) = (Instant::now(), number("FAULTS_SOAK_ROUNDS").unwrap_or(ROUNDS));
    let flags = ["--operand-image=registry.invalid/machinist:1"];
    let samples = World::run(&flags, async |world| {
        use Step::*;
        for step in [CreatePool, Configure, CreateConfigMapSink, InstallOverride, Start] {
            step.take(world).await;
        }
        InstallOverride.confirm(world).await;
        RunOperand.take(world).await;

        let mut samples = Vec::new();
        for round in 1..=rounds {
            tokio::join!(change(world, round), tokio::time::sleep(ROUND));
            samples.push(measure(&world.manager().process).await);
            world.proxy.invariants.assert_held();
            if round % 20 == 0 {
                println!("soak: round {round} of {rounds}: {:?}", samples[round - 1]);
            }
        }
        assert!(world.lull(ROUND, ROUND * 30).await, "the manager does not come to rest");
        world.assert_no_writes(tokio::time::sleep(ROUND * 5)).await;
        samples
    });
    let samples = samples.await.unwrap_or_else(|report| panic!("FAILED soak\n{report}"));

    println!("soak: {rounds} rounds in {:.0?}; the medians of {PERIODS} periods:", began.elapsed());
    let mut grown = Vec::new();
    for (index, (what, allowance)) in MEASURES.into_iter().enumerate() {
        let median = |period: &[[usize; 3]]| {
            let mut values: Vec<_> = period.iter().map(|sample| sample[index]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        let medians: Vec<_> = samples.chunks(samples.len().div_ceil(PERIODS)).map(median).collect();
        println!("{what}: {medians:?}");
        grown.extend((medians[medians.len() - 1] > medians[1] + allowance).then_some(what));
    }
    assert!(grown.is_empty(), "these grow: {grown:?}");
}

/// Edits what stays, and creates and deletes objects whose names never come again.
async fn change(world: &World, round: usize) {
    let (api, name) = (&world.cluster, format!("round-{round}"));
    world.pool().set_motd(&name).await;
    set_hostname(world, &name).await;
    set_memory_percent(api, 1 + round as u32 % 100).await;
    api.create(resource_override(&name, json!({"podResourceOverride": {}}))).await;
    let pool = Pool::create(api, &name, BASE, format!("{HOST}/os")).await;
    pool.first_build().await;
    wait_file(world, MOTD, &name).await;
    wait_hostname(world, &name).await;

    for kind in ["ResourceOverride", CONFIG, POOL] {
        api.delete(kind, &name).await;
    }
    for purpose in ["base", "motd"] {
        api.delete("MachineConfig", &format!("{name}-{purpose}")).await;
    }
    world.lull(ROUND / 5, ROUND * 5).await;
}

async fn measure(manager: &Machinist) -> [usize; 3] {
    let status = fs::read_to_string(format!("/proc/{}/status", manager.pid())).unwrap();
    let memory = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", manager.pid())).unwrap().count();
    let series = manager.metrics().await.text.lines().filter(|line| !line.starts_with('#')).count();
    [memory.parse().unwrap(), descriptors, series]
}
