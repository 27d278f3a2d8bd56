//! Every workload under every fault.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::{StreamExt, stream};

use crate::cases::{self, Case, Fault};
use crate::run::{self, Recording};
use crate::settings::{self, choices, is_sample, is_selected, lanes, seed};
use crate::workloads::WORKLOADS;

/// A fault whose target did not occur gets this many runs in all.
const ATTEMPTS: usize = 3;
/// The runs that the full suite gives each slow fault.
const SLOW_RUNS: usize = 4;
/// The runs that a sample gives each of the other faults.
const SAMPLED_RUNS: usize = 4;

#[derive(Default)]
struct Tally {
    passed: usize,
    not_struck: usize,
    failed: usize,
}

#[tokio::test(flavor = "multi_thread")]
async fn every_fault_ends_in_the_recorded_state() {
    println!("FAULTS_SEED={}", seed());
    let recordings = record().await;
    let cases = choose(cases::all(&recordings));
    assert!(!cases.is_empty(), "FAULTS_ONLY selects no run");
    println!("{} runs", cases.len());

    let (mut tallies, mut failed) = (BTreeMap::<Fault, Tally>::new(), Vec::new());
    let runs = stream::iter(&cases).map(async |case| (case, attempt(case).await));
    let mut runs = runs.buffer_unordered(lanes());
    while let Some((case, outcome)) = runs.next().await {
        let tally = tallies.entry(case.fault).or_default();
        match outcome {
            Ok(true) => tally.passed += 1,
            Ok(false) => tally.not_struck += 1,
            Err(()) => {
                tally.failed += 1;
                failed.push(case.name().join("/"));
            }
        }
    }

    println!("{:<18} passed  not struck  failed", "fault");
    for (fault, Tally { passed, not_struck, failed }) in &tallies {
        println!("{fault:<18} {passed:6}  {not_struck:10}  {failed:6}");
    }
    assert!(failed.is_empty(), "FAULTS_SEED={} FAULTS_ONLY={}", seed(), failed.join(","));
    let passed: usize = tallies.values().map(|tally| tally.passed).sum();
    assert!(passed * 5 >= cases.len() * 4, "too many faults found no target to prove much");
}

async fn record() -> Vec<Recording> {
    let workloads = WORKLOADS.iter().filter(|workload| is_selected(&[workload.name]));
    let recordings = stream::iter(workloads).map(async |workload| {
        let name = workload.name;
        let recording = run::record(workload).await;
        let recording = recording.unwrap_or_else(|why| panic!("{name} fails with no fault: {why}"));
        let (writes, kinds) = (recording.counts.writes.values().sum::<usize>(), &recording.watched);
        println!("recorded {name}: {writes} writes, {} watched kinds", kinds.len());
        recording
    });
    recordings.buffered(lanes()).collect().await
}

fn choose(mut cases: Vec<Case>) -> Vec<Case> {
    // By each run's own seed, so that a write more or less in a recording moves no other.
    cases.sort_by_cached_key(|case| (!case.is_slow(), choices(&case.name().join("/")).u64(..)));
    let mut chosen = BTreeMap::<Fault, usize>::new();
    cases.retain(|case| {
        let limit = match (is_sample(), case.is_slow()) {
            (true, true) => 1,
            (true, false) => SAMPLED_RUNS,
            (false, true) => settings::number("FAULTS_SLOW_RUNS").unwrap_or(SLOW_RUNS),
            (false, false) => usize::MAX,
        };
        let count = chosen.entry(case.fault).or_default();
        let is_wanted = *count < limit && is_selected(&case.name().each_ref().map(String::as_str));
        *count += usize::from(is_wanted);
        is_wanted
    });
    // Some of each fault come first, so that a bug shows early. Then one fault after another.
    let mut earlier = BTreeMap::<Fault, usize>::new();
    cases.sort_by_cached_key(|case| {
        let count = earlier.entry(case.fault).or_default();
        *count += 1;
        (*count > SAMPLED_RUNS).then_some(case.fault)
    });
    cases
}

async fn attempt(case: &Case<'_>) -> Result<bool, ()> {
    let (name, began) = (case.name().join("/"), Instant::now());
    for _ in 0..ATTEMPTS {
        match run::run(case, choices(&name)).await {
            Ok(false) => continue,
            Ok(true) => println!("ok {name} ({:.1?})", began.elapsed()),
            Err(report) => {
                println!("FAILED FAULTS_SEED={} FAULTS_ONLY={name}\n{report}\n", seed());
                return Err(());
            }
        }
        return Ok(true);
    }
    println!("not struck {name}");
    Ok(false)
}
