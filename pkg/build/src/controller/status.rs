//! Tells the config, the pool and the metrics how things stand.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use serde_json::json;

use super::pass::{Pass, annotate};
use super::run::note;
use crate::names::{self, annotation};
use crate::plan;
use crate::report::{self, IMAGE_BUILD_DEGRADED, Progress, READY};

impl Pass<'_> {
    pub(super) async fn report(&mut self, progress: Option<&Progress>) -> anyhow::Result<()> {
        self.note_departure();
        let (Some(config), Some(progress)) = (self.live_config(), progress) else {
            return self.release_pool().await;
        };
        let target = self.target_build();
        // The status comes first: it is what users wait for, and a seed must outlive it.
        let config = self.write_status(config, target.as_deref(), progress).await?;
        if let Some(target) = &target {
            self.write_annotations(&config, target, progress).await?;
        }
        self.memory.verified = None;

        let Some(pool) = self.pool.clone().filter(|pool| self.speaks_for(pool)) else {
            return Ok(());
        };
        self.shared.metrics.show(&pool, target.as_deref());
        let before = pool.condition(IMAGE_BUILD_DEGRADED).filter(|condition| condition.is_true());
        let wanted = report::pool_condition(&pool, target.as_deref(), progress);
        let degraded = wanted.as_ref().map_or(before.is_some(), |(degraded, ..)| *degraded);
        self.shared.metrics.degraded.with_label_values(&[pool.name_any()]).set(degraded.into());
        let Some((_, reason, message)) = wanted else { return Ok(()) };
        if self.write_pool_condition(&pool, degraded, reason, &message).await? {
            let events = &self.shared.events;
            if degraded && before.is_none_or(|before| before.reason != reason) {
                events.warning(&*config, "BuildDegraded", note(&message));
            } else if !degraded && before.is_some() {
                events.normal(&*config, "BuildRecovered", message);
            }
        }
        Ok(())
    }

    /// Old clusters may have several configs for one pool, which must not fight over it.
    fn speaks_for(&self, pool: &MachineConfigPool) -> bool {
        let (pool, caches) = (pool.name_any(), &self.shared.caches);
        let names = caches.configs_by_pool.get(&pool).into_iter().map(|config| config.name_any());
        names.min_by_key(|name| *name != pool).is_none_or(|name| name == self.key.name)
    }

    fn note_departure(&mut self) {
        let config = self.live_config();
        let Some(before) = std::mem::replace(&mut self.memory.last_seen, config.clone()) else {
            return;
        };
        let is_gone = config.is_none_or(|config| config.metadata.uid != before.metadata.uid);
        if is_gone {
            self.shared.events.normal(&*before, "ConfigDeleted", "Its builds are being deleted");
        }
        if is_gone || self.pool.is_none() {
            self.shared.metrics.forget(&before.spec.machine_config_pool.name);
        }
    }

    /// A pool must not stay degraded by a config that is gone.
    async fn release_pool(&mut self) -> anyhow::Result<()> {
        let Some(pool) = self.pool.clone() else { return Ok(()) };
        let is_degraded = pool.condition(IMAGE_BUILD_DEGRADED).is_some_and(|c| c.is_true());
        if is_degraded && self.shared.caches.configs_by_pool.get(&pool.name_any()).is_empty() {
            self.confirm().await?;
            let message = format!("Pool {} has no MachineOSConfig", pool.name_any());
            self.write_pool_condition(&pool, false, "NoMachineOSConfig", &message).await?;
        }
        Ok(())
    }

    async fn write_status(
        &mut self,
        config: Arc<MachineOSConfig>,
        target: Option<&MachineOSBuild>,
        progress: &Progress,
    ) -> anyhow::Result<Arc<MachineOSConfig>> {
        let before = config.status.clone().unwrap_or_default();
        let status = report::config_status(&config, target, progress, Timestamp::now());
        if status == before {
            return Ok(config);
        }
        let config = self.patch_config(&config, json!({"status": status})).await?;

        let events = &self.shared.events;
        if let Some(target) =
            target.filter(|_| status.observed_generation != before.observed_generation)
        {
            let note = format!("Its MachineOSBuild is {}", target.name_any());
            events.normal(&*config, "ConfigReconciled", note);
        }
        if let Progress::Blocked(problem) = progress
            && !before.conditions.iter().any(|c| c.type_ == READY && c.reason == problem.reason)
        {
            events.warning(&*config, "ConfigReconcileFailed", note(&problem.message));
        }
        Ok(config)
    }

    async fn write_annotations(
        &mut self,
        config: &MachineOSConfig,
        target: &MachineOSBuild,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let changes = plan::annotation_changes(config, target, progress);
        if changes.is_empty() {
            return Ok(());
        }
        self.patch_config(config, annotate(json!(changes))).await?;

        let before = annotation(config, names::CURRENT_BUILD);
        let before = before.filter(|_| changes.contains_key(names::CURRENT_BUILD));
        if let Some((before, pool)) = before.zip(self.pool.as_deref()) {
            self.shared.metrics.config_changes.with_label_values(&[pool.name_any()]).inc();
            let render = &target.spec.machine_config;
            if self.build(before).is_some_and(|before| before.spec.machine_config != *render) {
                let note = format!("{} is built by {}", render.name, target.name_any());
                self.shared.events.normal(pool, "PoolConfigChanged", note);
            }
        }
        Ok(())
    }

    /// Gives whether that changed anything.
    async fn write_pool_condition(
        &mut self,
        pool: &MachineConfigPool,
        degraded: bool,
        reason: &str,
        message: &str,
    ) -> anyhow::Result<bool> {
        let patch =
            pool.condition_patch(IMAGE_BUILD_DEGRADED, degraded, reason, message, Timestamp::now());
        let Some(patch) = patch else { return Ok(false) };
        let written = self.patch(pool, patch).await?;
        self.expect(&self.shared.caches.pools, &written.metadata);
        Ok(true)
    }
}
