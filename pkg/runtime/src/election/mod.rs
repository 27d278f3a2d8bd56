//! Leader election: the loop and the deadlines around kube-leader-election's single step.

mod adapter;
mod leadership;
mod marker;
mod observed;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Resource;
use kube_leader_election::{LeaseLock, LeaseLockParams, LeaseLockResult};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::adapter::LeaseAdapter;
pub use self::leadership::{Leadership, NotLeading};
use self::marker::Marker;
use self::observed::ObservedLease;
use crate::informer::{Collection, ListWatch, Sink};
use crate::{ApiErrorExt, ControllerContext, Key};

/// The pause between attempts, so that a loop of immediate failures does not spin.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// The Lease, and the timing of the election for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ElectionOptions {
    /// The Lease's namespace and name.
    pub lease: Key,
    /// How long a standby waits after the last renewal that it saw. Default: 15 s.
    pub lease_duration: Duration,
    /// How long a leader goes on after its last successful renewal began. Default: 10 s.
    pub renew_deadline: Duration,
    /// The time between renewals. Default: 2 s.
    pub retry_period: Duration,
}

impl ElectionOptions {
    /// controller-runtime's timing.
    pub fn new(lease: Key) -> Self {
        let seconds = Duration::from_secs;
        Self {
            lease,
            lease_duration: seconds(15),
            renew_deadline: seconds(10),
            retry_period: seconds(2),
        }
    }

    fn validate(&self) -> anyhow::Result<()> {
        let Self { lease_duration, renew_deadline, retry_period, .. } = *self;
        ensure!(
            lease_duration <= Duration::from_secs(24 * 3600),
            "the lease duration must be a day or less"
        );
        ensure!(!retry_period.is_zero(), "the retry period must be above zero");
        ensure!(
            lease_duration > renew_deadline,
            "the lease duration ({lease_duration:?}) must be longer than the renew deadline ({renew_deadline:?})"
        );
        ensure!(
            renew_deadline.as_secs_f64() > 1.2 * retry_period.as_secs_f64(),
            "the renew deadline ({renew_deadline:?}) must be longer than 1.2 retry periods ({retry_period:?} each)"
        );
        Ok(())
    }
}

pub(crate) struct Elector {
    options: ElectionOptions,
    identity: String,
    lock: LeaseLock,
    leadership: Leadership,
    observed: Arc<Mutex<ObservedLease>>,
    presumed: Arc<Mutex<Option<Lease>>>,
    marker: Arc<Marker>,
    lease_changed: Arc<Notify>,
    _watch: AbortOnDropHandle<()>,
}

impl Elector {
    pub(crate) fn new(
        context: &ControllerContext,
        options: ElectionOptions,
    ) -> anyhow::Result<Self> {
        options.validate()?;
        let Key { namespace, name } = &options.lease;
        let identity =
            format!("{}_{}", gethostname::gethostname().to_string_lossy(), uuid::Uuid::new_v4());
        // A Lease holds whole seconds. Round up, so that others never take over too early.
        let lease_ttl = Duration::from_secs(options.lease_duration.as_secs_f64().ceil() as u64);
        let observed = Arc::new(Mutex::new(ObservedLease::new(lease_ttl)));
        let leadership = context.leadership().clone();

        let presumed = Arc::default();
        // Half the deadline leaves time for a second try on a new connection.
        let client =
            context.clients().dedicated_client("leader-election", options.renew_deadline / 2)?;
        let marker = Arc::new(Marker::new(client.clone(), &options.lease));
        let adapter = LeaseAdapter {
            inner: client,
            marker: Arc::clone(&marker),
            observed: Arc::clone(&observed),
            leadership: leadership.clone(),
            version_read: Mutex::default(),
            presumed: Arc::clone(&presumed),
        };
        let params =
            LeaseLockParams { lease_name: name.clone(), holder_id: identity.clone(), lease_ttl };
        let lock = LeaseLock::new(adapter.into_client(), namespace, params);

        let (gauge, scraped) =
            (context.metrics().builtin.leader.with_label_values(&[name]), leadership.clone());
        context.metrics().on_scrape(move || gauge.set(scraped.is_leading().into()));

        let lease_changed = Arc::new(Notify::new());
        let mut sink = LeaseWatch {
            observed: Arc::clone(&observed),
            changed: Arc::clone(&lease_changed),
            listed: None,
        };
        let source = ListWatch {
            client: context.clients().client("leader-election"),
            collection: Collection {
                path: Lease::url_path(&(), Some(namespace)),
                labels: None,
                fields: Some(format!("metadata.name={name}")),
                metadata_only: false,
            },
            watch_timeout: context.process.options.watch_timeout,
            turns: Default::default(),
        };
        let watch = AbortOnDropHandle::new(tokio::spawn(async move {
            source.run_while_served(&mut sink).await
        }));
        Ok(Self {
            options,
            identity,
            lock,
            leadership,
            observed,
            presumed,
            marker,
            lease_changed,
            _watch: watch,
        })
    }

