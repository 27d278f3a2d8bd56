//! The sink that is `config.yaml` in a ConfigMap, with the Deployment that mounts it.

use anyhow::anyhow;
use kube::ResourceExt;
use machinist_api::keys::OBSERVATION_ERRORS;
use machinist_api::observer::WorkloadKind;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Key, Requeue, SyncContext, Syncer,
    Terminal, Writer,
};

use super::observing::{
    Content, DEGRADED, Observing, WRITE_ERROR, WRITE_FAILED, change_note, write_failure,
};
use super::watched::Watched;
use crate::COMPONENT;
use crate::engine::{ConfigMap, Document, Format, Plan, Workload, checksum, is_outdated};

const CONFIG_MAP: &str = "openshift-controller-manager-config";
const FILE: &str = "config.yaml";
/// Each is replaced whole.
const OWNED_KEYS: [&str; 3] = ["build", "deployer", "dockerPullSecret"];
const DEPLOYMENT: &str = "openshift-controller-manager";
const CHECKSUM_ANNOTATION: &str = "config-checksum";

pub(super) fn controller(context: &ControllerContext, observing: Observing) -> Controller {
    let key = |name| Key::namespaced(context.namespace(), name);
    let sink = ConfigMapSink {
        config_map: Watched::new(context, key(CONFIG_MAP)),
        deployment: Watched::new(context, key(DEPLOYMENT)),
        writer: context.writer(COMPONENT),
        observing,
    };
    let spec_changed =
        |old: &Workload, new: &Workload| old.metadata.generation != new.metadata.generation;
    sink.observing
        .controller(context, COMPONENT)
        .informer(&sink.config_map.informer, Filter::all().singleton())
        .informer(&sink.deployment.informer, Filter::all().on_update(spec_changed).singleton())
        .build(sink)
}

struct ConfigMapSink {
    observing: Observing,
    config_map: Watched<ConfigMap>,
    deployment: Watched<Workload>,
    writer: Writer,
}

impl Syncer for ConfigMapSink {
    async fn sync(&self, _: SyncContext) -> anyhow::Result<()> {
        let Some(config_map) = self.config_map.informer.get(&self.config_map.key)? else {
            self.observing.finish(None);
            return Ok(());
        };
        let unusable = |cause: String| {
            let error = format!("ConfigMap {}: {FILE}: {cause}", self.config_map.key);
            self.observing.report_failure(&*config_map, DEGRADED, &error);
            Terminal(anyhow!(error))
        };
        let old_text = config_map.text(FILE);
        let document = Document::parse(old_text, Format::SortedYaml).map_err(unusable)?;
        let errors = config_map.annotations().get(OBSERVATION_ERRORS).cloned().unwrap_or_default();
        let stored = Content { config: document.config.only(&OWNED_KEYS), errors: Some(errors) };

        let (desired, _) = self.observing.desired(&stored).await?;
        let new_text = document.text_with(&OWNED_KEYS, &desired.config).map_err(unusable)?;
        let errors = desired.errors.as_deref().filter(|errors| !errors.is_empty());

        let mut plan = Plan::default();
        plan.write(&config_map, (FILE, new_text.as_deref()), (OBSERVATION_ERRORS, errors));
        let deployment = self.deployment.informer.get(&self.deployment.key)?;
        if let Some(deployment) = deployment {
            let sum = checksum(new_text.as_deref().unwrap_or(old_text));
            plan.roll(WorkloadKind::Deployment, &deployment, &[(CHECKSUM_ANNOTATION.into(), sum)]);
        }
        // The Deployment may be right, and the cached ConfigMap behind it.
        if plan.only_rolls() && !self.config_map.is_latest(Some(&config_map.metadata)).await? {
            return Err(Requeue.into());
        }
        let executed = plan.execute(&self.writer).await;
        if let (Err(error), Some(_)) = (&executed, &new_text) {
            self.show_refusal(&config_map, error).await;
        }
        let executed = executed.map_err(|error| self.failure(&config_map, &error))?;
        self.observing.now_holds(&desired);

        // The diff is only logged: an event would be a third request for each change.
        if new_text.is_some() {
            tracing::info!(
                reason = "ObservedConfigChanged",
                "{}",
                change_note(&stored.config, &desired.config)
            );
        }
        if desired.errors != stored.errors
            && let Some(errors) = errors
        {
            tracing::warn!(reason = DEGRADED, errors, "some paths keep their previous values");
            self.observing.recorder.warning(&*config_map, DEGRADED, errors);
        }
        if let Some(written) = executed.config_map {
            self.config_map.informer.wait_for_version(&written).await;
        }
        for (.., rolled) in executed.rolls {
            let rolled = rolled.map_err(|error| self.failure(&config_map, &error))?;
            self.deployment.informer.wait_for_version(&rolled).await;
        }
        self.observing.finish(errors);
        Ok(())
    }
}

impl ConfigMapSink {
    /// A ConfigMap whose data may not change can still say that it is behind.
    async fn show_refusal(&self, config_map: &ConfigMap, error: &kube::Error) {
        let is_refusal = error.is_permanent() && !is_outdated(error);
        // Each write wakes the controller, so a cause whose text varies must not be followed.
        let shown = config_map.annotations().get(OBSERVATION_ERRORS);
        if !is_refusal || shown.is_some_and(|shown| shown.starts_with(WRITE_FAILED)) {
            return;
        }
        let mut plan = Plan::default();
        plan.write(config_map, (FILE, None), (OBSERVATION_ERRORS, Some(&write_failure(error))));
        // If this is refused too, the event and the metric remain.
        let _ = plan.execute(&self.writer).await;
    }

    fn failure(&self, config_map: &ConfigMap, error: &kube::Error) -> anyhow::Error {
        if is_outdated(error) {
            return Requeue.into();
        }
        let message = write_failure(error);
        self.observing.report_failure(config_map, WRITE_ERROR, &message);
        anyhow!(message)
    }
}
