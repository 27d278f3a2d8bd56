//! Derives a workload's configuration from cluster objects, and rolls the workload when it changes.
//!
//! | Module | Job |
//! |---|---|
//! | `engine` | Runs observers, edits the file, and writes the ConfigMap and the workloads |
//! | `declared` | Gives the engine the observers that ConfigObserver resources declare |
//! | `openshift` | Gives it the built-in observers of openshift-controller-manager |

#![warn(missing_docs)]

mod declared;
mod engine;
mod openshift;

use std::time::Duration;

use machinist_runtime::{
    Backoff, Controller, ControllerBuilder, ControllerContext, Manager, Rival,
};

/// For the fuzzer.
#[doc(hidden)]
pub use self::{
    declared::JsonPath,
    engine::{Config, Document, Format},
};

const COMPONENT: &str = "config-observer";

/// No event says that a refused request is allowed again, or that the target cluster is back.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Which observers run, and where.
pub struct Options {
    /// Whether to serve the ConfigObserver resources of the manager's cluster.
    pub serves_declared: bool,
    /// How many ConfigObservers may sync at once, if not the default.
    pub workers: Option<usize>,
    /// The cluster of the built-in observers' sources, which may be the manager's.
    pub target: ControllerContext,
    /// Set to keep the OpenShiftControllerManager of the manager's cluster up to date.
    pub resource_sink: Option<ResourceSinkOptions>,
}

/// Settings of the sink that is OpenShift's operator resource.
pub struct ResourceSinkOptions {
    /// The release whose feature gates count. Without it, the ClusterVersion's do.
    pub release: Option<String>,
    /// OpenShift's own operator. The sink is idle while that runs.
    pub original: Rival,
}

/// Adds the config observer's controllers.
pub async fn register(manager: &mut Manager, options: Options) -> anyhow::Result<()> {
    if options.serves_declared {
        manager.add(declared::controller(manager.context(), options.workers)?);
    }
    openshift::register(manager, &options.target, options.resource_sink).await
}

fn controller_builder(context: &ControllerContext, name: &str) -> ControllerBuilder {
    Controller::builder(context, name)
        .rate_limiter(Backoff::new(Duration::from_millis(5), LONGEST_RETRY))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
