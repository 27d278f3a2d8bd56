//! Reports a verdict in the statuses of the config, policy and pool, and in events and metrics.

use kube::ResourceExt;
use machinist_api::conditions::{self, READY, Update, Verdict};
use machinist_api::os_build::{BASE_UPDATE_AVAILABLE, BuildState, MachineOSBuild, MachineOSConfig};
use serde_json::json;

use super::Executor;
use crate::job::progress;
use crate::objects::Job;
use crate::snapshot::Snapshot;
use crate::status::{self, ConditionValue, IMAGE_BUILD_DEGRADED};
use crate::transition::{self, BuildTransition};

const NO_CONFIG: &str = "NoMachineOSConfig";

/// The conditions that do not depend on the build. `None` removes one.
pub(crate) struct OtherConditions {
    /// The config's `BaseUpdateAvailable`.
    pub(crate) base_update: Option<ConditionValue>,
    /// The policy's `Pinned`.
    pub(crate) pin: Option<ConditionValue>,
}

impl Executor<'_> {
    pub(super) fn pool_name(&self) -> &str {
        let config = self.snapshot.config.as_ref();
        config.map_or(&self.key.name, |config| &config.spec.machine_config_pool.name)
    }

    /// Writes each status that differs. `verdict` is `None` if there is no config.
    pub(crate) async fn report(
        &mut self,
        wanted: Option<&MachineOSBuild>,
        verdict: Option<Verdict>,
        others: &OtherConditions,
    ) -> anyhow::Result<()> {
        self.note_departure();
        let configs = self.builds.caches.configs_by_pool.get(self.pool_name());
        let Some((config, mut verdict)) = self.snapshot.live_config().cloned().zip(verdict) else {
            return if configs.is_empty() { self.report_no_config().await } else { Ok(()) };
        };
        verdict.message = status::bounded(verdict.message);
        self.write_config_status(&config, wanted, &verdict, others.base_update.as_ref()).await?;
        self.snapshot.notes.confirmed_build = None;

        // Old clusters may have several configs for one pool. Only one writes the pool and policy.
        let names = configs.iter().map(|config| config.name_any());
        if names.min_by_key(|name| name != self.pool_name()).is_some_and(|it| it != self.key.name) {
            return Ok(());
        }
        self.write_policy_status(&verdict, others.pin.as_ref()).await?;
        let Some(pool) = self.snapshot.pool.clone() else { return Ok(()) };
        let (metrics, events) = (&self.builds.metrics, &self.builds.events);
        let before = pool.condition(IMAGE_BUILD_DEGRADED).filter(|condition| condition.is_true());
        let after = status::pool_condition(&pool, &verdict);
        let is_degraded = after.as_ref().map_or(before.is_some(), |(is_true, ..)| *is_true);
        metrics.show(&pool, wanted);
        let answer = self.snapshot.base_answer.as_ref();
        metrics.show_base(&pool.name_any(), others.base_update.as_ref(), answer);
        metrics.degraded.with_label_values(&[pool.name_any()]).set(is_degraded.into());
        if let Some((_, reason, message)) = after
            && self.write_pool_condition(is_degraded, reason, &message).await?
        {
            if is_degraded && before.is_none_or(|before| before.reason != reason) {
                events.warning(&*config, "BuildDegraded", event_note(&message));
            } else if !is_degraded && before.is_some() {
                events.normal(&*config, "BuildRecovered", message);
            }
        }
        Ok(())
    }

    fn note_departure(&mut self) {
        let config = self.snapshot.live_config().cloned();
        let Some(before) = std::mem::replace(&mut self.state.last_seen, config.clone()) else {
            return;
        };
        let is_gone = config.is_none_or(|config| config.metadata.uid != before.metadata.uid);
        if is_gone {
            let note = "Its builds are being deleted. Their images stay";
            self.builds.events.normal(&*before, "ConfigDeleted", note);
        }
        if is_gone || self.snapshot.pool.is_none() {
            self.builds.metrics.forget(&before.spec.machine_config_pool.name);
        }
    }

    /// Reports that a pool has no config: its policy waits, and the pool stops being degraded.
    async fn report_no_config(&mut self) -> anyhow::Result<()> {
        let message = format!("Pool {} has no MachineOSConfig", self.pool_name());
        self.write_policy_status(&Verdict::reconciling(NO_CONFIG, &message), None).await?;
        let condition =
            self.snapshot.pool.as_ref().and_then(|it| it.condition(IMAGE_BUILD_DEGRADED));
        if condition.is_some_and(|condition| condition.is_true()) {
            self.check_inputs().await?;
            self.write_pool_condition(false, NO_CONFIG, &message).await?;
        }
        Ok(())
    }

    async fn write_config_status(
        &mut self,
        config: &MachineOSConfig,
        wanted: Option<&MachineOSBuild>,
        verdict: &Verdict,
        base_update: Option<&ConditionValue>,
    ) -> anyhow::Result<()> {
        let (before, now) = (config.status.clone().unwrap_or_default(), self.snapshot.now);
        let mut status = status::config_status(config, wanted, verdict, now);
        let (list, generation) = (&mut status.conditions, config.metadata.generation);
        status::set_condition(list, BASE_UPDATE_AVAILABLE, base_update, generation, now);
        if status == before {
            return Ok(());
        }
        self.patch_config(config, json!({"status": status})).await?;

        let events = &self.builds.events;
        if let (Some(build), true) =
            (wanted, status.observed_generation != before.observed_generation)
        {
            events.normal(
                config,
                "ConfigReconciled",
                format!("Its MachineOSBuild is {}", build.name_any()),
            );
        }
        let is_news = conditions::find(&before.conditions, READY)
            .is_none_or(|it| it.reason != verdict.reason);
        if status::is_blocked(verdict) && is_news {
            events.warning(config, "ConfigReconcileFailed", event_note(&verdict.message));
        }
        Ok(())
    }

    async fn write_policy_status(
        &mut self,
        verdict: &Verdict,
        pin: Option<&ConditionValue>,
    ) -> anyhow::Result<()> {
        let Some(policy) = self.snapshot.policy.clone() else { return Ok(()) };
        let Snapshot { pool, options, now, .. } = &self.snapshot;
        let of_rollout =
            status::rollout_verdict(&policy, pool.as_deref(), options.has_rollout_controller);
        let status = status::policy_status(&policy, verdict, pin, of_rollout.as_ref(), *now);
        if policy.status.as_ref() != Some(&status) {
            let written = self.patch(&*policy, json!({"status": status})).await?;
            self.expect(&self.builds.caches.policies, &written.metadata);
        }
        Ok(())
    }

    /// Sets the pool's `ImageBuildDegraded`, and returns whether that changed it.
    async fn write_pool_condition(
        &mut self,
        is_true: bool,
        reason: &str,
        message: &str,
    ) -> anyhow::Result<bool> {
        let Some(pool) = self.snapshot.pool.clone() else { return Ok(false) };
        let update =
            Update { type_: IMAGE_BUILD_DEGRADED, is_true, reason, message, ..Update::default() };
        let patch = pool.condition_patch(update, self.snapshot.now);
        let Some(patch) = patch else { return Ok(false) };
        let written = self.patch(&*pool, patch).await?;
        self.expect(&self.builds.caches.pools, &written.metadata);
        Ok(true)
    }

    /// Reports that the config has moved from the build `before` to the build `after`.
    pub(super) fn announce_build_change(&self, before: &str, after: &str) {
        let Some(pool) = self.snapshot.pool.as_deref() else { return };
        self.builds.metrics.config_changes.with_label_values(&[pool.name_any()]).inc();
        let render = |build| Some(&self.snapshot.build(build)?.spec.machine_config.name);
        if let Some((_, new)) = render(before).zip(render(after)).filter(|(old, new)| old != new) {
            self.builds.events.normal(
                pool,
                "PoolConfigChanged",
                format!("{new} is built by {after}"),
            );
        }
    }

    pub(super) fn announce_transition(
        &self,
        before: &MachineOSBuild,
        build: &MachineOSBuild,
        transition: &BuildTransition,
        job: Option<&Job>,
    ) {
        self.builds.metrics.count(self.pool_name(), before, transition);
        let events = &self.builds.events;
        let message = event_note(build.state_condition().map_or("", |(_, it)| &it.message));
        let job_note = job.map(|job| format!("Job {}", job.name_any()));
        let of_job = |reason| job_note.iter().for_each(|note| events.normal(build, reason, note));
        match transition.state() {
            BuildState::Prepared => events.normal(build, "BuildPreparing", message),
            BuildState::Building => {
                of_job("JobStarted");
                events.normal(build, "BuildBuilding", message);
            }
            BuildState::Succeeded => {
                of_job("JobCompleted");
                events.normal(build, "BuildCompleted", build.image().unwrap_or_default());
            }
            BuildState::Failed => {
                if job.is_some_and(|job| progress::state(job) == BuildState::Failed) {
                    events.warning(build, "JobFailed", &message);
                }
                events.warning(build, "BuildFailed", message);
            }
            BuildState::Interrupted => events.warning(build, "BuildInterrupted", message),
        }
        if let Some(warnings) = transition::warnings(build) {
            events.warning(build, "ConfigWarning", event_note(warnings));
        }
    }
}

/// Fits a failure into an event's 1024 bytes. It keeps the cause, at the start, and a step's last
/// lines, at the end.
pub(super) fn event_note(message: &str) -> String {
    const HEAD: usize = 300;
    const TAIL: usize = 700;
    if message.len() <= HEAD + TAIL {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(HEAD)];
    format!("{head} … {}", &message[message.ceil_char_boundary(message.len() - TAIL)..])
}
