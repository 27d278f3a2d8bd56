//! The webhook's metrics, under controller-runtime's names where it has them.

use std::time::Instant;

use axum::http::StatusCode;
use machinist_runtime::Metrics;
use machinist_sizing::{PerResource, Resource, SizingPlan};
use prometheus::{Counter, CounterVec, Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts};

use super::review::Mutation;
use crate::names::WEBHOOK_PATH;

/// In thousandths. No node holds a pod that asks for more, and it would swamp a counter for good.
const LARGEST_COUNTED_REQUEST: i128 = 1000 << 48;

pub(super) struct WebhookMetrics {
    requests: IntCounterVec,
    in_flight: IntGauge,
    latency: Histogram,
    reviews: IntCounterVec,
    /// Before and after the override.
    requested: PerResource<[Counter; 2]>,
}

impl WebhookMetrics {
    pub(super) fn register(metrics: &Metrics) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| {
            Opts::new(format!("controller_runtime_webhook_{name}"), help)
                .const_label("webhook", WEBHOOK_PATH)
        };
        let requests = IntCounterVec::new(
            opts("requests_total", "Admission requests, by HTTP status."),
            &["code"],
        )?;
        let in_flight =
            IntGauge::with_opts(opts("requests_in_flight", "Admission requests under way."))?;
        let latency =
            HistogramOpts::from(opts("latency_seconds", "How long an admission request took."));
        let reviews = Opts::new(
            "machinist_webhook_reviews_total",
            "Admission reviews, by what became of the object.",
        );
        let requested = |unit: &str| -> prometheus::Result<_> {
            let name = format!("machinist_webhook_requested_{unit}_total");
            let help = "The requests of new pods whose requests changed, before and after.";
            let counters = metrics.register(CounterVec::new(Opts::new(name, help), &["stage"])?)?;
            Ok(["before", "after"].map(|stage| counters.with_label_values(&[stage])))
        };
        let this = Self {
            requested: PerResource {
                cpu: requested("cpu_cores")?,
                memory: requested("memory_bytes")?,
            },
            requests: metrics.register(requests)?,
            in_flight: metrics.register(in_flight)?,
            latency: metrics.register(Histogram::with_opts(
                latency.buckets(Metrics::LATENCY_BUCKETS.into()),
            )?)?,
            reviews: metrics.register(IntCounterVec::new(reviews, &["result"])?)?,
        };
        // A rate needs a sample from before the first failure.
        for code in ["200", "400", "408", "413", "500"] {
            this.requests.with_label_values(&[code]);
        }
        for result in ["overridden", "unchanged", "skipped", "refused"] {
            this.reviews.with_label_values(&[result]);
        }
        Ok(this)
    }

    pub(super) fn begin(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight { metrics: self, began: Instant::now(), code: StatusCode::REQUEST_TIMEOUT }
    }

    /// Leaves out a pod whose requests stay, so that a second review of it counts nothing twice.
    pub(super) fn count_requests(&self, plan: &SizingPlan) {
        let [before, after] = [plan.before(), plan.after()].map(|pod| {
            Resource::ALL.map(|it| pod.sizes.get(it).request.unwrap_or_default().millis())
        });
        let is_sane = |millis: &i128| (0..=LARGEST_COUNTED_REQUEST).contains(millis);
        if before == after || !before.iter().chain(&after).all(is_sane) {
            return;
        }
        for (stage, [cpu, memory]) in [before, after].into_iter().enumerate() {
            self.requested.cpu[stage].inc_by(cpu as f64 / 1000.0);
            self.requested.memory[stage].inc_by(memory as f64 / 1000.0);
        }
    }

    /// `None` is a refusal.
    pub(super) fn count_review(&self, mutation: Option<&Mutation>) {
        let result = match mutation {
            None => "refused",
            Some(Mutation { warnings, .. }) if !warnings.is_empty() => "skipped",
            Some(Mutation { patch: Some(_), .. }) => "overridden",
            Some(_) => "unchanged",
        };
        self.reviews.with_label_values(&[result]).inc();
    }
}

/// Counts a request when it is dropped, which also happens to one that is abandoned.
pub(super) struct InFlight<'a> {
    metrics: &'a WebhookMetrics,
    began: Instant,
    code: StatusCode,
}

impl InFlight<'_> {
    pub(super) fn end(mut self, code: StatusCode) {
        self.code = code;
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.metrics.in_flight.dec();
        self.metrics.latency.observe(self.began.elapsed().as_secs_f64());
        self.metrics.requests.with_label_values(&[self.code.as_str()]).inc();
    }
}
