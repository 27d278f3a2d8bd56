//! Says in each ResourceOverride's status whether the webhook can use it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use machinist_api::autoscaling::ResourceOverrideStatus;
use machinist_api::conditions::{Verdict, set_verdict};
use machinist_runtime::{
    Controller, ControllerContext, Filter, Informer, Key, SyncContext, Syncer, Writer,
};
use machinist_sizing::{OPT_IN_LABEL, exemption, validate_namespaced};
use serde_json::json;

use crate::conditions::{self, ConditionCause};
use crate::watched::{NamespacedPolicy, OptedIn};

const NAME: &str = "resource-override-status";

pub(crate) fn controller(context: &ControllerContext, workers: usize) -> Controller {
    let (policies, namespaces) =
        (context.factories().custom.informer::<NamespacedPolicy>(), OptedIn::informer(context));
    let listed = policies.clone();
    let policies_in = move |namespace: &OptedIn| {
        listed.list_in(&namespace.name_any()).iter().map(|it| Key::of(&**it)).collect()
    };
    let run_level_changed = |old: &OptedIn, new: &OptedIn| old.run_level() != new.run_level();
    Controller::builder(context, NAME)
        .informer(&policies, Filter::all())
        .informer(&namespaces, Filter::all().on_update(run_level_changed).to_keys(policies_in))
        .workers(workers)
        .recorder(context.recorder(NAME))
        .build(StatusSyncer {
            policies,
            namespaces,
            own_namespace: context.namespace().into(),
            writer: context.writer(NAME),
        })
}

struct StatusSyncer {
    policies: Informer<NamespacedPolicy>,
    namespaces: Informer<OptedIn>,
    own_namespace: String,
    writer: Writer,
}

impl StatusSyncer {
    /// Why the webhook is not called for the pods of `namespace`.
    fn obstacle(&self, namespace: &str, is_opted_in: bool) -> Option<ConditionCause> {
        let cached = self.namespaces.last_good(&Key::cluster(namespace));
        let run_level = cached.as_deref().and_then(OptedIn::run_level);
        if is_opted_in {
            let message = exemption(namespace, run_level, &self.own_namespace)?;
            Some(ConditionCause::new("NamespaceExempt", message))
        } else {
            let message = format!("the namespace lacks the label {OPT_IN_LABEL}=true");
            Some(ConditionCause::new("NamespaceNotOptedIn", message))
        }
    }
}

impl Syncer for StatusSyncer {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let key = &context.key;
        let Some(policy) = self.policies.get(key)? else { return Ok(()) };
        let is_cached = self.namespaces.last_good(&Key::cluster(&key.namespace)).is_some();
        if assess(&policy, self.obstacle(&key.namespace, is_cached)).0 == policy.status {
            return Ok(());
        }
        // A namespace that was made a moment ago may not be in the cache yet.
        let is_opted_in = is_cached || OptedIn::is_so(&self.writer, &key.namespace).await?;
        let (status, new_causes) = assess(&policy, self.obstacle(&key.namespace, is_opted_in));
        if status == policy.status {
            return Ok(());
        }
        let patch = conditions::status_patch(&policy.metadata, json!(status));
        let written =
            self.writer.patch_status::<NamespacedPolicy>(key, Patch::Merge(&patch)).await?;
        for fault in new_causes {
            context.recorder.warning(&*policy, fault.reason, fault.message);
        }
        self.policies.wait_for_version(&written.metadata).await;
        Ok(())
    }
}

/// The status, and the faults that it newly reports.
fn assess(
    policy: &NamespacedPolicy,
    ignored: Option<ConditionCause>,
) -> (ResourceOverrideStatus, Vec<ConditionCause>) {
    let invalid = validate_namespaced(&policy.spec)
        .err()
        .map(|cause| ConditionCause::new("InvalidParameters", cause));
    let verdict = match invalid.as_ref().or(ignored.as_ref()) {
        Some(fault) => Verdict::stalled(fault.reason, &fault.message),
        None => Verdict::ready("Accepted", "It is valid, and its namespace has opted in"),
    };
    let (mut all, mut new_causes) = (policy.status.conditions.clone(), Vec::new());
    for (type_, fault) in [("ValidationFailure", invalid), ("Ignored", ignored)] {
        if conditions::set_fault(&mut all, type_, fault.as_ref(), policy.metadata.generation) {
            new_causes.extend(fault);
        }
    }
    let observed_generation = policy.metadata.generation;
    set_verdict(&mut all, &verdict, observed_generation, Timestamp::now());
    (ResourceOverrideStatus { conditions: all, observed_generation }, new_causes)
}
