//! The two places where an observed config is written, and what their controllers share.

pub(crate) mod config_map;
mod document;
pub(crate) mod resource;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use machinist_runtime::{
    ApiErrorExt, Backoff, Controller, ControllerBuilder, ControllerContext, Recorder, Requeue,
};
use parking_lot::Mutex;
use prometheus::IntGaugeVec;

use crate::COMPONENT;
use crate::config::Config;
use crate::framework::{self, Notice, Sink};
use crate::observers::OBSERVERS;
use crate::watched::SourceCaches;

const DEGRADED: &str = "ConfigObservationDegraded";
const WRITE_ERROR: &str = "ObservedConfigWriteError";
const WRITE_FAILED: &str = "error writing updated observed config";

/// No event says that a refused write is allowed again, or that the target is back.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What a sink holds, or should hold.
#[derive(Clone, Debug, PartialEq)]
struct Content {
    config: Config,
    /// One error a line. `None` if the sink says neither that there are errors nor that there are none.
    errors: Option<String>,
}

/// Decides what one sink should hold.
pub(crate) struct Observing {
    sink: Sink,
    sources: Arc<SourceCaches>,
    /// The last content known to stem from sources no newer than the cached ones.
    accounted_for: Mutex<Option<Content>>,
    /// The failure that the last sync reported, so that retries do not repeat its event.
    last_failure: Mutex<Option<String>>,
    is_degraded: Arc<AtomicBool>,
    recorder: Recorder,
}

impl Observing {
    pub(crate) fn new(
        context: &ControllerContext,
        sink: Sink,
        sources: &Arc<SourceCaches>,
        degraded: &IntGaugeVec,
    ) -> Self {
        let label = match sink {
            Sink::ConfigMap => "configmap",
            Sink::Resource => "resource",
        };
        let is_degraded = Arc::<AtomicBool>::default();
        let (gauge, synced, caches) =
            (degraded.with_label_values(&[label]), Arc::clone(&is_degraded), Arc::clone(sources));
        // No sync tells that a cache has gone stale.
        context.metrics().on_scrape(move || {
            gauge.set((synced.load(Relaxed) || caches.are_out_of_reach(sink)).into());
        });
        Self {
            sink,
            sources: Arc::clone(sources),
            accounted_for: Mutex::default(),
            last_failure: Mutex::default(),
            is_degraded,
            recorder: context.recorder(COMPONENT),
        }
    }

    fn controller(&self, context: &ControllerContext, name: &str) -> ControllerBuilder {
        let controller = Controller::builder(context, name)
            .rate_limiter(Backoff::new(Duration::from_millis(5), LONGEST_RETRY));
        self.sources.wake(self.sink, controller)
    }

    /// What should replace `stored`, and the events to record if it does.
    async fn desired(&self, stored: &Content) -> anyhow::Result<(Content, Vec<Notice>)> {
        let observe = || {
            let observed =
                framework::observe(OBSERVERS, self.sink, &self.sources.snapshot(), &stored.config);
            (
                Content { config: observed.config, errors: Some(observed.errors.join("\n")) },
                observed.notices,
            )
        };
        let mut desired = observe();
        // Someone else wrote this content, perhaps a former leader with fresher caches than ours.
        // Undoing its work would cost two more rolls.
        if desired.0 != *stored && self.accounted_for.lock().as_ref() != Some(stored) {
            if !self.sources.are_current(self.sink).await.context("cannot read the sources")? {
                return Err(Requeue.into());
            }
            desired = observe();
        }
        self.now_holds(stored);
        Ok(desired)
    }

    fn now_holds(&self, content: &Content) {
        *self.accounted_for.lock() = Some(content.clone());
    }

    /// Ends a sync that wrote all it had to.
    fn finish(&self, errors: Option<&str>) {
        *self.last_failure.lock() = None;
        self.is_degraded.store(errors.is_some_and(|errors| !errors.is_empty()), Relaxed);
    }

    fn report_failure(
        &self,
        sink: &impl kube::Resource<DynamicType = ()>,
        reason: &str,
        message: &str,
    ) {
        self.is_degraded.store(true, Relaxed);
        if self.last_failure.lock().replace(message.to_owned()).as_deref() != Some(message) {
            self.recorder.warning(sink, reason, message);
        }
    }
}

/// Whether a write failed only because the object changed or went since it was cached.
fn is_outdated(error: &kube::Error) -> bool {
    // This is all that the server says when a JSON patch's `test` fails.
    let test_failed = matches!(error, kube::Error::Api(status)
        if status.code == 422 && status.message.starts_with("the server rejected our request"));
    error.is_conflict() || error.is_not_found() || test_failed
}

fn write_failure(error: &kube::Error) -> String {
    format!("{WRITE_FAILED}: {}", error.message().replace('\n', " "))
}

fn change_note(old: &Config, new: &Config) -> String {
    format!("Writing updated observed config: {}", crate::diff::between(old, new))
}
