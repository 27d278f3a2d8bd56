//! Writes `spec.observedConfig` of the OpenShiftControllerManager, and its degraded condition.

use anyhow::anyhow;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::Patch;
use kube::core::ObjectMeta;
use machinist_api::conditions::{self, Update};
use machinist_api::config::{
    OpenShiftControllerManager as Operator, OperatorCondition, SINGLETON_NAME,
};
use machinist_runtime::{
    Controller, ControllerContext, Filter, Key, Requeue, SyncContext, Syncer, Writer, Written,
    json_patch,
};
use serde_json::{Value, json};

use super::observing::{Content, DEGRADED, Observing, WRITE_ERROR, change_note, write_failure};
use crate::COMPONENT;
use crate::engine::{Config, is_outdated};
use crate::openshift::framework::Notice;
use crate::openshift::watched::Watched;

/// The Go operator's, so that either can take over the other's condition.
const FIELD_MANAGER: &str = "openshift-controller-manager-ConfigObserver";

pub(super) fn controller(context: &ControllerContext, observing: Observing) -> Controller {
    let sink = ResourceSink {
        operator: Watched::new(context, Key::cluster(SINGLETON_NAME)),
        writer: Writer::new(context.clients().client(COMPONENT), FIELD_MANAGER),
        observing,
    };
    sink.observing
        .controller(context, "config-observer-resource")
        .informer(&sink.operator.informer, Filter::all().singleton())
        .build(sink)
}

struct ResourceSink {
    observing: Observing,
    operator: Watched<Operator>,
    writer: Writer,
}

impl Syncer for ResourceSink {
    async fn sync(&self, _: SyncContext) -> anyhow::Result<()> {
        let Some(operator) = self.operator.informer.get(&self.operator.key)? else {
            self.observing.finish(None);
            return Ok(());
        };
        let condition =
            operator.status.conditions.iter().find(|condition| condition.type_ == DEGRADED);
        let config = Config(operator.spec.observed_config.clone().unwrap_or_default());
        let stored = Content { config, errors: condition.and_then(errors_of) };

        let (mut outcome, mut notices) = self.observing.desired(&stored).await?;

        let mut latest = operator.metadata.clone();
        let mut failure = None;
        if outcome.config != stored.config {
            match self.write_config(&latest, &outcome.config).await {
                Ok(written) => {
                    latest = written.metadata;
                    let note = change_note(&stored.config, &outcome.config);
                    tracing::info!(reason = "ObservedConfigChanged", "{note}");
                    self.observing.recorder.normal(&*operator, "ObservedConfigChanged", note);
                    self.record(&operator, notices.drain(..));
                }
                Err(error) if is_outdated(&error) => return Err(Requeue.into()),
                Err(error) => {
                    let message = write_failure(&error);
                    self.observing.report_failure(&*operator, WRITE_ERROR, &message);
                    outcome = Content { config: stored.config, errors: Some(message.clone()) };
                    notices.clear();
                    failure = Some(message);
                }
            }
        }
        if outcome.errors != stored.errors {
            let errors = outcome.errors.as_deref().unwrap_or_default();
            latest = match self
                .write_condition(&latest, degraded(errors, condition, Timestamp::now()))
                .await
            {
                Err(error) if is_outdated(&error) => return Err(Requeue.into()),
                written => written?.metadata,
            };
            self.record(&operator, notices.drain(..));
        }

        self.observing.now_holds(&outcome);
        if latest.resource_version != operator.metadata.resource_version {
            self.operator.informer.wait_for_version(&latest).await;
        }
        if let Some(message) = failure {
            return Err(anyhow!(message));
        }
        self.observing.finish(outcome.errors.as_deref());
        Ok(())
    }
}

impl ResourceSink {
    async fn write_config(&self, current: &ObjectMeta, config: &Config) -> kube::Result<Written> {
        // A merge patch would keep the keys that are no longer observed.
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": current.resource_version},
            {"op": "add", "path": "/spec/observedConfig", "value": config},
        ]);
        self.writer.patch::<Operator>(&self.operator.key, json_patch(patch)?).await
    }

    async fn write_condition(
        &self,
        current: &ObjectMeta,
        condition: Value,
    ) -> kube::Result<Written> {
        let status = json!({
            "apiVersion": Operator::api_version(&()),
            "kind": Operator::kind(&()),
            "metadata": {"name": current.name, "resourceVersion": current.resource_version},
            "status": {"conditions": [condition]},
        });
        self.writer.patch_status::<Operator>(&self.operator.key, Patch::Apply(&status)).await
    }

    fn record(&self, operator: &Operator, notices: impl Iterator<Item = Notice>) {
        for Notice { warning, reason, message } in notices {
            match warning {
                true => self.observing.recorder.warning(operator, reason, message),
                false => self.observing.recorder.normal(operator, reason, message),
            }
        }
    }
}

/// The errors that a condition stands for, if it is one that [`degraded`] gives.
fn errors_of(condition: &OperatorCondition) -> Option<String> {
    match (condition.status.as_str(), condition.reason.as_str(), condition.message.is_empty()) {
        ("False", "", true) | ("True", "Error", false) => Some(condition.message.clone()),
        _ => None,
    }
}

fn degraded(errors: &str, current: Option<&OperatorCondition>, now: Timestamp) -> Value {
    let is_true = !errors.is_empty();
    let reason = if is_true { "Error" } else { "" };
    let mut list = Vec::from_iter(current.cloned());
    let update =
        Update { type_: DEGRADED, is_true, reason, message: errors, observed_generation: None };
    conditions::set(&mut list, update, now);
    let OperatorCondition { status, last_transition_time: since, .. } = &list[0];
    let mut condition = json!({"type": DEGRADED, "status": status, "lastTransitionTime": since});
    // Leaving a field out removes it only if nobody else has set it. Then it has to be blanked.
    if is_true || current.is_some_and(|current| current.status == *status) {
        condition["reason"] = json!(reason);
        condition["message"] = json!(errors);
    }
    condition
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let at = |errors, current, second| {
            let condition = degraded(errors, current, Timestamp::from_second(second).unwrap());
            let condition: OperatorCondition = serde_json::from_value(condition).unwrap();
            assert_eq!(errors_of(&condition).unwrap(), errors);
            condition
        };
        let first = at("one", None, 1);
        assert_eq!(
            at("two", Some(&first), 2).last_transition_time.unwrap(),
            "1970-01-01T00:00:01Z"
        );
        assert_eq!(at("", Some(&first), 3).last_transition_time.unwrap(), "1970-01-01T00:00:03Z");
    }
}
