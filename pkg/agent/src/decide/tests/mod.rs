//! A model of a host and its agent, which takes the steps that [`decide`] chooses.

mod histories;
mod table;

use machinist_api::node::{Plan, Target};
use machinist_api::period::Period;

use super::*;
use crate::bootc::Deployment;
use crate::record::Outcome;

const DEADLINE: Duration = Duration::from_mins(20);

fn reference(name: char) -> String {
    format!("example.com/os@sha256:{name}")
}

/// Each image is an index, so the host knows it by another digest.
fn deployment(name: char) -> Deployment {
    let digest = format!("sha256:{name}1");
    let image = HostImage { reference: reference(name), digest, version: None };
    Deployment { image, is_from_registry: true, ..Deployment::default() }
}

fn locked(name: char) -> Deployment {
    Deployment { is_locked: true, ..deployment(name) }
}

#[derive(Clone, Debug)]
struct World {
    spec: MachineOSNodeSpec,
    status: Option<MachineOSNodeStatus>,
    record: Record,
    host: HostState,
    corrections: Corrections,
    is_registry_down: bool,
    is_change_live: bool,
    is_reboot_accepted: bool,
}

impl World {
    /// The host has booted the image `a`.
    fn new() -> Self {
        let host = HostState {
            boot_id: "boot".into(),
            uptime: 100,
            deployments: Ok(Deployments { booted: deployment('a'), ..Deployments::default() }),
            can_lock: true,
            applied: None,
            timer: Timer::Off,
            has_failed_finalization: false,
            would_misorder_return: false,
        };
        Self {
            spec: MachineOSNodeSpec::default(),
            status: None,
            record: Record::default(),
            host,
            corrections: Corrections::default(),
            is_registry_down: false,
            is_change_live: false,
            is_reboot_accepted: false,
        }
    }

    fn bootc(&mut self) -> &mut Deployments {
        self.host.deployments.as_mut().unwrap()
    }

    fn ask(&mut self, id: &str, action: Action, target: char) -> &mut Request {
        self.spec.target = Some(Target { reference: reference(target), ..Target::default() });
        let (id, roll_back_after) = (id.into(), Some(Period(DEADLINE)));
        let request = Request { id, action, live: Vec::new(), roll_back_after, is_rollback: false };
        self.spec.request.insert(request)
    }

    fn decide(&self) -> Step {
        let Self { spec, status, record, host, corrections, .. } = self;
        decide(&Facts { spec, status: status.as_ref(), record, host, corrections })
    }

    /// Takes steps until the agent rests, and gives those that change the host.
    fn settle(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..40 {
            let step = self.decide();
            self.take(&step);
            match step {
                Step::Rest => return steps,
                Step::Begin(_) | Step::Finish(_) | Step::Correct(Correction::Release) => {}
                step => steps.push(step),
            }
        }
        panic!("the agent does not come to rest: {steps:?}");
    }

    fn take(&mut self, step: &Step) {
        self.begin(step);
        let outcome = self.perform(step);
        self.end(step, outcome);
    }

    fn begin(&mut self, step: &Step) {
        if *step == Step::Rest || step.belongs_to_attempt() {
            self.status = Some(MachineOSNodeStatus {
                boot_id: self.host.boot_id.clone(),
                rollback: self.bootc().rollback.clone().map(|it| it.image),
                attempt: self.record.attempt.as_ref().map(Attempt::to_status),
                ..MachineOSNodeStatus::default()
            });
        }
        if matches!(step, Step::Begin(_)) {
            self.corrections = Corrections::default();
        }
        self.record.begin(step);
        self.record.note_reboot(step, self.host.uptime);
    }

    fn end(&mut self, step: &Step, outcome: Outcome) {
        match (step, outcome) {
            (Step::Correct(it), Outcome::Failed(failure)) => {
                self.corrections.note(it, Some(failure))
            }
            (Step::Correct(it), _) => self.corrections.note(it, None),
            (_, outcome) => self.record.end(step, outcome),
        }
    }

