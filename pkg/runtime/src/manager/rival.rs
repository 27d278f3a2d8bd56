//! Keeps controllers idle while another program, which would write the same objects, holds its Lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Runnable, Stage};
use crate::{Informer, Key, Recorder};

/// Another program's Lease.
#[derive(Clone, Debug)]
pub struct Rival {
    /// The Lease's name.
    pub lease: String,
    /// The namespaces in which a Lease of that name counts.
    pub namespaces: Vec<String>,
    /// The Lease counts as held for this many lease durations after a renewal.
    pub durations: u32,
}

/// A runnable that runs only while a rival's Lease is free.
pub(super) struct Yielding {
    pub(super) inner: Arc<dyn Runnable>,
    pub(super) watched: Vec<Key>,
    pub(super) durations: u32,
    pub(super) leases: Informer<Lease>,
    pub(super) recorder: Recorder,
}

/// The last renewal of each Lease, and the time until which the Lease counts as held. A release or
/// a deletion does not shorten that time, since a program also releases its Lease when its pod is
/// replaced.
#[derive(Default)]
struct Renewals(BTreeMap<Key, (Arc<Lease>, Instant)>);

impl Renewals {
    /// Records a renewal. The wall clock is used only for the first one, which this process did not
    /// see happen.
    fn see(&mut self, lease: Arc<Lease>, durations: u32, now: Timestamp) {
        let (key, spec) = (Key::of(&*lease), lease.spec.clone().unwrap_or_default());
        let age = match self.0.get(&key) {
            _ if spec.holder_identity.as_deref().is_none_or(str::is_empty) => return,
            Some((known, _)) if known.spec == lease.spec => return,
            Some(_) => None,
            None => spec.renew_time.and_then(|time| now.duration_since(time.0).try_into().ok()),
        };
        let seconds = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
        let held = Duration::from_secs(seconds.into()) * durations;
        self.0.insert(key, (lease, Instant::now() + held.saturating_sub(age.unwrap_or_default())));
    }

    fn held(&self) -> Option<(Arc<Lease>, Instant)> {
        self.0.values().find(|(_, until)| *until > Instant::now()).cloned()
    }
}

impl Yielding {
    fn held(&self, renewals: &mut Renewals) -> Option<(Arc<Lease>, Instant)> {
        for lease in self.watched.iter().filter_map(|key| self.leases.last_good(key)) {
            renewals.see(lease, self.durations, Timestamp::now());
        }
        renewals.held()
    }

    fn report(&self, lease: &Lease) {
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
        let note = format!(
            "machinist's {} controller is idle, because {} holds the Lease {} and does the same \
             job. Stop that program, or switch this controller off",
            self.inner.name(),
            holder.unwrap_or_default(),
            Key::of(lease),
        );
        tracing::warn!("{note}");
        self.recorder.warning(lease, "ControllerIdle", note);
    }

    async fn run_until(&self, stop: CancellationToken) -> anyhow::Result<()> {
        let changed = Arc::new(Notify::new());
        let notify = Arc::clone(&changed);
        let _subscription = self.leases.subscribe(move |_| notify.notify_one());
        let mut renewals = Renewals::default();
        loop {
            let free = async {
                self.leases.settled().await;
                self.held(&mut renewals).inspect(|(lease, _)| self.report(lease));
                while let Some((_, until)) = self.held(&mut renewals) {
                    let _ = timeout_at(until, changed.notified()).await;
                }
            };
            if stop.run_until_cancelled(free).await.is_none() {
                return Ok(());
            }
            let term = stop.child_token();
            let mut running = self.inner.run(term.clone());
            while self.held(&mut renewals).is_none() {
                tokio::select! {
                    outcome = &mut running => return outcome,
                    () = changed.notified() => {}
                }
            }
            term.cancel();
            running.await?;
        }
    }
}

impl Runnable for Yielding {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn stage(&self) -> Stage {
        self.inner.stage()
    }

    fn warm_up(&self) {
        self.inner.warm_up();
    }

    fn run(&self, stop: CancellationToken) -> BoxFuture<'_, anyhow::Result<()>> {
        self.run_until(stop).boxed()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lease_counts_for_some_durations_after_its_last_renewal() {
        let now = Timestamp::from_second(10_000).unwrap();
        // The holders and renewal times that are seen, and the seconds that then remain.
        for (seen, remaining) in [
            (&[("a", 9_990)][..], Some(290)),
            (&[("a", 9_000)], None),
            (&[("a", 20_000)], Some(300)),
            (&[("a", 9_000), ("a", 9_000)], None),
            (&[("a", 9_000), ("a", 9_026)], Some(300)),
            (&[("", 10_000)], None),
            (&[("a", 9_990), ("", 10_000)], Some(290)),
        ] {
            let mut renewals = Renewals::default();
            for (holder, second) in seen {
                let time = format!("{:.6}", Timestamp::from_second(*second).unwrap());
                let spec = json!({"holderIdentity": holder, "renewTime": time, "leaseDurationSeconds": 100});
                let lease = json!({"metadata": {"name": "rival"}, "spec": spec});
                renewals.see(serde_json::from_value(lease).unwrap(), 3, now);
            }
            let left = renewals.held().map(|(_, until)| (until - Instant::now()).as_secs());
            assert_eq!(left, remaining, "{seen:?}");
        }
    }
}
