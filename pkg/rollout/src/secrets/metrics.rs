//! Gauges of what agents report about their hosts' files.

use machinist_api::node::MachineOSNode;
use machinist_runtime::{ControllerContext, Informer};
use prometheus::{IntGaugeVec, Opts};

pub(super) fn register(
    context: &ControllerContext,
    nodes: &Informer<MachineOSNode>,
) -> anyhow::Result<()> {
    let gauge = |name, help| {
        context.metrics().register(IntGaugeVec::new(Opts::new(name, help), &["pool"])?)
    };
    let drifted = gauge(
        "machinist_rollout_drifted_nodes",
        "Nodes on which a configured path or unit differs from the image",
    )?;
    let troubled = gauge(
        "machinist_rollout_secret_problem_nodes",
        "Nodes on which a Secret's file or the pull Secret is missing or outdated",
    )?;
    let (nodes, leadership) = (nodes.clone(), context.leadership().clone());
    context.metrics().on_scrape(move || {
        drifted.reset();
        troubled.reset();
        // A standby has the same cache, and a sum over the replicas would count each node twice.
        for node in if leadership.is_leading() { nodes.list() } else { Vec::new() } {
            let (pool, status) = ([&node.spec.pool], node.status.as_ref());
            let has_drift = status.and_then(|it| it.drift.as_ref()).is_some_and(|it| it.count > 0);
            drifted.with_label_values(&pool).add(has_drift.into());
            troubled.with_label_values(&pool).add(super::node_problem(&node).is_some().into());
        }
    });
    Ok(())
}
