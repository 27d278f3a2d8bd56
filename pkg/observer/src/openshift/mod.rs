//! The built-in observers of openshift-controller-manager, and their two sinks.

mod config_map;
mod diff;
mod framework;
mod observers;
mod observing;
mod resource;
mod sources;
mod watched;

use std::sync::Arc;

use machinist_runtime::{ControllerContext, Manager};
use prometheus::{IntGaugeVec, Opts};

use self::framework::Sink;
use self::observing::Observing;
use self::watched::SourceCaches;
use crate::ResourceSinkOptions;

/// The sinks are in the manager's cluster, and the sources in that of `target`.
pub(crate) async fn register(
    manager: &mut Manager,
    target: &ControllerContext,
    resource_sink: Option<ResourceSinkOptions>,
) -> anyhow::Result<()> {
    let context = manager.context().clone();
    let release = resource_sink.as_ref().and_then(|sink| sink.release.clone());
    let sources = Arc::new(SourceCaches::new(target, release));
    let help = "1 while a source of this sink is in error or out of reach, or the sink cannot be read or written";
    let degraded =
        IntGaugeVec::new(Opts::new("machinist_config_observer_degraded", help), &["sink"])?;
    let degraded = context.metrics().register(degraded)?;
    let observing = |sink| Observing::new(&context, sink, &sources, &degraded);

    manager.add(config_map::controller(&context, observing(Sink::ConfigMap)));
    let Some(ResourceSinkOptions { original, .. }) = resource_sink else { return Ok(()) };
    let controller = resource::controller(&context, observing(Sink::Resource));
    let add = async |manager: &mut Manager| {
        manager.add(controller);
        Ok(())
    };
    manager.yielding_to(&original, add).await
}
