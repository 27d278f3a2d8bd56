//! Whether an updated node is healthy.

use machinist_api::meta::is_terminating;
use machinist_api::node::{Baseline, Cause, Health};
use machinist_runtime::Key;

use super::Situation;
use crate::objects::Pod;
use crate::words::cause;

pub(super) const NOT_READY: &str = "The Node is not Ready in this boot";
pub(super) const NO_HEALTH: &str = "The agent has yet to report the host's health";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Passed,
    /// It may yet pass.
    Pending(String),
    Failed(Cause),
}

pub(super) fn of_host(health: &Health, is_node_ready: bool) -> Gate {
    if !health.newly_failed_units.is_empty() {
        let units = health.newly_failed_units.join(", ");
        Gate::Failed(cause("UnitFailed", format!("These units have failed: {units}")))
    } else if !health.missing_kernel_arguments.is_empty() {
        let arguments = health.missing_kernel_arguments.join(" ");
        let message = format!("The kernel command line lacks {arguments}");
        Gate::Failed(cause("KernelArgumentsMissing", message))
    } else if let (false, [unit, ..]) = (health.is_started, &health.starting_units[..]) {
        Gate::Pending(format!("{unit} has not finished starting"))
    } else if !health.is_started {
        Gate::Pending("systemd has not finished starting the host".into())
    } else if !is_node_ready {
        Gate::Pending(NOT_READY.into())
    } else {
        Gate::Passed
    }
}

pub(super) fn baseline(situation: Situation, pods: &[Pod], is_live: bool) -> Baseline {
    let daemons = || pods.iter().filter(|pod| pod.daemon_set().is_some());
    let status = situation.object.status.as_ref();
    Baseline {
        boot_id: status.map(|status| status.boot_id.clone()).unwrap_or_default(),
        unready_daemon_sets: daemons()
            .filter(|it| !it.is_ready())
            .filter_map(Pod::daemon_set)
            .collect(),
        containers: daemons().filter(|_| !is_live).filter_map(container).map(Into::into).collect(),
    }
}

/// Enough of the ID of a pod's first running container to tell it from its successor.
fn container(pod: &Pod) -> Option<&str> {
    let running = pod.status.container_statuses.iter().find(|it| it.state.running.is_some())?;
    let id = &running.container_id;
    id.get(id.len().saturating_sub(12)..).filter(|end| !end.is_empty())
}

pub(super) fn of_pods(pods: &[Pod], baseline: Option<&Baseline>, boot_id: &str) -> Gate {
    let unknown = Baseline::default();
    let baseline = baseline.unwrap_or(&unknown);
    let is_outdated = |pod| {
        baseline.boot_id != boot_id
            && container(pod).is_some_and(|id| baseline.containers.iter().any(|old| old == id))
    };
    let unready = pods.iter().find(|pod| {
        pod.daemon_set().is_some_and(|name| !baseline.unready_daemon_sets.contains(&name))
            && !is_terminating(*pod)
            && (!pod.is_ready() || is_outdated(pod))
    });
    match unready {
        Some(pod) => Gate::Pending(format!("The DaemonSet pod {} is not ready", Key::of(pod))),
        None => Gate::Passed,
    }
}
