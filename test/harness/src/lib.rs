//! Real control planes, registries and machinist processes for tests.
//!
//! ```no_run
//! use machinist_harness::{Cluster, Image, Machinist, Registry};
//! use serde_json::json;
//!
//! # const BIN: &str = "";
//! # async fn test() {
//! // const BIN: &str = env!("CARGO_BIN_EXE_machinist");
//! let cluster = Cluster::lease().await;
//! let registry = Registry::start().await;
//! let base = registry.push("base/os:1", &Image::minimal_os()).await;
//! let _machinist = Machinist::start(BIN, &cluster, &["--base-image", &base]).await;
//!
//! cluster.apply_yaml(&std::fs::read_to_string("pool.yaml").unwrap()).await;
//! cluster.patch("MachineConfigPool", "worker", json!({"spec": {"paused": true}})).await;
//! cluster.wait_condition("MachineConfigPool", "worker", "RenderDegraded", "False").await;
//! cluster.assert_at_rest().await;
//! # }
//! ```
//!
//! Everything here panics with a message when it fails, but for the `try_` methods. Every server
//! listens on loopback, and ends with the test process however that ends.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `MACHINIST_TOOLS` | none | A folder searched for programs before `.tools/bin` and `PATH` |
//! | `MACHINIST_TEST_CLUSTERS` | the number of cores, 4 at most | Control planes on lease at once |
//! | `MACHINIST_TEST_TIMEOUT` | 90 | Seconds after which a wait fails |

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]
#![warn(missing_docs)]

mod api;
mod cluster;
mod host;
mod http;
mod machinist;
mod metrics;
mod pki;
mod process;
mod registry;
mod simulated;
mod system;
#[cfg(test)]
mod tests;
mod wait;

pub use api::{Api, ApiError, condition, parse_yaml};
pub use cluster::{Audit, Cluster, Crds, Node, Request, Server};
pub use host::{Deployment, StandInHost};
pub use http::http_client;
pub use machinist::{Launcher, Machinist};
pub use metrics::Metrics;
pub use pki::{Authority, Identity};
pub use process::Process;
pub use registry::{
    Account, Entry, EntryKind, Image, PulledImage, Registry, RegistryClient, RegistryOptions,
    sha256_digest,
};
pub use rustix::process::Signal;
pub use simulated::{Flaw, SimulatedAgents, SimulatedHost};
pub use system::{free_port, output, repository_root, scratch_dir, tool};
pub use wait::{consistently, eventually, eventually_eq, eventually_within, timeout};
