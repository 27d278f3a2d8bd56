//! What a drain does with each pod, and what that asks of PodDisruptionBudgets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use machinist_api::keys;
use machinist_api::meta::annotation;
use machinist_api::rollout::RolloutPolicy;
use machinist_runtime::Key;

use crate::objects::{Budget, Pod};
use crate::words::later;

const MIRROR: &str = "kubernetes.io/config.mirror";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
const MANAGER_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "machinist"), ("app.kubernetes.io/component", "manager")];
/// How long past its grace period a pod of a node that is not Ready is waited for.
const LOST_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Treatment {
    /// It may stay through the reboot.
    Leave,
    Evict,
    /// It is terminating.
    Await,
    /// Evicting it would lose something, for this reason.
    Refuse(String),
    /// The manager's own, which goes once all others have, and is not waited for.
    EvictLast,
}

/// One node's drain.
#[derive(Clone, Copy)]
pub(crate) struct Drain<'a> {
    pub(crate) policy: &'a RolloutPolicy,
    /// The manager's.
    pub(crate) namespace: &'a str,
    pub(crate) is_node_ready: bool,
    pub(crate) began: Timestamp,
    pub(crate) now: Timestamp,
}

/// What draining a node would ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Demand {
    /// How many running pods each budget would lose.
    pub(crate) pods: BTreeMap<Key, i32>,
    pub(crate) has_refused_pod: bool,
}

impl Drain<'_> {
    pub(crate) fn treatment(self, pod: &Pod) -> Treatment {
        if pod.is_finished() || pod.daemon_set().is_some() || annotation(pod, MIRROR).is_some() {
            return Treatment::Leave;
        }
        let is_ours = pod.metadata.namespace.as_deref() == Some(self.namespace);
        let has_label = |(key, value)| pod.labels().get(key).is_some_and(|it: &String| it == value);
        if is_ours && MANAGER_LABELS.into_iter().all(has_label) {
            return self.of_manager(pod);
        }
        if let Some(end) = &pod.metadata.deletion_timestamp {
            let is_lost = !self.is_node_ready && later(end.0, LOST_AFTER) <= self.now;
            return if is_lost { Treatment::Leave } else { Treatment::Await };
        }
        let is_build = is_ours && pod.labels().contains_key(keys::EPHEMERAL);
        if is_build || annotation(pod, SAFE_TO_EVICT) == Some("true") {
            return Treatment::Evict;
        }
        // An emptyDir in memory would not outlive the reboot anyway.
        let mut volumes = pod.spec.volumes.iter();
        let on_disk =
            volumes.find(|it| it.empty_dir.as_ref().is_some_and(|it| it.medium.is_empty()));
        let (loss, field) = match on_disk {
            _ if pod.controller().is_none() && !self.policy.evict_unmanaged_pods => {
                ("has no controller that would create it again".to_owned(), "evictUnmanagedPods")
            }
            Some(volume) if !self.policy.delete_empty_dir_data => (
                format!("would lose the data of its emptyDir {}", volume.name),
                "deleteEmptyDirData",
            ),
            _ => return Treatment::Evict,
        };
        Treatment::Refuse(format!(
            "Pod {} {loss}. Delete it, annotate it {SAFE_TO_EVICT}=true, or set the policy's \
             rollout.{field}",
            Key::of(pod)
        ))
    }

    /// Only a manager can uncordon the node. So it goes only if it could come back to this node,
    /// and one that has come back stays.
    fn of_manager(self, pod: &Pod) -> Treatment {
        let tolerates_cordon = pod.spec.tolerations.iter().any(|it| {
            matches!(&*it.key, "" | CORDON_TAINT) && matches!(&*it.effect, "" | "NoSchedule")
        });
        // Both times are rounded to seconds, in opposite directions.
        let created = pod.creation_timestamp().map(|it| later(it.0, Duration::from_secs(1)));
        let is_older = created.is_some_and(|created| created < self.began);
        match tolerates_cordon && is_older && pod.metadata.deletion_timestamp.is_none() {
            true => Treatment::EvictLast,
            false => Treatment::Leave,
        }
    }

    /// `budgets` gives those of a namespace.
    pub(crate) fn demand(self, pods: &[Pod], budgets: &dyn Fn(&str) -> Vec<Arc<Budget>>) -> Demand {
        let mut demand = Demand::default();
        for pod in pods {
            match self.treatment(pod) {
                Treatment::Refuse(_) => demand.has_refused_pod = true,
                Treatment::Evict if pod.status.phase != "Pending" => {
                    let covering = covering(pod, budgets).into_iter();
                    covering.for_each(|budget| *demand.pods.entry(budget).or_default() += 1);
                }
                _ => {}
            }
        }
        demand
    }
}

