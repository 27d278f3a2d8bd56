//! What a pool and its policy ask of the nodes.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use machinist_api::machineconfiguration::{MachineConfigPool, MachineConfigPoolSpec};
use machinist_api::meta::is_terminating;
use machinist_api::node::Cause;
use machinist_api::policy::MachineOSPolicy;
use machinist_api::rollout::{RolloutPolicy, RolloutRecord};
use machinist_osconfig::{Opening, Schedule};

use crate::objects::Node;
use crate::secrets::Readiness;
use crate::words::{OUTSIDE_WINDOW, PAUSED, cause};

/// Any pool, since even one without a rollout can claim a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pool {
    pub(crate) selector: Option<Selector>,
    pub(crate) rollout: Option<Arc<Rollout>>,
}

/// A pool whose policy has `rollout`, at one moment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rollout {
    pub(crate) name: String,
    /// Only `paused` and `maxUnavailable`.
    pub(crate) spec: MachineConfigPoolSpec,
    pub(crate) policy: RolloutPolicy,
    pub(crate) record: RolloutRecord,
    pub(crate) opening: Result<Opening, String>,
    pub(crate) secrets: Readiness,
}

/// What a pool's nodes have found out about its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) is_halted: bool,
    /// Whether the canaries have passed, or none are needed.
    pub(crate) is_proved: bool,
}

/// The kind of disruption that a staged node waits for. The greatest is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Want {
    /// The node runs an image that has failed on it.
    pub(crate) is_repair: bool,
    pub(crate) is_returning: bool,
    /// It already is a canary, whose last attempt came to nothing.
    pub(crate) is_canary: bool,
    /// It already counts against `maxUnavailable`.
    pub(crate) is_unavailable: bool,
    pub(crate) is_live: bool,
}

impl Want {
    /// A node that an update has broken is not left so until the next window.
    pub(crate) fn needs_window(self) -> bool {
        !self.is_live && !self.is_repair
    }
}

impl Pool {
    pub(crate) fn new(
        pool: &MachineConfigPool,
        policy: Option<&MachineOSPolicy>,
        now: Timestamp,
    ) -> Self {
        let policy = policy.filter(|it| !is_terminating(*it) && !is_terminating(pool));
        let rollout = policy.and_then(|it| it.spec.rollout.clone()).map(|policy| Rollout {
            name: pool.name_any(),
            spec: MachineConfigPoolSpec {
                paused: pool.spec.paused,
                max_unavailable: pool.spec.max_unavailable.clone(),
                ..MachineConfigPoolSpec::default()
            },
            record: RolloutRecord::of(pool),
            opening: Schedule::parse(&policy.windows).map(|schedule| schedule.at(now)),
            policy,
            secrets: Readiness::default(),
        });
        Self { selector: pool.spec.rollout_selector(), rollout: rollout.map(Arc::new) }
    }

    pub(crate) fn with_secrets(mut self, secrets: Readiness) -> Self {
        if let Some(rollout) = &mut self.rollout {
            Arc::make_mut(rollout).secrets = secrets;
        }
        self
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(node.labels()))
    }
}

impl Rollout {
    /// What keeps all nodes from beginning to pull.
    pub(crate) fn hold(&self, progress: Progress, is_returning: bool) -> Option<Cause> {
        if self.spec.paused {
            Some(cause(PAUSED, format!("Pool {} is paused", self.name)))
        } else if progress.is_halted && !is_returning {
            Some(cause("Halted", format!("Pool {} has halted, since a node failed", self.name)))
        } else {
            None
        }
    }

    /// What keeps all nodes from beginning a disruption of this kind.
    pub(crate) fn obstacle(&self, progress: Progress, want: Want) -> Option<Cause> {
        let closure = || self.closure().filter(|_| want.needs_window());
        self.hold(progress, want.is_returning).or_else(closure)
    }

    /// Why no drain may begin now.
    pub(crate) fn closure(&self) -> Option<Cause> {
        let message = match &self.opening {
            Ok(Opening { is_open: true, .. }) => return None,
            Ok(Opening { until: Some(time), .. }) => format!("The next window opens at {time}"),
            Ok(_) => "No window opens".to_owned(),
            Err(error) => error.clone(),
        };
        Some(cause(OUTSIDE_WINDOW, message))
    }
}
