//! What a pool's status says about its nodes.

use k8s_openapi::jiff::Timestamp;
use machinist_api::conditions::{self, State, Update, Verdict};
use machinist_api::keys;
use machinist_api::machineconfiguration::{
    Configuration, DEGRADED, MachineConfigPool, MachineConfigPoolStatus, NODE_DEGRADED,
    NODES_LEFT_ALONE, RENDER_DEGRADED, UPDATED, UPDATING,
};

use crate::fleet::{Entry, Fleet, Tag};
use crate::pool::{Progress, Rollout};
use crate::secrets::node_problem;
use crate::words::{DRAIN_BLOCKED, OUTSIDE_WINDOW, PAUSED, WAITING_FOR_AGENT, clipped};

pub(crate) const NODES_UPDATED: &str = "NodesUpdated";
pub(crate) const WAITING_FOR_IMAGE: &str = "WaitingForImage";
const NAMED_NODES: usize = 5;

/// A pool with a rollout, and its nodes.
#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) rollout: &'a Rollout,
    pub(crate) progress: Progress,
}

impl Report<'_> {
    fn count(self, tag: Tag) -> usize {
        self.fleet.count(&self.rollout.name, tag)
    }

    /// The first few nodes that have a tag, each with its cause.
    fn name(self, tag: Tag) -> String {
        let describe = |name: &str| match self.fleet.entry(name).and_then(trouble) {
            Some(message) => format!("Node {name}: {message}"),
            None => format!("Node {name}"),
        };
        let first = self.fleet.tagged(&self.rollout.name, tag).take(NAMED_NODES);
        let mut lines = Vec::from_iter(first.map(|rank| describe(&rank.name)));
        if let more @ 1.. = self.count(tag) - lines.len() {
            lines.push(format!("and {more} more"));
        }
        lines.join("; ")
    }

    /// `pending` is the verdict while the pool's target is not the image of all that is declared.
    pub(crate) fn verdict(self, pending: Option<Verdict>) -> Verdict {
        let Rollout { name, spec, record, opening, .. } = self.rollout;
        let (all, updated) = (self.count(Tag::Selected), self.count(Tag::Updated));
        let limit = match (spec.max_unavailable(all), opening) {
            (Err(error), _) => return Verdict::stalled("InvalidMaxUnavailable", error),
            (_, Err(error)) => {
                return Verdict::stalled(
                    "InvalidWindow",
                    format!("MachineOSPolicy {name}: {error}"),
                );
            }
            (Ok(limit), _) => limit,
        };
        let target = match (pending, &record.target) {
            (Some(pending), _) => return pending,
            (None, None) => {
                return Verdict::reconciling(WAITING_FOR_IMAGE, "There is no image yet");
            }
            (None, Some(target)) => target,
        };
        let (image, retry) = (&target.reference, keys::RETRY);
        let way_out =
            format!("Change the image, or give the pool's annotation {retry} a new value");
        let tally = format!("{updated} of {all} nodes run {image}");
        let (left_alone, blocked) = (self.count(Tag::LeftAlone), self.count(Tag::DrainBlocked));
        let is_busy = self.count(Tag::Updating) > 0;
        let wants_drain = self.fleet.wants_window(name);
        if let Some(bad) = record.find_bad(target) {
            let (node, cause) = (&bad.node, &bad.cause.message);
            Verdict::stalled(
                "BadImage",
                format!("{image} failed on Node {node}: {cause}. {way_out}"),
            )
        } else if self.progress.is_halted {
            Verdict::stalled("NodeFailed", format!("{}. {way_out}", self.name(Tag::Halts)))
        } else if all == 0 {
            Verdict::ready(NODES_UPDATED, "spec.nodeSelector selects no node")
        } else if updated == all {
            Verdict::ready(NODES_UPDATED, tally)
        } else if updated + left_alone == all {
            Verdict::stalled(NODES_LEFT_ALONE, format!("{tally}. {}", self.name(Tag::LeftAlone)))
        } else if spec.paused && !is_busy {
            Verdict::reconciling(PAUSED, format!("{tally}. The pool is paused"))
        } else if blocked > 0 && updated + left_alone + blocked == all && !is_busy {
            Verdict::stalled(DRAIN_BLOCKED, format!("{tally}. {}", self.name(Tag::DrainBlocked)))
        } else if let Some(closure) = self.rollout.closure().filter(|_| wants_drain && !is_busy) {
            Verdict::reconciling(OUTSIDE_WINDOW, format!("{tally}. {}", closure.message))
        } else if updated + left_alone + self.count(Tag::Unreported) == all {
            Verdict::reconciling(
                WAITING_FOR_AGENT,
                format!("{tally}. {}", self.name(Tag::Unreported)),
            )
        } else {
            let detail = if blocked > 0 {
                format!(". {}", self.name(Tag::DrainBlocked))
            } else if is_busy {
                format!(". {}", self.name(Tag::Updating))
            } else if self.count(Tag::Unavailable) >= limit {
                format!(
                    ". Unavailable nodes use up maxUnavailable: {}",
                    self.name(Tag::Unavailable)
                )
            } else if self.count(Tag::Degraded) > 0 {
                format!(". {}", self.name(Tag::Degraded))
            } else {
                String::new()
            };
            Verdict::reconciling(UPDATING, tally + &detail)
        }
    }

    /// Trouble with Secrets, unless `verdict` on the images is more pressing.
    fn secrets_verdict(self, verdict: &Verdict) -> Option<Verdict> {
        let first_with = |tag| self.fleet.tagged(&self.rollout.name, tag).next();
        let first = first_with(Tag::LacksSecret).or_else(|| first_with(Tag::AwaitsSecret));
        let of_node = first.filter(|_| verdict.state == State::Ready).and_then(|rank| {
            Some((&*rank.name, node_problem(self.fleet.entry(&rank.name)?.object.as_ref()?)?))
        });
        let of_node = of_node.as_ref().map(|(node, problem)| (*node, problem));
        self.rollout.secrets.verdict(of_node).filter(|_| verdict.state != State::Stalled)
    }

    pub(crate) fn status(
        self,
        pool: &MachineConfigPool,
        verdict: &Verdict,
        now: Timestamp,
    ) -> MachineConfigPoolStatus {
        let mut status = pool.status.clone().unwrap_or_default();
        let number = |tag| i32::try_from(self.count(tag)).unwrap_or(i32::MAX);
        status.machine_count = number(Tag::Selected);
        status.updated_machine_count = number(Tag::Updated);
        status.ready_machine_count = number(Tag::Ready);
        status.unavailable_machine_count = number(Tag::Unavailable);
        status.degraded_machine_count = number(Tag::Degraded);

        let list = &mut status.conditions;
        // Until the pool is rendered, the render controller has the last word.
        if pool.is_ready() {
            conditions::set_verdict(
                list,
                self.secrets_verdict(verdict).as_ref().unwrap_or(verdict),
                None,
                now,
            );
        }
        let mut set = |type_, is_true, reason, message: &str| {
            let message = if is_true { message } else { "" };
            conditions::set(
                list,
                Update { type_, is_true, reason, message, ..Update::default() },
                now,
            );
        };
        let is_updated = pool.is_ready() && verdict.state == State::Ready;
        set(UPDATED, is_updated, if is_updated { NODES_UPDATED } else { "" }, &verdict.message);
        match self.count(Tag::Returning) {
            0 if verdict.reason == UPDATING || self.count(Tag::Updating) > 0 => {
                set(UPDATING, true, UPDATING, "Nodes are on their way to the pool's image");
            }
            0 => set(UPDATING, false, "", ""),
            _ => set(UPDATING, true, "RollingBack", "Nodes are returning from a bad image"),
        }
        let nodes = (self.count(Tag::Degraded) > 0).then(|| self.name(Tag::Degraded));
        let reason = if nodes.is_some() { "NodeFailed" } else { "" };
        set(NODE_DEGRADED, nodes.is_some(), reason, nodes.as_deref().unwrap_or_default());
        let other = [RENDER_DEGRADED, "ImageBuildDegraded"].into_iter().find_map(|type_| {
            Some((type_, &pool.condition(type_).filter(|it| it.is_true())?.message))
        });
        let bad = (verdict.reason == "BadImage").then_some((verdict.reason, &verdict.message));
        match other.or(bad).or(nodes.as_ref().map(|message| (NODE_DEGRADED, message))) {
            Some((reason, message)) => set(DEGRADED, true, reason, message),
            None => set(DEGRADED, false, "", ""),
        }
        match self.count(Tag::LeftAlone) {
            0 => drop(conditions::remove(list, NODES_LEFT_ALONE)),
            _ => set(NODES_LEFT_ALONE, true, NODES_LEFT_ALONE, &self.name(Tag::LeftAlone)),
        }

        if is_updated {
            let render = self.rollout.record.target.as_ref().and_then(|it| it.render.clone());
            status.configuration = match render.unwrap_or_default() {
                name if name == pool.spec.configuration.name => pool.spec.configuration.clone(),
                name => Configuration { name, source: Vec::new() },
            };
        }
        status
    }
}

/// What there is to say about a node that is named in the pool's status.
fn trouble(entry: &Entry) -> Option<&str> {
    if entry.other_claim.is_some() {
        return entry.other_claim.as_deref();
    }
    let object = entry.object.as_ref()?;
    let unsupported = object.status.as_ref().and_then(|status| status.unsupported.as_ref());
    let spec = &object.spec;
    let failure = spec.failure.as_ref().map(|failure| &failure.cause);
    let backoff = spec.backoff.as_ref().map(|backoff| &backoff.cause);
    let cause = unsupported.or(failure).or(backoff).or(spec.waiting_for.as_ref())?;
    Some(clipped(&cause.message))
}
