//! What the controllers of the two sinks share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use machinist_runtime::{ApiErrorExt, ControllerBuilder, ControllerContext, Recorder, Requeue};
use parking_lot::Mutex;
use prometheus::IntGaugeVec;

use crate::COMPONENT;
use crate::engine::Config;
use crate::openshift::framework::{self, Notice, Sink};
use crate::openshift::observers::OBSERVERS;
use crate::openshift::watched::SourceCaches;

pub(super) const DEGRADED: &str = "ConfigObservationDegraded";
pub(super) const WRITE_ERROR: &str = "ObservedConfigWriteError";
pub(super) const WRITE_FAILED: &str = "error writing updated observed config";

/// What a sink holds, or should hold.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Content {
    pub(super) config: Config,
    /// One error a line. `None` if the sink says neither that there are errors nor that there are none.
    pub(super) errors: Option<String>,
}

/// Decides what one sink should hold.
pub(super) struct Observing {
    sink: Sink,
    sources: Arc<SourceCaches>,
    /// The last content known to stem from sources no newer than the cached ones.
    accounted_for: Mutex<Option<Content>>,
    /// The failure that the last sync reported, so that retries do not repeat its event.
    last_failure: Mutex<Option<String>>,
    is_degraded: Arc<AtomicBool>,
    pub(super) recorder: Recorder,
}

impl Observing {
    pub(super) fn new(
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

    pub(super) fn controller(&self, context: &ControllerContext, name: &str) -> ControllerBuilder {
        self.sources.wake(self.sink, crate::controller_builder(context, name))
    }

    /// What should replace `stored`, and the events to record if it does.
    pub(super) async fn desired(&self, stored: &Content) -> anyhow::Result<(Content, Vec<Notice>)> {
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

    pub(super) fn now_holds(&self, content: &Content) {
        *self.accounted_for.lock() = Some(content.clone());
    }

    /// Ends a sync that wrote all it had to.
    pub(super) fn finish(&self, errors: Option<&str>) {
        *self.last_failure.lock() = None;
        self.is_degraded.store(errors.is_some_and(|errors| !errors.is_empty()), Relaxed);
    }

    pub(super) fn report_failure(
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

pub(super) fn write_failure(error: &kube::Error) -> String {
    format!("{WRITE_FAILED}: {}", error.message().replace('\n', " "))
}

pub(super) fn change_note(old: &Config, new: &Config) -> String {
    format!("Writing updated observed config: {}", crate::openshift::diff::between(old, new))
}
