//! Rollouts and nodes, for people.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use machinist_api::os_build::digest_of;

use super::nodes::Node;
use super::rollout::{NAMED, Rollout, findings};
use super::text::{ago, field};
use crate::terminal::{BOLD, PLAIN, Page};

const BAR_WIDTH: i64 = 20;

/// `shown` is the image that the pool's other lines say the nodes get.
pub(super) fn rollout(page: &mut Page, rollout: &Rollout, shown: Option<&String>) {
    let Rollout { target, last_good, nodes, updated, unavailable, degraded, .. } = rollout;
    if let Some(target) = target.as_ref().filter(|it| Some(*it) != shown) {
        field(page, "target", target);
    }
    if let Some(last_good) = last_good.as_ref().filter(|_| last_good != target) {
        field(page, "good", last_good);
    }
    if let Some(bad) = rollout.bad.iter().find(|bad| Some(&bad.image) == target.as_ref()) {
        field(page, "bad", &format!("{} failed on {}: {}", short(&bad.image), bad.node, bad.cause));
    }
    let done = (updated.saturating_mul(BAR_WIDTH) / (*nodes).max(1)).clamp(0, BAR_WIDTH);
    let bar = format!("{:-<width$}", "#".repeat(done as usize), width = BAR_WIDTH as usize);
    let mut counts = format!("[{bar}] {updated} of {nodes} updated");
    let [drifted, troubled] =
        [rollout.drifted, rollout.with_secret_problems].map(|it| it.unwrap_or_default() as i64);
    for (count, what) in [
        (*unavailable, "unavailable"),
        (*degraded, "degraded"),
        (drifted, "drifted"),
        (troubled, "with a Secret problem"),
    ] {
        counts.extend((count > 0).then(|| format!(", {count} {what}")));
    }
    field(page, "nodes", &counts);

    let steps = rollout.steps.iter().flatten().filter(|(step, _)| *step != "Idle");
    let steps = Vec::from_iter(steps.map(|(step, count)| format!("{count} {step}")));
    field(page, "steps", &steps.join(", "));
    for node in &rollout.active {
        let cause = node.waiting_for.as_ref().map(|it| format!(": {}", it.message));
        field(page, "node", &format!("{} {:?}{}", node.name, node.step, cause.unwrap_or_default()));
    }
    for finding in rollout.findings.iter().take(NAMED) {
        field(page, finding.topic, &finding.text);
    }
    if let more @ 1.. = rollout.findings.len().saturating_sub(NAMED) {
        field(page, "", &format!("and {more} more, which --nodes lists"));
    }
}

/// After the first page of a watch, only the nodes that differ from `before` are shown.
pub(super) fn nodes(
    page: &mut Page,
    nodes: &[Arc<Node>],
    before: Option<&[Arc<Node>]>,
    now: Timestamp,
) {
    let mut known: HashMap<_, _> = before.into_iter().flatten().map(|it| (&it.name, it)).collect();
    let changed = nodes.iter().filter(|node| known.remove(&node.name) != Some(node));
    let changed = Vec::from_iter(changed.cloned());
    if before.is_none() && nodes.is_empty() {
        page.line(BOLD, "nodes: none");
    }
    if !changed.is_empty() {
        page.line(PLAIN, "");
        let header = [
            "NODE",
            "POOL",
            "BOOTED",
            "APPLIED",
            "DRIFT",
            "SECRETS",
            "STEP",
            "SINCE",
            "WAITING FOR",
        ];
        page.table(header, changed.iter().map(|node| row(node, now)));
    }
    for finding in findings(&changed) {
        page.line(PLAIN, format!("{}: {}", finding.topic, finding.text));
    }
    for node in before.into_iter().flatten().filter(|node| known.contains_key(&node.name)) {
        page.line(PLAIN, format!("node {} has left the rollout", node.name));
    }
}

fn row(node: &Node, now: Timestamp) -> [String; 9] {
    let drift =
        node.drift.as_ref().map(|it| if it.count > 0 { it.count.to_string() } else { "?".into() });
    [
        Some(node.name.clone()),
        Some(node.pool.clone()),
        node.booted.as_deref().map(short),
        node.applied.as_deref().map(short),
        drift,
        node.secret_problems.first().map(|problem| problem.reason.clone()),
        Some(format!("{:?}", node.step)),
        node.since.map(|since| ago(Some(since), now)),
        node.waiting_for.as_ref().map(|cause| cause.message.clone()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

/// The start of an image's digest, as `prune` shows it too.
fn short(image: &str) -> String {
    digest_of(image).strip_prefix("sha256:").map_or(image.into(), |hex| format!("{hex:.12}"))
}