/// The budgets that select a pod.
pub(crate) fn covering(pod: &Pod, budgets: &dyn Fn(&str) -> Vec<Arc<Budget>>) -> Vec<Key> {
    let selects = |budget: &&Arc<Budget>| {
        let selector = budget.spec.selector.clone().and_then(|it| Selector::try_from(it).ok());
        selector.is_some_and(|selector| selector.matches(pod.labels()))
    };
    let budgets = budgets(pod.metadata.namespace.as_deref().unwrap_or_default());
    budgets.iter().filter(selects).map(|budget| Key::of(&**budget)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn treatment(policy: Value, is_node_ready: bool, edit: &Value) -> String {
        let owner = json!({"apiVersion": "v1", "kind": "ReplicaSet", "name": "a", "uid": "1", "controller": true});
        let created = "2026-01-01T00:00:00Z";
        let mut pod = json!({"metadata": {
            "namespace": "own", "name": "a", "ownerReferences": [owner], "creationTimestamp": created,
        }});
        json_patch::merge(&mut pod, edit);
        let (began, now) = ("2026-01-01T01:00:00Z", "2026-01-01T02:00:00Z");
        let drain = Drain {
            policy: &from_value(policy).unwrap(),
            namespace: "own",
            is_node_ready,
            began: began.parse().unwrap(),
            now: now.parse().unwrap(),
        };
        format!("{:?}", drain.treatment(&from_value(pod).unwrap()))
    }

    #[test]
    fn by_default_a_drain_loses_no_pod_and_no_data() {
        let meta = |field: &str, value| json!({"metadata": {field: value}});
        let bare = meta("ownerReferences", json!([]));
        let scratch =
            |medium| json!({"spec": {"volumes": [{"name": "v", "emptyDir": {"medium": medium}}]}});
        let with = |mut a: Value, b: Value| {
            json_patch::merge(&mut a, &b);
            a
        };
        let daemon = json!([{"apiVersion": "v1", "kind": "DaemonSet", "name": "a", "uid": "1", "controller": true}]);
        let manager = meta("labels", json!(BTreeMap::from(MANAGER_LABELS)));
        let tolerant =
            with(manager.clone(), json!({"spec": {"tolerations": [{"key": CORDON_TAINT}]}}));
        let ending = |time| meta("deletionTimestamp", json!(format!("2026-01-01T{time}Z")));
        for (edit, expected) in [
            (json!({}), "Evict"),
            (with(meta("ownerReferences", daemon), scratch("")), "Leave"),
            (with(bare.clone(), meta("annotations", json!({MIRROR: "1"}))), "Leave"),
            (with(bare.clone(), json!({"status": {"phase": "Succeeded"}})), "Leave"),
            (with(bare.clone(), ending("01:00:00")), "Await"),
            (bare.clone(), "Refuse(\"Pod own/a has no controller"),
            (scratch(""), "Refuse(\"Pod own/a would lose the data of its emptyDir v"),
            (scratch("Memory"), "Evict"),
            (with(scratch(""), meta("annotations", json!({SAFE_TO_EVICT: "true"}))), "Evict"),
            (with(scratch(""), meta("labels", json!({keys::EPHEMERAL: ""}))), "Evict"),
            (manager.clone(), "Leave"),
            (with(manager, meta("namespace", json!("other"))), "Evict"),
            (tolerant.clone(), "EvictLast"),
            (with(tolerant, meta("creationTimestamp", json!("2026-01-01T01:00:00Z"))), "Leave"),
        ] {
            let found = treatment(json!({}), true, &edit);
            assert!(
                found == expected || expected.contains('(') && found.starts_with(expected),
                "{edit}: {found}"
            );
        }
        assert_eq!(treatment(json!({"evictUnmanagedPods": true}), true, &bare), "Evict");
        assert_eq!(treatment(json!({"deleteEmptyDirData": true}), true, &scratch("")), "Evict");
        let both = with(bare, scratch(""));
        assert!(treatment(json!({"evictUnmanagedPods": true}), true, &both).contains("emptyDir"));
        assert_eq!(treatment(json!({}), false, &ending("01:58:00")), "Leave");
        assert_eq!(treatment(json!({}), false, &ending("01:59:30")), "Await");
    }
}
