//! Derives openshift-controller-manager's configuration from cluster objects.
//!
//! Observers are pure functions from the source objects to parts of the config. One controller for
//! each sink merges those parts and writes what differs.

mod config;
mod diff;
mod framework;
mod observers;
mod sink;
mod sources;
mod watched;

use std::sync::Arc;

use machinist_runtime::{Controller, ControllerContext};
use prometheus::{IntGaugeVec, Opts};

use crate::framework::Sink;
use crate::sink::Observing;
use crate::watched::SourceCaches;

const COMPONENT: &str = "config-observer";

/// The controllers of both sinks, which are in the cluster of `context`. The sources are in that
/// of `target`, which may be the same.
///
/// `release` selects the feature gates. Without it, the ClusterVersion does.
pub fn controllers(
    context: &ControllerContext,
    target: &ControllerContext,
    release: Option<String>,
) -> anyhow::Result<[Controller; 2]> {
    let observing = observing(context, target, release)?;
    Ok([
        sink::config_map::controller(context, observing(Sink::ConfigMap)),
        sink::resource::controller(context, observing(Sink::Resource)),
    ])
}

/// The first of [`controllers`] alone, for a cluster whose OpenShiftControllerManager is not the
/// target's.
pub fn config_map_controller(
    context: &ControllerContext,
    target: &ControllerContext,
) -> anyhow::Result<Controller> {
    Ok(sink::config_map::controller(context, observing(context, target, None)?(Sink::ConfigMap)))
}

fn observing(
    context: &ControllerContext,
    target: &ControllerContext,
    release: Option<String>,
) -> anyhow::Result<impl Fn(Sink) -> Observing> {
    let sources = Arc::new(SourceCaches::new(target, release));
    let help = "1 while a source of this sink is in error or out of reach, or the sink cannot be read or written";
    let degraded =
        IntGaugeVec::new(Opts::new("machinist_config_observer_degraded", help), &["sink"])?;
    let degraded = context.metrics().register(degraded)?;
    Ok(move |sink| Observing::new(context, sink, &sources, &degraded))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
