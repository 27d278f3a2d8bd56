//! The agent's loop: observe, decide, store, act, report.

mod execute;
mod observe;
mod report;

use std::convert::Infallible;
use std::time::Duration;

use machinist_api::node::{AttemptState, Health, MachineOSNodeSpec};
use tokio::time::{Instant, sleep};

use self::execute::{Executor, unwritable};
use self::observe::Observer;
use crate::decide::{Corrections, Facts, HostState, Step, decide};
use crate::failure::Failure;
use crate::health::{Baseline, Gate, Reading};
use crate::host::Host;
use crate::link::{Link, Seen};
use crate::record::{Attempt, Outcome, Record};
use crate::secrets::Secrets;
use crate::timer::Timer;

/// How often a resting agent looks at the times of the host's folders.
const TICK: Duration = Duration::from_secs(1);
const HEALTH_PERIOD: Duration = Duration::from_secs(2);
const ERROR_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_CORRECTION_PAUSE: Duration = Duration::from_mins(5);

struct Updater<'a> {
    host: &'a Host,
    link: &'a Link,
    executor: Executor<'a>,
    observer: Observer<'a>,
    record: Record,
    /// The record as the host has it.
    stored: Record,
    corrections: Corrections,
    /// How long to rest before corrections that have failed are tried again, and until when.
    correction_pause: (Duration, Option<Instant>),
    gate: Gate,
}

pub(crate) async fn run(
    host: &Host,
    link: &Link,
    secrets: &Secrets,
    pull_timeout: Duration,
) -> Infallible {
    let record = Record::load(host);
    let mut updater = Updater {
        host,
        link,
        executor: Executor { host, link, secrets, pull_timeout },
        observer: Observer::new(host),
        stored: record.clone(),
        record,
        corrections: Corrections::default(),
        correction_pause: (TICK, None),
        gate: Gate::default(),
    };
    updater.executor.wait_for_bootc(updater.record.running()).await;
    loop {
        if let Err(error) = updater.pass().await {
            tracing::warn!(error = format!("{error:#}"), "cannot go on yet");
            sleep(ERROR_PAUSE).await;
        }
    }
}

