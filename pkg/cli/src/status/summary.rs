//! From the cluster's objects to what `status` says. Its serialised form is `-o json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::MachineOSConfig;
use serde::Serialize;

use super::components::{Leader, config_observer, resource_override};
use super::health::{Health, State};
use super::nodes::{Node, Nodes};
use super::observed::{Observed, Part};
use super::pool::Pool;

/// What `--controllers` leaves out is `None`.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) pools: Option<Vec<Pool>>,
    /// What concerns no one pool: unreadable objects, and MachineOSConfigs without a pool.
    pub(super) pool_problems: Vec<String>,
    /// `None` unless they were asked for.
    pub(super) nodes: Option<Vec<Arc<Node>>>,
    pub(super) resource_override: Option<Health>,
    pub(super) config_observer: Option<Health>,
    pub(super) leader: Leader,
}

impl Summary {
    pub(super) fn of(
        observed: &Observed,
        nodes: Option<&Nodes>,
        lists_nodes: bool,
        now: Timestamp,
    ) -> Self {
        let (rows, unread_nodes) =
            (nodes.and_then(|it| it.as_ref().ok()), nodes.and_then(|it| it.as_ref().err()));
        let (mut problems, mut unread_policies) = (Vec::new(), Vec::new());
        let configs = observed.decode::<MachineOSConfig>(Part::OsConfigs, &mut problems);
        let builds = observed.decode(Part::Builds, &mut problems);
        let policies = observed.decode(Part::Policies, &mut unread_policies);
        let knows_builds = problems.is_empty();
        let pools = observed.decode::<MachineConfigPool>(Part::Pools, &mut problems);
        let mut configs: BTreeMap<_, _> = configs
            .values()
            .map(|config| (config.spec.machine_config_pool.name.as_str(), config))
            .collect();
        let mut pools: Vec<_> = pools
            .iter()
            .map(|(name, pool)| {
                let own = rows
                    .map(|all| Vec::from_iter(all.values().filter(|it| it.pool == *name).cloned()));
                Pool::of(pool, configs.remove(&**name), policies.get(name), &builds, own.as_deref())
            })
            .collect();
        for pool in
            pools.iter_mut().filter(|pool| !knows_builds && pool.health.state != State::Degraded)
        {
            pool.health.state = State::Unknown;
        }
        // The right to read policies is optional, since all else is still true without them.
        for pool in &mut pools {
            pool.warnings
                .extend(unread_policies.iter().map(|it| format!("a pin would not be shown: {it}")));
            let unread = unread_nodes.filter(|_| pool.rollout.is_some() && !lists_nodes);
            pool.warnings.extend(unread.map(|it| format!("drift would not be shown: {it}")));
        }
        if problems.is_empty() {
            problems.extend(configs.iter().map(|(pool, config)| {
                format!(
                    "MachineOSConfig {} waits for the pool {pool}, which does not exist",
                    config.name_any()
                )
            }));
        }
        problems.extend(unread_nodes.filter(|_| lists_nodes).cloned());
        Self {
            nodes: rows.filter(|_| lists_nodes).map(|all| all.values().cloned().collect()),
            pools: observed.covers(Part::Pools).then_some(pools),
            pool_problems: problems,
            resource_override: observed
                .covers(Part::Overrides)
                .then(|| resource_override(observed)),
            config_observer: observed.covers(Part::SinkResource).then(|| config_observer(observed)),
            leader: Leader::of(observed, now),
        }
    }

    /// The parts that need a person's attention.
    pub(super) fn faults(&self) -> Vec<String> {
        let is_faulty = |health: &Health| matches!(health.state, State::Degraded | State::Unknown);
        let pools = self.pools.iter().flatten().filter(|pool| is_faulty(&pool.health));
        let others = [
            ("the pools", !self.pool_problems.is_empty()),
            ("the resource override", self.resource_override.iter().any(is_faulty)),
            ("the config observer", self.config_observer.iter().any(is_faulty)),
            ("the leader", self.leader.health.state != State::Ready),
        ];
        let others = others.into_iter().filter(|(_, fails)| *fails).map(|(part, _)| part.into());
        pools.map(|pool| format!("pool {}", pool.name)).chain(others).collect()
    }
}
