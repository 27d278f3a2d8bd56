//! The `ocl_*` metrics. Gauges mirror the objects; counters move when a status is written.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{BuildState, MachineOSBuild};
use prometheus::core::{MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::base_polls::PollAnswer;
use crate::status::{ConditionValue, WAITING_FOR_MINIMUM_AGE};
use crate::transition::BuildTransition;

const POOL: &[&str] = &["pool"];
const POOL_AND_STATE: &[&str] = &["pool", "state"];
const STATES: [&str; 7] =
    ["pending", "building", "succeeded", "failed", "interrupted", "active", "pushing"];

pub(crate) struct Metrics {
    pub(crate) configs: IntGauge,
    pub(crate) degraded: IntGaugeVec,
    base_update: IntGaugeVec,
    base_update_waiting: IntGaugeVec,
    base_check_failing: IntGaugeVec,
    build_state: IntGaugeVec,
    job_state: IntGaugeVec,
    push_state: IntGaugeVec,
    start: IntGaugeVec,
    end: IntGaugeVec,
    active: IntGaugeVec,
    updated_nodes: IntGaugeVec,
    total_nodes: IntGaugeVec,
    builds: IntCounterVec,
    pushes: IntCounterVec,
    pub(crate) retries: IntCounterVec,
    pub(crate) config_changes: IntCounterVec,
    duration: HistogramVec,
    queue_duration: HistogramVec,
    push_duration: HistogramVec,
}

fn state_label(state: BuildState) -> &'static str {
    match state {
        BuildState::Prepared => "pending",
        BuildState::Building => "building",
        BuildState::Succeeded => "succeeded",
        BuildState::Failed => "failed",
        BuildState::Interrupted => "interrupted",
    }
}

/// Removes a pool's series, except the one with the state `keep`.
fn clear<T: MetricVecBuilder>(metric: &MetricVec<T>, pool: &str, keep: Option<&str>) {
    // An error only means that there is no such series.
    let _ = metric.remove_label_values(&[pool]);
    for state in STATES.into_iter().filter(|state| Some(*state) != keep) {
        let _ = metric.remove_label_values(&[pool, state]);
    }
}

/// Leaves a pool with at most one series.
fn set_only(gauge: &IntGaugeVec, pool: &str, series: Option<(&str, i64)>) {
    clear(gauge, pool, series.map(|(state, _)| state));
    if let Some((state, value)) = series {
        gauge.with_label_values(&[pool, state]).set(value);
    }
}