    fn perform(&mut self, step: &Step) -> Outcome {
        let target = self.spec.target.clone().unwrap_or_default();
        match step {
            Step::Plan => {
                return Outcome::Planned(Plan { is_live: self.is_change_live, ..Plan::default() });
            }
            Step::Stage { is_locked } => return self.switch(&target.reference, *is_locked),
            Step::Correct(Correction::Stage { reference, is_locked }) => {
                return self.switch(reference, *is_locked);
            }
            Step::Unlock | Step::Correct(Correction::Unlock) => {
                self.bootc().staged.as_mut().unwrap().is_locked = false;
            }
            Step::QueueRollback | Step::Correct(Correction::SwapBootOrder) => self.swap(),
            Step::ArmTimer(_) => {
                let id = self.spec.request.as_ref().unwrap().id.clone();
                self.host.timer = Timer::Armed(Arming { id, digest: target.digest().into() });
            }
            Step::DisarmTimer | Step::ClearTimer => self.host.timer = Timer::Off,
            Step::Apply => {
                let image = deployment(target.reference.chars().last().unwrap()).image;
                self.host.applied = Some(image).filter(|it| *it != self.bootc().booted.image);
            }
            Step::Reboot => {
                self.is_reboot_accepted = true;
                return Outcome::RebootAccepted { uptime: self.host.uptime };
            }
            Step::Rest | Step::Begin(_) | Step::Finish(_) | Step::Correct(Correction::Release) => {}
        }
        Outcome::Done
    }

    fn switch(&mut self, reference: &str, is_locked: bool) -> Outcome {
        assert!(self.host.can_lock || !is_locked);
        let bootc = self.bootc();
        if bootc.staged.as_ref().unwrap_or(&bootc.booted).image.reference == reference {
            return Outcome::Done;
        }
        if self.is_registry_down {
            return Outcome::Failed(Failure::new("StagingFailed", "connection refused"));
        }
        let staged = deployment(reference.chars().last().unwrap());
        self.bootc().staged = Some(Deployment { is_locked, ..staged });
        Outcome::Done
    }

    fn swap(&mut self) {
        let bootc = self.bootc();
        assert!(bootc.rollback.is_some());
        (bootc.staged, bootc.is_rollback_queued) = (None, !bootc.is_rollback_queued);
    }

    fn reboot(&mut self) {
        let bootc = self.bootc();
        if bootc.unlocked().is_some() || bootc.is_rollback_queued {
            let next = bootc.next_boot().clone();
            bootc.rollback = Some(std::mem::replace(&mut bootc.booted, next));
        }
        (bootc.staged, bootc.is_rollback_queued) = (None, false);
        self.host.boot_id.push('+');
        (self.host.applied, self.is_reboot_accepted) = (None, false);
        self.corrections = Corrections::default();
    }

    /// Lets the timer's deadline pass, up to the reboot that follows.
    fn queue_timers_rollback(&mut self) -> bool {
        let Timer::Armed(arming) = self.host.timer.clone() else { return false };
        let is_due = self.bootc().booted.image.reference.ends_with(&arming.digest);
        if is_due {
            (self.host.timer, self.is_reboot_accepted) = (Timer::Fired(arming), true);
            self.swap();
        }
        is_due
    }

    fn fire_timer(&mut self) {
        if self.queue_timers_rollback() {
            self.reboot();
        }
    }

    /// `Running`, `Succeeded`, or the reason of the failure with a `!` if the image is at fault.
    fn answer(&self) -> String {
        let attempt = self.record.attempt.as_ref().unwrap();
        match &attempt.failure {
            Some(it) => {
                format!("{}{}", it.cause.reason, if it.is_image_at_fault { "!" } else { "" })
            }
            None => format!("{:?}", attempt.state),
        }
    }
}