    /// Waits to be elected. Returns `false` if `stop` fires first.
    pub(crate) async fn acquire(&self, stop: &CancellationToken) -> bool {
        tracing::info!(lease = %self.options.lease, identity = self.identity, "waiting for the lease");
        while !stop.is_cancelled() {
            let began = Instant::now();
            // Not raced against `stop`: a claim that is cut off may still land, and then nobody would release it.
            match self.lock.try_acquire_or_renew().await {
                Ok(LeaseLockResult::Acquired(lease))
                    if began.elapsed() < self.options.renew_deadline / 2 =>
                {
                    self.observed.lock().see(Some(&lease));
                    tracing::info!(lease = %self.options.lease, identity = self.identity, "leading");
                    return !stop.is_cancelled()
                        && self.leadership.hold_until(began + self.options.renew_deadline);
                }
                // The claim was slow. If the server stays this slow, a read and a write never fit
                // the deadline, and we would hold the Lease without leading. So skip the next read.
                Ok(LeaseLockResult::Acquired(lease)) => {
                    tracing::warn!("the claim left little of its term; renewing with one request");
                    *self.presumed.lock() = Some(lease);
                    continue;
                }
                Ok(LeaseLockResult::NotAcquired(_)) => {
                    stop.run_until_cancelled(self.wait_until_free(self.next_poll())).await;
                }
                // The Lease may look free, so retrying at once would spin.
                Err(error) => {
                    tracing::info!(%error, "did not get the lease");
                    let poll_at = self.next_poll();
                    let pause = async {
                        let _ = timeout_at(poll_at, self.lease_changed.notified()).await;
                        self.wait_until_free(poll_at).await;
                    };
                    stop.run_until_cancelled(pause).await;
                }
            }
        }
        false
    }

    /// Renews the lease until that fails for good, and then says why.
    pub(crate) async fn keep(&self) -> anyhow::Error {
        // A Lease that an earlier release created has no marker.
        let marker = Arc::clone(&self.marker);
        let _marking = AbortOnDropHandle::new(tokio::spawn(async move { marker.place().await }));
        let outcome = self.leadership.guard(self.renew_forever()).await;
        self.leadership.end();
        let deadline = self.options.renew_deadline;
        let cause = outcome.ok().and_then(Result::err);
        let cause =
            cause.unwrap_or_else(|| anyhow::anyhow!("it was not renewed within {deadline:?}"));
        cause.context(format!("lost the leader lease {}", self.options.lease))
    }

    /// Hands the lease back, if it is ours. Writes must have stopped.
    pub(crate) async fn release(&self) {
        self.leadership.end();
        // A renewal that was cut off can land between the release's read and its write.
        for _ in 0..3 {
            match self.lock.step_down().await {
                Ok(()) => return tracing::info!(lease = %self.options.lease, "released the lease"),
                Err(kube_leader_election::Error::ReleaseLease(error)) => {
                    tracing::warn!(%error, "cannot release the lease");
                }
                Err(error) => return tracing::debug!(%error, "no lease to release"),
            }
        }
    }

    /// When to read the Lease again, in case the watch is stuck.
    fn next_poll(&self) -> Instant {
        Instant::now() + self.options.retry_period.mul_f64(1.0 + 1.2 * fastrand::f64())
    }

    /// Sleeps until the lease is released or expires, or until `poll_at`.
    async fn wait_until_free(&self, poll_at: Instant) {
        loop {
            let wake_at = self.observed.lock().free_at().min(poll_at);
            if wake_at <= Instant::now() {
                return;
            }
            let _ = timeout_at(wake_at, self.lease_changed.notified()).await;
        }
    }

    async fn renew_forever(&self) -> anyhow::Result<()> {
        let ElectionOptions { retry_period, renew_deadline, .. } = self.options;
        let mut due = Instant::now() + retry_period;
        let mut last_written = None;
        loop {
            let is_untouched = timeout_at(due, self.tampered_with()).await.is_err();
            // Assume that the Lease is as we wrote it. Skipping the read halves the idle requests.
            let written = last_written.take();
            let presumed = if is_untouched { written } else { None };
            let is_presuming = presumed.is_some();
            *self.presumed.lock() = presumed;
            let began = Instant::now();
            due = began + retry_period;
            match self.lock.try_acquire_or_renew().await {
                Ok(LeaseLockResult::Acquired(lease)) => {
                    self.observed.lock().see(Some(&lease));
                    self.leadership.hold_until(began + renew_deadline);
                    last_written = Some(lease);
                    if is_untouched {
                        continue;
                    }
                }
                Ok(LeaseLockResult::NotAcquired(lease)) => {
                    bail!(
                        "{} holds it",
                        lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default()
                    )
                }
                // Someone else has changed or deleted it, and a read will say how.
                Err(kube_leader_election::Error::RenewLease(error))
                    if is_presuming && (error.is_conflict() || error.is_not_found()) =>
                {
                    due = began;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the lease; retrying");
                    due = began + retry_period / 4;
                }
            }
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Returns when the watch shows that the Lease was deleted or given away. The watch may lag, so
    /// the caller reads the Lease to be sure.
    async fn tampered_with(&self) {
        loop {
            self.lease_changed.notified().await;
            if self.observed.lock().holder() != Some(&self.identity) {
                return;
            }
        }
    }
}

struct LeaseWatch {
    observed: Arc<Mutex<ObservedLease>>,
    changed: Arc<Notify>,
    listed: Option<Lease>,
}

impl LeaseWatch {
    fn see(&self, lease: Option<&Lease>) {
        self.observed.lock().see(lease);
        self.changed.notify_one();
    }
}

impl Sink for LeaseWatch {
    fn begin_list(&mut self) {
        self.listed = None;
    }

    fn listed(&mut self, object: &RawValue) {
        self.listed = serde_json::from_str(object.get()).ok();
    }

    fn end_list(&mut self, _version: &str) {
        self.see(self.listed.as_ref());
    }

    fn changed(&mut self, object: &RawValue, _version: &str) {
        self.see(serde_json::from_str(object.get()).ok().as_ref());
    }

    fn deleted(&mut self, _object: &RawValue, _version: &str) {
        self.see(None);
    }
}
