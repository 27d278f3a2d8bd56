//! The webhook's pods, which know why a rollout waits where their workload only counts them.

use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use machinist_runtime::{ControllerContext, Filter, Informer, Key};
use serde::Deserialize;
use serde_json::Value;

use crate::names::OPERAND;

/// Names the ClusterResourceOverride, as a pod's owner reference does not.
pub(super) const OWNER_ANNOTATION: &str =
    "clusterresourceoverride.operator.autoscaling.openshift.io/owner";

#[derive(Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub(super) struct OperandPod {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl OperandPod {
    pub(super) fn informer(context: &ControllerContext) -> Informer<Self> {
        context.factories().kube_namespaced.with_label(OPERAND, "true").informer()
    }

    /// Wakes the owner when a pod comes or goes, and when its trouble begins, changes or ends.
    pub(super) fn filter() -> Filter<Self> {
        Filter::<Self>::all().on_update(|old, new| old.trouble() != new.trouble()).to_keys(|pod| {
            pod.annotations().get(OWNER_ANNOTATION).map(Key::cluster).into_iter().collect()
        })
    }

    /// What keeps the pod from running, if that is more than time.
    pub(super) fn trouble(&self) -> Option<String> {
        if self.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let items = |list: &str| self.status[list].as_array().into_iter().flatten();
        let unscheduled = items("conditions")
            .filter(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let waiting = items("containerStatuses").map(|container| &container["state"]["waiting"]);
        let (reason, message) = unscheduled
            .chain(waiting)
            .filter_map(|state| Some((state["reason"].as_str()?, state["message"].as_str()?)))
            .next()?;
        Some(format!("pod {}: {reason}: {message:.500}", self.name_any()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_needs_mending_is_trouble() {
        let waiting = |state| json!({"containerStatuses": [{"state": {"waiting": state}}]});
        let condition = |type_| json!({"conditions": [{"type": type_, "status": "False", "reason": "A", "message": "b"}]});
        for (status, expected) in [
            (json!({}), None),
            (waiting(json!({"reason": "ContainerCreating"})), None),
            (condition("Ready"), None),
            (condition("PodScheduled"), Some("pod p: A: b")),
            (waiting(json!({"reason": "C", "message": "d"})), Some("pod p: C: d")),
        ] {
            let pod: OperandPod =
                from_value(json!({"metadata": {"name": "p"}, "status": status})).unwrap();
            assert_eq!(pod.trouble().as_deref(), expected, "{status}");
        }
    }
}
