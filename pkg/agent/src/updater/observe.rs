//! Reads the host's state, and asks bootc only when that may have changed.

use std::time::SystemTime;

use machinist_api::node::{Action, Cause};
use machinist_layer::kargs;
use tokio::time::Instant;

use crate::bootc::{self, Deployments};
use crate::decide::HostState;
use crate::host::Host;
use crate::link::retry_delay;
use crate::record::Record;
use crate::{live, systemd, timer};

/// bootc touches the first path, and ostree the second, when a deployment changes. Locking or
/// unlocking one changes only the third.
const WATCHED: [&str; 5] = [
    "/ostree/bootc",
    "/ostree/deploy",
    "/run/ostree/staged-deployment",
    "/usr/bin/bootc",
    timer::FOLDER,
];
/// The status says nothing of bootc's first failures in a row.
const QUIET_FAILURES: u32 = 2;

type Stamp = [Option<SystemTime>; WATCHED.len()];

pub(super) struct Observer<'a> {
    host: &'a Host,
    /// bootc's last answer, and the host's stamp from before the question.
    last: Option<(Stamp, Result<Deployments, Cause>)>,
    failures: u32,
    retry_at: Option<Instant>,
    can_lock: Option<bool>,
    pub(super) needs_recovery: bool,
    /// Why an interrupted live change could not be undone.
    pub(super) recovery_failure: Option<Cause>,
}

impl<'a> Observer<'a> {
    pub(super) fn new(host: &'a Host) -> Self {
        Self {
            host,
            last: None,
            failures: 0,
            retry_at: None,
            can_lock: None,
            needs_recovery: true,
            recovery_failure: None,
        }
    }

    pub(super) fn forget(&mut self) {
        self.last = None;
    }

    /// Whether the host may have changed since it was observed.
    pub(super) fn is_stale(&self) -> bool {
        self.last.as_ref().is_none_or(|(stamp, _)| *stamp != self.stamp())
            || self.retry_at.is_some_and(|at| at <= Instant::now())
    }

    /// Whether bootc has failed, but too briefly to say so.
    pub(super) fn is_unsure(&self) -> bool {
        (1..=QUIET_FAILURES).contains(&self.failures)
    }

    pub(super) async fn observe(&mut self, record: &Record) -> anyhow::Result<HostState> {
        let host = self.host;
        let deployments = match &self.last {
            Some((_, deployments)) if !self.is_stale() => deployments.clone(),
            _ => self.ask_bootc().await,
        };
        let boot_id = host.boot_id()?;
        if let Ok(deployments) = &deployments {
            self.settle_live_change(record, deployments).await;
        }
        let has_rebooted = record.running().is_some_and(|attempt| attempt.boot_id != boot_id);
        Ok(HostState {
            uptime: host.uptime()?,
            can_lock: self.can_lock == Some(true),
            applied: deployments.as_ref().ok().and_then(|_| live::applied(host)),
            timer: timer::read(host)?,
            has_failed_finalization: has_rebooted
                && systemd::has_failed(host, "ostree-boot-complete.service").await,
            would_misorder_return: deployments.as_ref().is_ok_and(|it| misorders_return(host, it)),
            boot_id,
            deployments,
        })
    }

    /// Leaves all of a live change in effect, or none of it.
    async fn settle_live_change(&mut self, record: &Record, deployments: &Deployments) {
        if std::mem::take(&mut self.needs_recovery) {
            self.recovery_failure = live::recover(self.host).await.err().map(|it| it.cause);
        }
        if record.running().is_none_or(|attempt| attempt.action != Action::ApplyLive)
            && let Err(failure) = live::conclude(self.host, deployments).await
        {
            self.recovery_failure = Some(failure.cause);
        }
    }

    async fn ask_bootc(&mut self) -> Result<Deployments, Cause> {
        let stamp = self.stamp();
        let mut answer = bootc::status(self.host).await;
        if answer.is_ok() && self.can_lock.is_none() {
            match bootc::can_lock(self.host).await {
                Ok(can_lock) => self.can_lock = Some(can_lock),
                Err(cause) => answer = Err(cause),
            }
        }
        (self.failures, self.retry_at) = match &answer {
            Err(cause) if cause.reason == bootc::FAILED => {
                tracing::warn!(error = cause.message, "cannot read the host's deployments");
                (self.failures.saturating_add(1), Some(Instant::now() + retry_delay(self.failures)))
            }
            _ => (0, None),
        };
        self.last = Some((stamp, answer.clone()));
        answer
    }

    fn stamp(&self) -> Stamp {
        WATCHED.map(|path| self.host.path(path).metadata().and_then(|it| it.modified()).ok())
    }
}

fn misorders_return(host: &Host, deployments: &Deployments) -> bool {
    let of = |root: &str| kargs::of_image(|path| host.text(format!("{root}{path}")).ok());
    let earlier = deployments.rollback.as_ref().and_then(|it| of(it.folder.as_ref()?));
    of("").zip(earlier).is_some_and(|(from, to)| kargs::misordered(&from, &to).is_some())
}