impl Updater<'_> {
    async fn pass(&mut self) -> anyhow::Result<()> {
        let state = self.observer.observe(&self.record).await?;
        let mut node = self.link.node();
        let seen = node.borrow_and_update().clone();
        if seen == Seen::Unknown {
            // Only the server can say whether a request stands.
            return Ok(node.changed().await?);
        }
        let (record, corrections) = (self.record.clone(), self.corrections.clone());
        let facts = Facts {
            spec: &seen.spec(),
            status: seen.node().and_then(|it| it.status.as_ref()),
            record: &record,
            host: &state,
            corrections: &corrections,
        };
        match decide(&facts) {
            Step::Rest => {
                self.settle_keys(&facts);
                let is_watching_health = self.report(&facts).await;
                self.store_if_possible(&state);
                let period =
                    if is_watching_health { HEALTH_PERIOD } else { Duration::from_mins(1) };
                tokio::select! {
                    _ = node.changed() => {}
                    () = sleep(period) => {}
                    () = self.host_changes() => {}
                }
            }
            Step::Begin(attempt) => self.begin(attempt, &facts).await,
            step @ Step::Finish(_) => self.record.begin(&step),
            step => self.take(&step, &facts).await?,
        }
        log_end(record.attempt.as_ref(), self.record.attempt.as_ref());
        self.store_if_possible(&state);
        Ok(())
    }

    /// Keys that have outlasted their live change go once the pool wants the booted image, and no
    /// timer can return to theirs.
    fn settle_keys(&self, facts: &Facts) {
        let booted = facts.host.deployments.as_ref().map(|it| &it.booted.image);
        if facts.spec.target.as_ref().is_some_and(|target| booted.is_ok_and(|it| target.is(it)))
            && !matches!(facts.host.timer, Timer::Armed(_))
            && let Err(error) = crate::live::drop_carried_keys(self.host)
        {
            tracing::warn!(error = format!("{error:#}"), "cannot restore the image's SSH keys");
        }
    }

    async fn begin(&mut self, mut attempt: Box<Attempt>, facts: &Facts<'_>) {
        let (id, action, target) = (&attempt.id, attempt.action, &attempt.target.reference);
        tracing::info!(id, ?action, target, "beginning an attempt");
        if let Some((mut baseline, needs_reading)) = Baseline::for_attempt(facts, &attempt) {
            let reading = if needs_reading { Some(Reading::of(self.host).await) } else { None };
            match reading.transpose() {
                Ok(reading) => {
                    baseline.add(reading.unwrap_or_default());
                    self.record.baseline = Some(baseline);
                }
                Err(error) => {
                    attempt.finish(Some(Failure::new("SystemdFailed", format!("{error:#}"))));
                }
            }
        }
        if attempt.is_disruptive()
            || self.record.attempt.as_ref().is_none_or(|it| it.target != attempt.target)
        {
            self.gate = Gate::default();
        }
        self.corrections = Corrections::default();
        self.observer.needs_recovery = true;
        self.record.begin(&Step::Begin(attempt));
    }

    async fn take(&mut self, step: &Step, facts: &Facts<'_>) -> anyhow::Result<()> {
        if step.belongs_to_attempt() || step.changes_next_boot() {
            self.report(facts).await;
        }
        if let Some(attempt) = facts.record.running().filter(|_| step.needs_approval())
            && (!self.executor.is_approved(attempt).await || self.observer.is_stale())
        {
            return Ok(());
        }
        // The timer may have queued its rollback since the host was observed.
        if *step == Step::ClearTimer && self.observer.is_stale() {
            return Ok(());
        }
        self.record.begin(step);
        self.record.note_reboot(step, self.host.uptime()?);
        let outcome = match self.store() {
            // Making the host safe again must not depend on a full disk.
            Err(error) if step.belongs_to_attempt() => Err(unwritable(error)),
            _ => self.executor.execute(step, facts).await,
        };
        if step.changes_next_boot() || matches!(step, Step::Stage { .. }) {
            self.observer.forget();
        }
        self.observer.needs_recovery |= *step == Step::Apply;
        match (step, outcome) {
            (Step::Correct(correction), outcome) => {
                if let Err(failure) = &outcome {
                    tracing::warn!(error = failure.cause.message, "cannot correct the next boot");
                }
                self.corrections.note(correction, outcome.err());
            }
            (Step::DisarmTimer | Step::ClearTimer, Err(it)) => anyhow::bail!(it.cause.message),
            (_, outcome) => self.record.end(step, outcome.unwrap_or_else(Outcome::Failed)),
        }
        Ok(())
    }

    /// Returns when the host may have changed, or when it is time to try a correction again.
    async fn host_changes(&mut self) {
        let (pause, retry_at) = &mut self.correction_pause;
        if !self.record.owns_next_boot {
            (*pause, *retry_at) = (TICK, None);
            self.corrections = Corrections::default();
        } else if !self.corrections.is_empty() {
            retry_at.get_or_insert(Instant::now() + *pause);
        }
        while !self.observer.is_stale() {
            if retry_at.take_if(|at| *at <= Instant::now()).is_some() {
                *pause = (*pause * 2).min(LONGEST_CORRECTION_PAUSE);
                return self.corrections.start_again();
            }
            sleep(TICK).await;
        }
    }

    /// Gives whether the status has the host's health.
    async fn report(&mut self, facts: &Facts<'_>) -> bool {
        if self.observer.is_unsure() {
            return false;
        }
        let health = self.health(facts.spec, facts.host).await;
        let has_health = health.is_some();
        self.link.report(|status| {
            report::describe(status, facts, self.host);
            status.warnings.extend(self.observer.recovery_failure.clone());
            status.warnings.extend(crate::live::warning(self.host));
            status.health = health;
        });
        has_health
    }

    async fn health(&mut self, spec: &MachineOSNodeSpec, state: &HostState) -> Option<Health> {
        let (attempt, in_effect) = (self.record.attempt.as_ref()?, state.in_effect()?);
        attempt.request(spec)?;
        let is_updated = attempt.has_gate()
            && attempt.state == AttemptState::Succeeded
            && attempt.target.is(in_effect);
        let baseline = self.record.baseline.as_mut().filter(|_| is_updated)?;
        let health = match Reading::of(self.host).await {
            Ok(reading) => self.gate.judge(baseline, &reading),
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot read the host's health");
                self.gate.unread()
            }
        };
        baseline.is_passed = health == Health { is_started: true, ..Health::default() };
        Some(health)
    }

    fn store(&mut self) -> anyhow::Result<()> {
        if self.record != self.stored {
            self.record.save(self.host)?;
            self.stored = self.record.clone();
        }
        Ok(())
    }

    /// Nothing is written to a host that does not use bootc.
    fn store_if_possible(&mut self, state: &HostState) {
        if state.deployments.is_ok()
            && let Err(error) = self.store()
        {
            tracing::warn!(error = format!("{error:#}"), "cannot store the record");
        }
    }
}

fn log_end(before: Option<&Attempt>, after: Option<&Attempt>) {
    let Some(attempt) = after.filter(|it| !it.is_running() && before != after) else { return };
    let (id, action) = (&attempt.id, attempt.action);
    match attempt.failure.as_ref().map(|failure| &failure.cause) {
        None => tracing::info!(id, ?action, "the attempt has succeeded"),
        Some(it) => tracing::warn!(
            id,
            ?action,
            reason = it.reason,
            error = it.message,
            "the attempt has failed"
        ),
    }
}
