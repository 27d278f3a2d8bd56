//! One simulated host, and how its agent answers.

use std::collections::BTreeMap;

use machinist_api::node::{
    Action, Attempt, AttemptState, Cause, Health, HostImage, MachineOSNode, MachineOSNodeStatus,
    Plan, Request, SecretsStatus,
};

/// The base point of X25519. Nothing that is sealed to it is ever opened.
const PUBLIC_KEY: &str = "CQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

/// What an image does to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// `broken.service` fails while the image is in effect.
    FailsUnit,
    /// The host's timer returns it to the image that it ran before.
    FallsBack,
    /// The agent runs, but the Node is not Ready.
    StaysNotReady,
}

/// A host with an agent, as plain data. A test sets the first fields, and reads the others.
#[derive(Clone, Debug, Default)]
pub struct SimulatedHost {
    /// The agent does not run: it neither acts nor reports.
    pub is_silent: bool,
    /// The host has no bootc.
    pub is_unsupported: bool,
    /// Every change can be applied without a reboot.
    pub is_live: bool,
    /// A pull does not end until this is cleared.
    pub holds_pull: bool,
    /// A reboot or a live change does not end until this is cleared.
    pub holds_reboot: bool,
    /// This many more pulls fail.
    pub failing_pulls: u32,
    /// By the image's reference.
    pub flaws: BTreeMap<String, Flaw>,
    /// The boot ID to report, whatever happens. The Node is then left alone, as a real one must be.
    pub fixed_boot_id: Option<String>,

    /// The image that it has booted.
    pub booted: String,
    /// The image that was applied live since.
    pub applied: Option<String>,
    /// The target of each reboot so far.
    pub reboots: Vec<String>,
    /// How many pulls have ended.
    pub pulls: u32,
    /// Whether it has been told to leave the rollout.
    pub is_released: bool,
    /// The answer to the latest request.
    pub attempt: Option<Attempt>,
}

impl SimulatedHost {
    /// The image that is in effect.
    pub fn image(&self) -> &str {
        self.applied.as_ref().unwrap_or(&self.booted)
    }

    /// What the agent and the kubelet report as the ID of this boot.
    pub fn boot_id(&self) -> String {
        self.fixed_boot_id.clone().unwrap_or_else(|| format!("boot-{}", self.reboots.len()))
    }

    /// Whether its kubelet would report it Ready.
    pub fn is_ready(&self) -> bool {
        self.flaws.get(self.image()) != Some(&Flaw::StaysNotReady)
    }

    /// Acts on the object's request, and gives the status that the agent would report.
    pub fn answer(&mut self, object: &MachineOSNode) -> Option<MachineOSNodeStatus> {
        if self.is_silent {
            return None;
        }
        let mut status = MachineOSNodeStatus::default();
        if self.is_unsupported {
            status.unsupported = Some(cause("BootcMissing", "the host has no bootc"));
            status.boot_id = self.boot_id();
            if object.request().is_none() {
                return Some(status);
            }
        }
        if let Some(request) = object.request() {
            let is_done = |it: &Attempt| it.id == request.id && it.state != AttemptState::Running;
            if !self.attempt.as_ref().is_some_and(is_done) {
                let target = object.spec.target.as_ref().map_or("", |target| &target.reference);
                self.attempt = Some(self.act(request, target));
            }
            let has_failed_unit = self.flaws.get(self.image()) == Some(&Flaw::FailsUnit);
            status.health = (request.action == Action::Verify).then(|| Health {
                is_started: true,
                newly_failed_units: Vec::from_iter(
                    has_failed_unit.then(|| "broken.service".into()),
                ),
                ..Health::default()
            });
        }
        status.boot_id = self.boot_id();
        status.image = self.image().rsplit(':').next().unwrap().chars().take(12).collect();
        status.booted = Some(host_image(&self.booted));
        status.applied = self.applied.as_deref().map(host_image);
        let revision = object.spec.secrets.as_ref().map(|sealed| sealed.revision.clone());
        status.secrets =
            Some(SecretsStatus { public_key: PUBLIC_KEY.into(), revision, problems: Vec::new() });
        status.attempt.clone_from(&self.attempt);
        Some(status)
    }

    fn act(&mut self, request: &Request, target: &str) -> Attempt {
        let mut attempt = Attempt {
            id: request.id.clone(),
            action: request.action,
            state: AttemptState::Succeeded,
            failure: None,
            is_image_at_fault: false,
            plan: None,
        };
        match request.action {
            Action::Prepare if self.holds_pull => attempt.state = AttemptState::Running,
            Action::Prepare if self.failing_pulls > 0 => {
                (self.failing_pulls, self.pulls) = (self.failing_pulls - 1, self.pulls + 1);
                attempt.failure = Some(cause("StagingFailed", "the registry does not answer"));
            }
            Action::Prepare => {
                self.pulls += 1;
                attempt.plan = Some(Plan { is_live: self.is_live, ..Plan::default() });
            }
            Action::Reboot | Action::ApplyLive if self.holds_reboot => {
                attempt.state = AttemptState::Running;
            }
            Action::Reboot => {
                self.reboots.push(target.to_owned());
                if self.flaws.get(target) == Some(&Flaw::FallsBack) {
                    attempt.failure = Some(cause("RolledBack", "the timer rolled the host back"));
                    attempt.is_image_at_fault = true;
                } else {
                    (self.booted, self.applied) = (target.to_owned(), None);
                }
            }
            Action::ApplyLive => self.applied = (target != self.booted).then(|| target.to_owned()),
            Action::Release => self.is_released = true,
            Action::Verify | Action::Cancel => {}
        }
        if attempt.failure.is_some() {
            attempt.state = AttemptState::Failed;
        }
        attempt
    }
}

fn cause(reason: &str, message: &str) -> Cause {
    Cause { reason: reason.into(), message: message.into() }
}

fn host_image(reference: &str) -> HostImage {
    let digest = reference.rsplit('@').next().unwrap().to_owned();
    HostImage { reference: reference.to_owned(), digest, version: None }
}
