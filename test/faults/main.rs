//! The real binary under faults, behind a proxy of the test's own. See docs/internals/reliability.md.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod backup;
mod cases;
mod declared;
mod decoy;
mod invariants;
#[path = "../integration/build/job_result.rs"]
mod job_result;
mod kubelet;
mod matrix;
mod misdeeds;
mod nodes;
#[allow(dead_code, reason = "each suite uses a part")]
#[path = "../integration/observer/helpers.rs"]
mod observer;
#[path = "../integration/build/pool.rs"]
mod pool;
mod proxy;
#[path = "../integration/resource_override/helpers.rs"]
mod resource_override;
mod run;
mod settings;
mod signatures;
mod soak;
mod state;
mod steps;
mod store;
mod takeovers;
mod workloads;
mod world;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

/// The tests pass registries to each other, so their connections need a
/// runtime that outlives each test.
fn block_on(test: impl Future<Output = ()>) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(test);
}
