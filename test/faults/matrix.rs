//! Every workload under every fault.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::{StreamExt, stream};

use crate::cases::{self, Case, Fault, Target};
use crate::run::{self, Outcome, Recording};
use crate::settings::{self, choices, is_sample, is_selected, lanes, seed};
use crate::workloads::WORKLOADS;

/// If a fault's target does not occur, its case is run up to this many times, and then fails. Every
/// second run is paced.
const ATTEMPTS: usize = 20;
/// The runs that the full suite gives each slow fault.
const SLOW_RUNS: usize = 4;
/// The runs that a sample gives each of the other faults.
const SAMPLED_RUNS: usize = 4;

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

#[test]
fn every_fault_ends_in_the_recorded_state() {
    crate::block_on(matrix());
}

async fn matrix() {
    println!("FAULTS_SEED={}", seed());
    let recordings = record().await;
    let cases = cases::all(&recordings);
    let unmatched = settings::unmatched(&Vec::from_iter(cases.iter().map(Case::name)));
    assert!(unmatched.is_empty(), "this recording has no run for FAULTS_ONLY={unmatched:?}");
    let cases = choose(cases);
    println!("{} runs", cases.len());

    let (mut tallies, mut failed) = (BTreeMap::<Fault, Tally>::new(), Vec::new());
    let (began, total) = (Instant::now(), cases.len());
    let runs = stream::iter(&cases).map(async |case| (case, Instant::now(), attempt(case).await));
    let mut runs = runs.buffer_unordered(lanes()).enumerate();
    while let Some((index, (case, started, outcome))) = runs.next().await {
        let (tally, name) = (tallies.entry(case.fault).or_default(), case.name().join("/"));
        match outcome {
            Ok(again) => {
                tally.passed += 1;
                let (done, failures, minutes) =
                    (index + 1, failed.len(), began.elapsed().as_secs_f64() / 60.0);
                println!(
                    "[{done}/{total}, {failures} failed, {minutes:.1} min] ok {name} ({:.1?}{again})",
                    started.elapsed()
                );
            }
            Err(report) => {
                tally.failed += 1;
                println!("FAILED FAULTS_SEED={} FAULTS_ONLY={name}\n{report}\n", seed());
                failed.push(name);
            }
        }
    }

    println!("{:<18} passed  failed", "fault");
    for (fault, Tally { passed, failed }) in &tallies {
        println!("{fault:<18} {passed:6}  {failed:6}");
    }
    assert!(failed.is_empty(), "FAULTS_SEED={} FAULTS_ONLY={}", seed(), failed.join(","));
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
    // Sort by each case's own seed, so that a change in a recording does not reorder the others.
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

/// Gives a remark, if the fault did not strike in the first run.
async fn attempt(case: &Case<'_>) -> Result<String, String> {
    let mut case = case.clone();
    for attempt in 1..=ATTEMPTS {
        let outcome = run::run(&case, choices(&case.name().join("/")), attempt % 2 == 0).await?;
        match (outcome, &mut case.target) {
            (Outcome::Struck, _) if attempt == 1 => return Ok(String::new()),
            (Outcome::Struck, _) => {
                return Ok(format!(", attempt {attempt}, at {}", case.name()[2]));
            }
            // How often a status is written depends on how the manager and the agents interleave,
            // which no pause controls. A run with fewer writes is struck at its last one.
            (Outcome::Missed(last @ 1..), Target::Call(_, nth))
                if case.recording.workload.has_nodes() =>
            {
                *nth = last;
            }
            (Outcome::Missed(_), _) => {}
        }
    }
    Err(format!("the fault found no target in {ATTEMPTS} runs"))
}
