//! What the environment chooses: the seed, the runs, and how many at once.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use fastrand::Rng;
use sha2::{Digest, Sha256};

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

pub(crate) fn number(name: &str) -> Option<usize> {
    text(name).map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text} is no number")))
}

pub(crate) fn seed() -> usize {
    static SEED: LazyLock<usize> =
        LazyLock::new(|| number("FAULTS_SEED").unwrap_or_else(|| fastrand::usize(..1_000_000)));
    *SEED
}

/// The choices of one run. They depend on no other run, so it can be replayed alone.
pub(crate) fn choices(run: &str) -> Rng {
    let hash = Sha256::digest(format!("{} {run}", seed()));
    Rng::with_seed(u64::from_le_bytes(hash[..8].try_into().unwrap()))
}

/// The `workload/fault/target` patterns of `FAULTS_ONLY`. A part may have one `*`, or be missing.
pub(crate) fn is_selected(name: &[&str]) -> bool {
    text("FAULTS_ONLY").is_none_or(|patterns| patterns.split(',').any(|it| matches(it, name)))
}

/// The patterns of `FAULTS_ONLY` that match none of these runs.
pub(crate) fn unmatched(names: &[[String; 3]]) -> Vec<String> {
    let patterns = text("FAULTS_ONLY").unwrap_or_else(|| "*".into());
    let is_used = |pattern: &&str| {
        names.iter().any(|name| matches(pattern, &name.each_ref().map(String::as_str)))
    };
    patterns.split(',').filter(|it| !is_used(it)).map(Into::into).collect()
}

fn matches(pattern: &str, name: &[&str]) -> bool {
    pattern.split('/').zip(name).all(|(wanted, part)| match wanted.split_once('*') {
        Some((start, end)) => part.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => wanted == *part,
    })
}

pub(crate) fn is_sample() -> bool {
    text("FAULTS_SAMPLE").is_some()
}

/// Each run has a control plane to itself.
pub(crate) fn lanes() -> usize {
    number("MACHINIST_TEST_CLUSTERS").unwrap_or(2)
}

pub(crate) fn binary() -> PathBuf {
    text("FAULTS_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_machinist").into()).into()
}
