//! One worker's loop, and the whole retry policy.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::BoxFuture;
use kube::runtime::events::EventType;
use prometheus::{Histogram, IntCounter, IntGauge};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Awaited;
use crate::queue::Work;
use crate::{ApiErrorExt, Metrics, Queue, Recorder, Requeue, SyncContext, Terminal, Undecodable};

/// How long a running sync may go on once the controller is asked to stop.
const STOP_GRACE: Duration = Duration::from_secs(2);
/// Slow work belongs in a task, so a sync that takes this long is stuck.
const SYNC_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A conflict usually means that a cache lagged, so this many in a row are not logged as errors.
const QUIET_CONFLICTS: u32 = 5;

pub(super) type SyncFn =
    Box<dyn Fn(SyncContext) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

pub(super) struct Worker {
    pub(super) name: Arc<str>,
    pub(super) sync: SyncFn,
    pub(super) queue: Queue,
    pub(super) awaited: Vec<Awaited>,
    pub(super) recorder: Recorder,
    pub(super) max_retries: Option<u32>,
    pub(super) metrics: SyncMetrics,
}

impl Worker {
    pub(super) async fn run(self: Arc<Self>, stop: CancellationToken) {
        let abandoned = async {
            stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        let work = async {
            while let Some(work) = stop.run_until_cancelled(self.next()).await {
                let span = tracing::info_span!("sync", controller = &*self.name, key = %work.key);
                self.process(work).instrument(span).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = abandoned => {}
        }
    }

    async fn next(&self) -> Work {
        loop {
            for awaited in &self.awaited {
                awaited.usable().await;
            }
            let work = self.queue.next().await;
            // A CRD may have gone while we waited.
            if self.awaited.iter().all(Awaited::is_usable) {
                return work;
            }
        }
    }

    async fn process(&self, work: Work) {
        let context = SyncContext {
            controller: Arc::clone(&self.name),
            key: work.key.clone(),
            queue: self.queue.clone(),
            recorder: self.recorder.clone(),
            requeued: Arc::default(),
        };
        let requeued = Arc::clone(&context.requeued);
        let began = Instant::now();
        let outcome = {
            let _active = Active::new(&self.metrics.active_workers);
            self.sync_guarded(context).await
        };
        self.metrics.time.observe(began.elapsed().as_secs_f64());
        match outcome {
            Ok(()) => {
                tracing::debug!(took = ?began.elapsed(), "synced");
                self.queue.forget(&work.key);
                if requeued.load(Ordering::Relaxed) {
                    &self.metrics.requeued_after
                } else {
                    &self.metrics.succeeded
                }
                .inc();
            }
            Err(error) => self.handle_failure(&work, &error),
        }
        work.done();
        // A sync that never has to wait must not keep other tasks from running.
        tokio::task::yield_now().await;
    }

    /// Turns a panic or an overrun into an error.
    async fn sync_guarded(&self, context: SyncContext) -> anyhow::Result<()> {
        let sync = AssertUnwindSafe((self.sync)(context)).catch_unwind();
        let outcome = timeout(SYNC_TIMEOUT, sync).await.map_err(|_| {
            self.metrics.timeouts.inc();
            anyhow!("the sync took longer than {SYNC_TIMEOUT:?}")
        })?;
        outcome.unwrap_or_else(|panic| {
            self.metrics.panics.inc();
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!("panic: {}", message.unwrap_or("no message")))
        })
    }

    fn handle_failure(&self, work: &Work, error: &anyhow::Error) {
        let failures = self.queue.failures(&work.key);
        let is_terminal = error.chain().any(|cause| cause.is::<Terminal>());
        let is_conflict =
            error.chain().any(|cause| cause.downcast_ref().is_some_and(kube::Error::is_conflict));
        let is_requeue = error.chain().any(|cause| cause.is::<Requeue>())
            || (is_conflict && failures < QUIET_CONFLICTS);
        let cause = error.downcast_ref::<Terminal>().map_or(error, |terminal| &terminal.0);
        if failures == 0
            && let Some(object) = cause.downcast_ref::<Undecodable>()
        {
            self.recorder.record(
                object.reference(),
                EventType::Warning,
                "InvalidObject",
                object.to_string(),
            );
        }
        let error = format!("{error:#}");

        if is_requeue && !is_terminal {
            self.metrics.requeued.inc();
            tracing::debug!(error, "requeued");
        } else {
            self.metrics.failed.inc();
            self.metrics.errors.inc();
            tracing::error!(error, failures, "sync failed");
        }
        if is_terminal {
            self.metrics.terminal_errors.inc();
            self.queue.forget(&work.key);
        } else if self.max_retries.is_some_and(|retries| failures >= retries) {
            tracing::error!(error, "no retries left; dropping the key");
            self.queue.forget(&work.key);
        } else {
            self.queue.add_rate_limited_with(work.key.clone(), work.priority);
        }
    }
}

/// Counts a worker as active until it finishes or is dropped.
struct Active<'a>(&'a IntGauge);

impl<'a> Active<'a> {
    fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// One controller's series, made up front so that each is exported from zero.
pub(super) struct SyncMetrics {
    succeeded: IntCounter,
    failed: IntCounter,
    requeued: IntCounter,
    requeued_after: IntCounter,
    errors: IntCounter,
    terminal_errors: IntCounter,
    panics: IntCounter,
    timeouts: IntCounter,
    time: Histogram,
    active_workers: IntGauge,
}

impl SyncMetrics {
    pub(super) fn new(name: &str, workers: usize, metrics: &Metrics) -> Self {
        let builtin = &metrics.builtin;
        builtin.max_workers.with_label_values(&[name]).set(workers as i64);
        let result = |result| builtin.reconciles.with_label_values(&[name, result]);
        Self {
            succeeded: result("success"),
            failed: result("error"),
            requeued: result("requeue"),
            requeued_after: result("requeue_after"),
            errors: builtin.reconcile_errors.with_label_values(&[name]),
            terminal_errors: builtin.terminal_errors.with_label_values(&[name]),
            panics: builtin.reconcile_panics.with_label_values(&[name]),
            timeouts: builtin.reconcile_timeouts.with_label_values(&[name]),
            time: builtin.reconcile_time.with_label_values(&[name]),
            active_workers: builtin.active_workers.with_label_values(&[name]),
        }
    }
}
