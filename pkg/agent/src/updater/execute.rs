//! Carries out one step on the host.

use std::time::Duration;

use machinist_api::node::Plan;
use machinist_api::period::Period;

use crate::bootc::{self, Deployments};
use crate::decide::{Correction, Facts, Step};
use crate::failure::Failure;
use crate::host::Host;
use crate::link::{Link, Seen, retry_delay};
use crate::record::{Attempt, Outcome};
use crate::secrets::Secrets;
use crate::{live, systemd, timer};

/// The limit on a pull of an image that the host has. It fetches little more than the manifest, and
/// there is another way if it fails.
const KNOWN_IMAGE_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) struct Executor<'a> {
    pub(super) host: &'a Host,
    pub(super) link: &'a Link,
    pub(super) secrets: &'a Secrets,
    pub(super) pull_timeout: Duration,
}

impl Executor<'_> {
    pub(super) async fn execute(&self, step: &Step, facts: &Facts<'_>) -> Result<Outcome, Failure> {
        let pulls = matches!(step, Step::Stage { .. } | Step::Correct(Correction::Stage { .. }));
        let _logins = pulls.then(|| self.secrets.lend_logins());
        match (step, &facts.host.deployments, &facts.record.attempt) {
            (Step::DisarmTimer, ..) => timer::disarm(self.host).map_err(unwritable)?,
            (Step::ClearTimer, ..) => timer::clear(self.host).map_err(unwritable)?,
            (Step::Correct(correction), Ok(deployments), _) => {
                self.correct(correction, deployments).await?;
            }
            (_, Ok(deployments), Some(attempt)) => {
                return self.advance(step, facts, deployments, attempt).await;
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }

    async fn advance(
        &self,
        step: &Step,
        facts: &Facts<'_>,
        deployments: &Deployments,
        attempt: &Attempt,
    ) -> Result<Outcome, Failure> {
        let (host, target) = (self.host, &attempt.target);
        let Some(request) = attempt.request(facts.spec) else { return Ok(Outcome::Done) };
        match step {
            Step::Plan if facts.host.in_effect().is_some_and(|image| target.is(image)) => {
                let message = "the target is already in effect".into();
                return Ok(Outcome::Planned(Plan { is_live: true, message }));
            }
            Step::Plan => {
                let plan = live::plan(host, deployments, target, &request.live);
                let plan = self.unless_withdrawn(attempt, plan).await;
                return Ok(plan.map_or(Outcome::Done, Outcome::Planned));
            }
            Step::Stage { is_locked } => {
                let is_known = request.is_rollback && attempt.was_rollback;
                let (booted, timeout) = (&deployments.booted, self.timeout(is_known));
                let switch = bootc::switch(host, booted, &target.reference, *is_locked, timeout);
                match self.unless_withdrawn(attempt, switch).await {
                    Some(outcome) => outcome?,
                    None => bootc::stop(host).await,
                }
            }
            Step::Unlock => bootc::unlock(host).await?,
            Step::QueueRollback => bootc::swap_boot_order(host).await?,
            Step::ArmTimer(after) => {
                timer::arm(host, &attempt.id, target, *after).map_err(unwritable)?;
            }
            Step::Apply => {
                let check = self.check_in(attempt, request.roll_back_after);
                live::apply(host, deployments, target, &request.live, request.is_rollback, check)
                    .await?;
            }
            Step::Reboot => {
                let refused = |error| Failure::new("RebootFailed", format!("{error:#}"));
                systemd::reboot(host).await.map_err(refused)?;
                // The wait for the approval may have been long.
                let uptime = host.uptime().unwrap_or(facts.host.uptime);
                return Ok(Outcome::RebootAccepted { uptime });
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }

    /// A live change that cuts the node off must fail here, since no request could undo it later.
    async fn check_in(&self, attempt: &Attempt, limit: Option<Period>) -> Result<(), Failure> {
        let Some(Period(limit)) = limit else { return Ok(()) };
        let message = "the agent could not reach the API server after the change, and undid it";
        let answer = tokio::time::timeout(limit, self.is_approved(attempt)).await;
        answer.map(drop).map_err(|_| Failure::of_image("RolledBack", message))
    }

    async fn correct(
        &self,
        correction: &Correction,
        deployments: &Deployments,
    ) -> Result<(), Failure> {
        match correction {
            Correction::Stage { reference, is_locked } => {
                // The image in effect differs from the booted one by a config layer at most.
                let (booted, timeout) = (&deployments.booted, self.timeout(true));
                bootc::switch(self.host, booted, reference, *is_locked, timeout).await
            }
            Correction::Unlock => bootc::unlock(self.host).await,
            Correction::SwapBootOrder => bootc::swap_boot_order(self.host).await,
            Correction::Release => Ok(()),
        }
    }

    fn timeout(&self, is_known_image: bool) -> Duration {
        let limit = if is_known_image { KNOWN_IMAGE_TIMEOUT } else { Duration::MAX };
        self.pull_timeout.min(limit)
    }

    /// Whether the server still has the attempt's request. This waits out an outage.
    ///
    /// It first waits until the status has the attempt, so that losing the record cannot lead to a
    /// second one.
    pub(super) async fn is_approved(&self, attempt: &Attempt) -> bool {
        let is_stored = |seen: &Seen| {
            let stored = seen.node().and_then(|node| node.status.as_ref()?.attempt.as_ref());
            stored.is_some_and(|stored| stored.id == attempt.id && stored.state == attempt.state)
        };
        let ask = async {
            let _ = self.link.node().wait_for(is_stored).await;
            for failures in 0.. {
                match self.link.read().await {
                    Ok(seen) => return stands(attempt, &seen),
                    Err(error) => tracing::warn!(%error, "cannot confirm the request"),
                }
                tokio::time::sleep(retry_delay(failures)).await;
            }
            false
        };
        self.unless_withdrawn(attempt, ask).await == Some(true)
    }

    /// Lets a command of an earlier agent end, if its request still stands.
    pub(super) async fn wait_for_bootc(&self, attempt: Option<&Attempt>) {
        let wait = async {
            while bootc::is_busy(self.host).await {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let has_ended = match attempt {
            Some(attempt) => self.unless_withdrawn(attempt, wait).await.is_some(),
            None => !bootc::is_busy(self.host).await,
        };
        if !has_ended {
            bootc::stop(self.host).await;
        }
    }

    async fn unless_withdrawn<T>(
        &self,
        attempt: &Attempt,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut node = self.link.node();
        tokio::select! {
            biased;
            _ = node.wait_for(|seen| *seen != Seen::Unknown && !stands(attempt, seen)) => None,
            value = work => Some(value),
        }
    }
}

fn stands(attempt: &Attempt, seen: &Seen) -> bool {
    attempt.request(&seen.spec()).is_some()
}

pub(super) fn unwritable(error: anyhow::Error) -> Failure {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    let is_full = kind == Some(std::io::ErrorKind::StorageFull);
    Failure::new(if is_full { "DiskFull" } else { "HostUnwritable" }, format!("{error:#}"))
}