impl Metrics {
    pub(crate) fn new(registry: &machinist_runtime::Metrics) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(format!("ocl_{name}"), help);
        let gauge =
            |name, labels, help| registry.register(IntGaugeVec::new(opts(name, help), labels)?);
        let counter =
            |name, labels, help| registry.register(IntCounterVec::new(opts(name, help), labels)?);
        let histogram = |name, labels, help, buckets: &[u16]| {
            let buckets = buckets.iter().copied().map(f64::from).collect();
            let opts = HistogramOpts::from(opts(name, help)).buckets(buckets);
            registry.register(HistogramVec::new(opts, labels)?)
        };
        let own_gauge = |name: &str, help: &str| {
            registry.register(IntGaugeVec::new(Opts::new(format!("machinist_{name}"), help), POOL)?)
        };
        Ok(Self {
            configs: registry.register(IntGauge::new("mco_mosc_count", "MachineOSConfigs")?)?,
            degraded: own_gauge("build_degraded", "1 while the pool has ImageBuildDegraded")?,
            base_update: own_gauge(
                "base_update_available",
                "1 while the base's tag names a newer digest than the current image is built on",
            )?,
            base_update_waiting: own_gauge(
                "base_update_waiting",
                "1 while that digest only waits for its minimum age",
            )?,
            base_check_failing: own_gauge(
                "base_check_failing",
                "1 if the last request for the base's tag failed",
            )?,
            build_state: gauge("build_state", POOL_AND_STATE, "1 for the current build's state")?,
            job_state: gauge("build_job_state", POOL_AND_STATE, "1 for the state of its Job")?,
            push_state: gauge("image_push_state", POOL_AND_STATE, "1 for the state of its push")?,
            start: gauge("build_start_timestamp_seconds", POOL, "When it began")?,
            end: gauge("build_end_timestamp_seconds", POOL_AND_STATE, "When it ended")?,
            active: gauge("active_builds", POOL, "Builds that have not ended")?,
            updated_nodes: gauge("rollout_updated_nodes", POOL, "The pool's updated machines")?,
            total_nodes: gauge("rollout_total_nodes", POOL, "The pool's machines")?,
            builds: counter("build_total", POOL_AND_STATE, "Builds that have ended")?,
            pushes: counter("image_push_total", POOL_AND_STATE, "Pushes that have ended")?,
            retries: counter("build_retries_total", POOL, "Further attempts of Jobs")?,
            config_changes: counter("config_change_total", POOL, "Changes of the current build")?,
            duration: histogram(
                "build_duration_seconds",
                POOL_AND_STATE,
                "From a build's creation to its end",
                &[60, 180, 300, 600, 900, 1200, 1800, 2400, 3000, 3600],
            )?,
            queue_duration: histogram(
                "build_queue_duration_seconds",
                POOL,
                "From a build's creation until it is building",
                &[5, 15, 30, 60, 120, 300, 600],
            )?,
            push_duration: histogram(
                "image_push_duration_seconds",
                POOL_AND_STATE,
                "From when a build is building to its end",
                &[10, 30, 60, 120, 180, 300, 600],
            )?,
        })
    }

    /// Sets the gauges of a pool from its current build.
    pub(crate) fn show(&self, pool: &MachineConfigPool, build: Option<&MachineOSBuild>) {
        let name = pool.metadata.name.as_deref().unwrap_or_default();
        let set = |gauge: &IntGaugeVec, value: i64| gauge.with_label_values(&[name]).set(value);
        let machines = pool.status.as_ref();
        set(&self.total_nodes, machines.map_or(0, |status| status.machine_count.into()));
        set(&self.updated_nodes, machines.map_or(0, |status| status.updated_machine_count.into()));

        // Prometheus sees no increase in a counter that appears at 1.
        for state in ["succeeded", "failed"] {
            self.pushes.with_label_values(&[name, state]);
            self.builds.with_label_values(&[name, state]);
        }
        self.builds.with_label_values(&[name, "interrupted"]);
        self.retries.with_label_values(&[name]);
        self.config_changes.with_label_values(&[name]);

        let state = build.map(|build| build.state().unwrap_or(BuildState::Prepared));
        let status = build.and_then(|build| build.status.as_ref());
        set(&self.active, state.is_some_and(|state| !state.has_ended()).into());
        match status.and_then(|status| status.build_start.as_ref()) {
            Some(start) => set(&self.start, start.0.as_second()),
            None => clear(&self.start, name, None),
        }
        let label = state.map(state_label);
        let end = status.and_then(|status| Some(status.build_end.as_ref()?.0.as_second()));
        set_only(&self.build_state, name, label.map(|label| (label, 1)));
        set_only(&self.end, name, label.zip(end));

        let stage = |running| match state? {
            BuildState::Prepared | BuildState::Building => Some((running, 1)),
            BuildState::Succeeded => Some(("succeeded", 1)),
            BuildState::Failed | BuildState::Interrupted => Some(("failed", 1)),
        };
        let has_job = status.is_some_and(|status| status.builder.is_some());
        set_only(&self.job_state, name, if has_job { stage("active") } else { None });
        set_only(&self.push_state, name, stage("pushing"));
    }

    /// Sets the gauges of a pool's base. A pool without the condition has none.
    pub(crate) fn show_base(
        &self,
        pool: &str,
        condition: Option<&ConditionValue>,
        answer: Option<&PollAnswer>,
    ) {
        for (gauge, value) in [
            (&self.base_update, condition.map(ConditionValue::is_true)),
            (&self.base_update_waiting, condition.map(|it| it.reason == WAITING_FOR_MINIMUM_AGE)),
            (&self.base_check_failing, answer.map(|answer| answer.digest.is_err())),
        ] {
            match value {
                Some(value) => gauge.with_label_values(&[pool]).set(value.into()),
                None => drop(gauge.remove_label_values(&[pool])),
            }
        }
    }

    /// Counts a build's move from its state in `before` to that of `transition`.
    pub(crate) fn count(&self, pool: &str, before: &MachineOSBuild, transition: &BuildTransition) {
        let state = transition.state();
        let since = |time: Option<&Time>| {
            time.map_or(0.0, |time| Timestamp::now().duration_since(time.0).as_secs_f64().max(0.0))
        };
        let age = since(before.metadata.creation_timestamp.as_ref());
        if state == BuildState::Building {
            self.queue_duration.with_label_values(&[pool]).observe(age);
        }
        if !state.has_ended() {
            return;
        }
        let labels = [pool, state_label(state)];
        self.builds.with_label_values(&labels).inc();
        self.duration.with_label_values(&labels).observe(age);
        // A build that reuses a foundation pushes its image without passing through `Building`.
        if before.state() == Some(BuildState::Building)
            || matches!(transition, BuildTransition::Built { .. })
        {
            let labels =
                [pool, if state == BuildState::Succeeded { "succeeded" } else { "failed" }];
            self.pushes.with_label_values(&labels).inc();
            let duration = since(before.state_condition().map(|(_, c)| &c.last_transition_time));
            self.push_duration.with_label_values(&labels).observe(duration);
        }
    }

    pub(crate) fn forget(&self, pool: &str) {
        self.show_base(pool, None, None);
        let states = [&self.build_state, &self.job_state, &self.push_state, &self.end];
        let numbers = [&self.start, &self.active, &self.updated_nodes, &self.total_nodes];
        for gauge in states.into_iter().chain(numbers).chain([&self.degraded]) {
            clear(gauge, pool, None);
        }
        for counter in [&self.builds, &self.pushes, &self.retries, &self.config_changes] {
            clear(counter, pool, None);
        }
        for histogram in [&self.duration, &self.queue_duration, &self.push_duration] {
            clear(histogram, pool, None);
        }
    }
}
