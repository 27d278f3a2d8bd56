//! The Prometheus registry, and the metrics that keep controller-runtime's names.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

const RECONCILE_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9,
    1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0,
    25.0, 30.0, 40.0, 50.0, 60.0,
];

type Refresh = Box<dyn Fn() + Send + Sync>;

/// What `/metrics` serves. Clones share one registry.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    refreshers: Arc<Mutex<Vec<Refresh>>>,
    pub(crate) builtin: Arc<Builtin>,
}

impl Metrics {
    /// controller-runtime's buckets for queue and webhook latencies, in seconds.
    pub const LATENCY_BUCKETS: [f64; 12] =
        [1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3];

    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        register(&registry, prometheus::process_collector::ProcessCollector::for_self())?;
        Ok(Self {
            builtin: Arc::new(Builtin::new(&registry)?),
            registry,
            refreshers: Arc::default(),
        })
    }

    /// Adds a metric and hands it back. Fails if its name is taken.
    pub fn register<C: Collector + Clone + 'static>(&self, metric: C) -> prometheus::Result<C> {
        register(&self.registry, metric.clone())?;
        Ok(metric)
    }

    /// Runs `refresh` before each scrape, for gauges that are computed from a cache or a clock.
    ///
    /// Scrapes take turns, so `refresh` may reset a gauge and fill it again.
    pub fn on_scrape(&self, refresh: impl Fn() + Send + Sync + 'static) {
        self.refreshers.lock().push(Box::new(refresh));
    }

    pub(crate) fn encode(&self) -> prometheus::Result<String> {
        let refreshers = self.refreshers.lock();
        refreshers.iter().for_each(|refresh| refresh());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register(registry: &Registry, metric: impl Collector + 'static) -> prometheus::Result<()> {
    registry.register(Box::new(metric))
}

pub(crate) struct Builtin {
    pub(crate) reconciles: IntCounterVec,
    pub(crate) reconcile_errors: IntCounterVec,
    pub(crate) reconcile_panics: IntCounterVec,
    pub(crate) reconcile_timeouts: IntCounterVec,
    pub(crate) terminal_errors: IntCounterVec,
    pub(crate) reconcile_time: HistogramVec,
    pub(crate) max_workers: IntGaugeVec,
    pub(crate) active_workers: IntGaugeVec,
    pub(crate) queue_depth: IntGaugeVec,
    pub(crate) queue_adds: IntCounterVec,
    pub(crate) queue_retries: IntCounterVec,
    pub(crate) queue_duration: HistogramVec,
    pub(crate) work_duration: HistogramVec,
    pub(crate) unfinished_work: GaugeVec,
    pub(crate) longest_running: GaugeVec,
    pub(crate) requests: IntCounterVec,
    pub(crate) leader: IntGaugeVec,
    pub(crate) certificate_reads: IntCounter,
    pub(crate) certificate_errors: IntCounter,
    pub(crate) undecodable: IntGaugeVec,
}

impl Builtin {
    #[rustfmt::skip]
    fn new(registry: &Registry) -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<C>) -> prometheus::Result<C> {
            let metric = metric?;
            register(registry, metric.clone()).map(|()| metric)
        }
        let counter = |name, help, labels: &[&str]| add(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels: &[&str]| add(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let seconds = |name, help, labels: &[&str]| add(registry, GaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels: &[&str], buckets: &[f64]| {
            add(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels))
        };
        let controller = &["controller"];
        let queue = &["name", "controller"];
        let latency = &Metrics::LATENCY_BUCKETS;
        Ok(Self {
            reconciles: counter("controller_runtime_reconcile_total", "Syncs, by result.", &["controller", "result"])?,
            reconcile_errors: counter("controller_runtime_reconcile_errors_total", "Syncs that failed.", controller)?,
            reconcile_panics: counter("controller_runtime_reconcile_panics_total", "Syncs that panicked.", controller)?,
            reconcile_timeouts: counter("controller_runtime_reconcile_timeouts_total", "Syncs that ran out of time.", controller)?,
            terminal_errors: counter("controller_runtime_terminal_reconcile_errors_total", "Failed syncs that are not retried.", controller)?,
            reconcile_time: histogram("controller_runtime_reconcile_time_seconds", "How long a sync took.", controller, &RECONCILE_BUCKETS)?,
            max_workers: gauge("controller_runtime_max_concurrent_reconciles", "Workers that a controller has.", controller)?,
            active_workers: gauge("controller_runtime_active_workers", "Workers that are in a sync.", controller)?,
            queue_depth: gauge("workqueue_depth", "Keys that wait for a worker.", &["name", "controller", "priority"])?,
            queue_adds: counter("workqueue_adds_total", "Keys that were queued.", queue)?,
            queue_retries: counter("workqueue_retries_total", "Keys that were queued with a delay.", queue)?,
            queue_duration: histogram("workqueue_queue_duration_seconds", "How long a key waited for a worker.", queue, latency)?,
            work_duration: histogram("workqueue_work_duration_seconds", "How long a worker held a key.", queue, latency)?,
            unfinished_work: seconds("workqueue_unfinished_work_seconds", "Summed age of the running syncs.", queue)?,
            longest_running: seconds("workqueue_longest_running_processor_seconds", "Age of the oldest running sync.", queue)?,
            requests: counter("rest_client_requests_total", "Requests to the API server.", &["code", "method", "host"])?,
            leader: gauge("leader_election_master_status", "1 while this process holds the lease.", &["name"])?,
            certificate_reads: add(registry, IntCounter::new("certwatcher_read_certificate_total", "Serving certificates that were read."))?,
            certificate_errors: add(registry, IntCounter::new("certwatcher_read_certificate_errors_total", "Serving certificates that could not be read."))?,
            undecodable: gauge("informer_undecodable_objects", "Stored objects that do not decode.", &["kind"])?,
        })
    }
}
