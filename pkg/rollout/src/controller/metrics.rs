//! The rollout's metrics. No series is about one node.

use prometheus::{IntCounterVec, IntGaugeVec, Opts};

use crate::fleet::{Fleet, Tag};

const RESULTS: [&str; 4] = ["updated", "returned", "retried", "failed"];

pub(super) struct Metrics {
    nodes: IntGaugeVec,
    unavailable: IntGaugeVec,
    halted: IntGaugeVec,
    blocked: IntGaugeVec,
    waiting: IntGaugeVec,
    updates: IntCounterVec,
}

impl Metrics {
    pub(super) fn new(registry: &machinist_runtime::Metrics) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registry.register(IntGaugeVec::new(Opts::new(name, help), labels)?)
        };
        let of_pool = |name, help| gauge(name, help, &["pool"]);
        let updates =
            Opts::new("machinist_rollout_node_updates_total", "Nodes' updates, by result");
        Ok(Self {
            nodes: gauge(
                "machinist_rollout_nodes",
                "The pool's nodes, by state",
                &["pool", "state"],
            )?,
            unavailable: of_pool(
                "machinist_rollout_unavailable_nodes",
                "Nodes that count against maxUnavailable",
            )?,
            halted: of_pool("machinist_rollout_halted", "1 if a failure has halted the rollout")?,
            blocked: of_pool("machinist_rollout_blocked_drains", "Nodes whose drain is blocked")?,
            waiting: of_pool(
                "machinist_rollout_waiting",
                "1 if the pool is paused, or all of its windows are closed",
            )?,
            updates: registry.register(IntCounterVec::new(updates, &["pool", "result"])?)?,
        })
    }

    pub(super) fn count_update(&self, pool: &str, result: &str) {
        self.updates.with_label_values(&[pool, result]).inc();
    }

    /// A standby has no fleet to show, so that a sum over all managers is right.
    pub(super) fn show(&self, fleet: Option<&Fleet>) {
        for gauge in [&self.nodes, &self.unavailable, &self.halted, &self.blocked, &self.waiting] {
            gauge.reset();
        }
        let Some(fleet) = fleet else { return };
        for (rollout, progress) in fleet.rollouts() {
            let pool = rollout.name.as_str();
            let count = |tag| fleet.count(pool, tag) as i64;
            let mut pending = count(Tag::Selected);
            for (state, tag) in [
                ("updated", Tag::Updated),
                ("updating", Tag::Updating),
                ("degraded", Tag::Degraded),
                ("left_alone", Tag::LeftAlone),
            ] {
                pending -= count(tag);
                self.nodes.with_label_values(&[pool, state]).set(count(tag));
            }
            self.nodes.with_label_values(&[pool, "pending"]).set(pending);
            let is_waiting = rollout.spec.paused || rollout.closure().is_some();
            for (gauge, value) in [
                (&self.unavailable, count(Tag::Unavailable)),
                (&self.halted, progress.is_halted.into()),
                (&self.blocked, count(Tag::DrainBlocked)),
                (&self.waiting, is_waiting.into()),
            ] {
                gauge.with_label_values(&[pool]).set(value);
            }
            // A counter that appears at 1 shows no increase.
            for result in RESULTS {
                self.updates.with_label_values(&[pool, result]);
            }
        }
    }
}
