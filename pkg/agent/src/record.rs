//! What the agent must remember across its own restarts and the host's.

use machinist_api::node::{self, Action, AttemptState, MachineOSNodeSpec, Plan, Request, Target};
use serde::{Deserialize, Serialize};

use crate::decide::{Correction, Step};
use crate::failure::Failure;
use crate::health::Baseline;
use crate::host::Host;

const PATH: &str = "/var/lib/machinist/agent/record.json";
const MAX_SPENT_IDS: usize = 200;

/// The agent's state. It is stored before each step that changes the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub(crate) attempt: Option<Attempt>,
    /// The latest Reboot and ApplyLive requests. A restored backup may bring one of them back, when
    /// the node is no longer drained.
    #[serde(rename = "spentIDs")]
    pub(crate) spent_ids: Vec<String>,
    /// Whether the agent may have changed what the next boot starts, and so must put it right.
    pub(crate) owns_next_boot: bool,
    pub(crate) baseline: Option<Baseline>,
}

/// The one attempt at a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    pub(crate) id: String,
    pub(crate) action: Action,
    pub(crate) target: Target,
    /// The boot in which it began.
    #[serde(rename = "bootID")]
    pub(crate) boot_id: String,
    pub(crate) state: AttemptState,
    pub(crate) failure: Option<Failure>,
    pub(crate) plan: Option<Plan>,
    /// Whether the target was the booted image from the start, as it is under a live change.
    pub(crate) was_booted: bool,
    /// Whether the target was the rollback deployment from the start. If not, finding it there
    /// shows that the host has fallen back from it.
    pub(crate) was_rollback: bool,
    /// How many steps it has begun.
    pub(crate) steps: u32,
    pub(crate) staging_failure: Option<Failure>,
    pub(crate) has_begun_applying: bool,
    /// The host's uptime, in seconds, when the agent was about to ask for the reboot.
    pub(crate) reboot_asked_at: Option<u64>,
    /// The same when systemd had accepted it.
    pub(crate) reboot_accepted_at: Option<u64>,
}

/// What came of a step.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Done,
    Planned(Plan),
    RebootAccepted { uptime: u64 },
    Failed(Failure),
}

impl Attempt {
    pub(crate) fn new(request: &Request, target: Target, boot_id: &str) -> Self {
        Self {
            id: request.id.clone(),
            action: request.action,
            target,
            boot_id: boot_id.into(),
            state: AttemptState::Running,
            failure: None,
            plan: None,
            was_booted: false,
            was_rollback: false,
            steps: 0,
            staging_failure: None,
            has_begun_applying: false,
            reboot_asked_at: None,
            reboot_accepted_at: None,
        }
    }

    /// The request that this answers, unless that has been withdrawn.
    pub(crate) fn request<'a>(&self, spec: &'a MachineOSNodeSpec) -> Option<&'a Request> {
        let digest = spec.target.as_ref().map_or("", Target::digest);
        let is_same = |it: &&Request| (&it.id, it.action) == (&self.id, self.action);
        spec.request
            .as_ref()
            .filter(is_same)
            .filter(|_| digest == self.target.digest() || self.is_cancellation())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.state == AttemptState::Running
    }

    /// Whether it changes what the host runs.
    pub(crate) fn is_disruptive(&self) -> bool {
        matches!(self.action, Action::Reboot | Action::ApplyLive)
    }

    /// Whether it only waits for earlier requests to be undone, and so needs no target.
    pub(crate) fn is_cancellation(&self) -> bool {
        matches!(self.action, Action::Cancel | Action::Release)
    }

    /// Whether the host's health is judged once it has succeeded.
    pub(crate) fn has_gate(&self) -> bool {
        self.is_disruptive() || self.action == Action::Verify
    }

    pub(crate) fn finish(&mut self, failure: Option<Failure>) {
        self.state = if failure.is_some() { AttemptState::Failed } else { AttemptState::Succeeded };
        self.failure = failure;
    }

    pub(crate) fn to_status(&self) -> node::Attempt {
        node::Attempt {
            id: self.id.clone(),
            action: self.action,
            state: self.state,
            failure: self.failure.as_ref().map(|it| it.cause.clone()),
            is_image_at_fault: self.failure.as_ref().is_some_and(|it| it.is_image_at_fault),
            plan: self.plan.clone(),
        }
    }
}

impl Record {
    /// Reads a stored record.
    pub fn parse(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    /// A damaged record counts as lost. The status then stands in for it.
    pub(crate) fn load(host: &Host) -> Self {
        let record =
            host.read(PATH).and_then(|it| Ok(it.as_deref().map(Self::parse).transpose()?));
        let warn = |error: &anyhow::Error| {
            tracing::warn!(error = format!("{error:#}"), path = PATH, "ignoring the record");
        };
        record.inspect_err(warn).ok().flatten().unwrap_or_default()
    }

    pub(crate) fn save(&self, host: &Host) -> anyhow::Result<()> {
        host.write(PATH, &serde_json::to_vec(self)?, 0o600)
    }

    pub(crate) fn running(&self) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.is_running())
    }

    /// Notes a step that is about to be taken.
    pub(crate) fn begin(&mut self, step: &Step) {
        self.owns_next_boot |= step.changes_next_boot();
        match (step, &mut self.attempt) {
            (Step::Begin(attempt), _) => {
                if attempt.is_disruptive() && !self.spent_ids.contains(&attempt.id) {
                    self.spent_ids.truncate(MAX_SPENT_IDS - 1);
                    self.spent_ids.insert(0, attempt.id.clone());
                }
                self.attempt = Some(Attempt::clone(attempt));
            }
            (Step::Finish(failure), Some(attempt)) => attempt.finish(failure.clone()),
            (Step::Correct(Correction::Release), _) => self.owns_next_boot = false,
            (step, Some(attempt)) if step.belongs_to_attempt() => {
                attempt.steps = attempt.steps.saturating_add(1);
                attempt.has_begun_applying |= *step == Step::Apply;
            }
            _ => {}
        }
    }

    /// Notes the time of a step that is about to be taken, if it is the reboot.
    pub(crate) fn note_reboot(&mut self, step: &Step, uptime: u64) {
        if let (Step::Reboot, Some(attempt)) = (step, &mut self.attempt) {
            attempt.reboot_asked_at = Some(uptime);
        }
    }

    /// Notes how a step has ended.
    pub(crate) fn end(&mut self, step: &Step, outcome: Outcome) {
        let Some(attempt) = self.attempt.as_mut().filter(|_| step.belongs_to_attempt()) else {
            return;
        };
        match (step, outcome) {
            (_, Outcome::Done) => {}
            (_, Outcome::Planned(plan)) => attempt.plan = Some(plan),
            (_, Outcome::RebootAccepted { uptime }) => attempt.reboot_accepted_at = Some(uptime),
            (Step::Stage { .. }, Outcome::Failed(it)) => attempt.staging_failure = Some(it),
            (_, Outcome::Failed(failure)) => attempt.finish(Some(failure)),
        }
    }
}
