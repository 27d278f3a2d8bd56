//! What `status` says of a pool's rollout.

use std::collections::BTreeMap;
use std::sync::Arc;

use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::node::{DriftChange, DriftItem, Step};
use machinist_api::rollout::RolloutRecord;
use serde::Serialize;

use super::nodes::Node;

/// How many nodes or findings a pool's summary names.
pub(super) const NAMED: usize = 5;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rollout {
    pub(super) target: Option<String>,
    pub(super) last_good: Option<String>,
    pub(super) bad: Vec<Bad>,
    pub(super) nodes: i64,
    pub(super) updated: i64,
    pub(super) unavailable: i64,
    pub(super) degraded: i64,
    /// The rest is `None` unless the MachineOSNodes were read.
    pub(super) steps: Option<BTreeMap<String, usize>>,
    pub(super) drifted: Option<usize>,
    pub(super) with_secret_problems: Option<usize>,
    /// For the text: the first nodes that are being updated, or have failed.
    #[serde(skip)]
    pub(super) active: Vec<Arc<Node>>,
    #[serde(skip)]
    pub(super) findings: Vec<Finding>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Bad {
    pub(super) image: String,
    pub(super) node: String,
    pub(super) cause: String,
}

impl Rollout {
    /// `nodes` are the pool's own.
    pub(super) fn of(pool: &MachineConfigPool, nodes: Option<&[Arc<Node>]>) -> Self {
        let RolloutRecord { target, last_good, bad, .. } = RolloutRecord::of(pool);
        let status = pool.status.clone().unwrap_or_default();
        let count = |holds: fn(&Node) -> bool| Some(nodes?.iter().filter(|it| holds(it)).count());
        let mut steps = BTreeMap::new();
        let all = nodes.unwrap_or_default();
        all.iter().for_each(|node| *steps.entry(format!("{:?}", node.step)).or_default() += 1);
        let is_active =
            |node: &&Arc<Node>| !matches!(node.step, Step::Idle | Step::Staging | Step::Staged);
        let bad = bad.into_iter().map(|bad| Bad {
            image: bad.image.reference,
            node: bad.node,
            cause: bad.cause.message,
        });
        Self {
            target: target.map(|it| it.reference),
            last_good: last_good.map(|it| it.reference),
            bad: bad.collect(),
            nodes: status.machine_count.into(),
            updated: status.updated_machine_count.into(),
            unavailable: status.unavailable_machine_count.into(),
            degraded: status.degraded_machine_count.into(),
            steps: nodes.map(|_| steps),
            drifted: count(|node| node.drift.as_ref().is_some_and(|drift| drift.count > 0)),
            with_secret_problems: count(|node| !node.secret_problems.is_empty()),
            active: all.iter().filter(is_active).take(NAMED).cloned().collect(),
            findings: findings(all),
        }
    }
}

/// Something that agents report, with the nodes that have it. Many nodes often share one.
#[derive(Debug, PartialEq)]
pub(super) struct Finding {
    pub(super) topic: &'static str,
    pub(super) text: String,
}

pub(super) fn findings(nodes: &[Arc<Node>]) -> Vec<Finding> {
    let mut found = BTreeMap::<_, Vec<&str>>::new();
    for node in nodes {
        let mut add =
            |rank, topic, text| found.entry((rank, topic, text)).or_default().push(&node.name);
        node.secret_problems.iter().for_each(|it| add(0, "secret", it.message.clone()));
        node.warnings.iter().for_each(|it| add(1, "host", it.message.clone()));
        let Some(drift) = &node.drift else { continue };
        drift.items.iter().for_each(|item| add(2, "drift", describe(item)));
        drift.error.iter().for_each(|error| add(3, "drift", format!("not fully known: {error}")));
        if let more @ 1.. = (drift.count as usize).saturating_sub(drift.items.len()) {
            add(3, "drift", format!("{more} more paths or units differ"));
        }
    }
    let finding = |((_, topic, text), names): ((_, _, String), Vec<&str>)| {
        let more = names.len().saturating_sub(NAMED);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        Finding {
            topic,
            text: format!("{text} (on {}{more})", names[..names.len().min(NAMED)].join(", ")),
        }
    };
    found.into_iter().map(finding).collect()
}

fn describe(DriftItem { name, change }: &DriftItem) -> String {
    let change = match change {
        DriftChange::Modified => "is modified",
        DriftChange::Deleted => "is deleted",
        DriftChange::Added => "is added",
        DriftChange::ModeChanged => "has another mode",
        DriftChange::OwnerChanged => "has another owner",
        DriftChange::Enabled => "is enabled",
        DriftChange::Disabled => "is disabled",
        DriftChange::Masked => "is masked",
        DriftChange::Unmasked => "is unmasked",
    };
    format!("{name} {change}")
}
