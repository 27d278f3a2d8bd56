//! Kubernetes' own kinds, with only the fields that a rollout reads.

use k8s_openapi::api::core::v1::{self, Taint};
use k8s_openapi::api::policy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde::de::IgnoredAny;

const CONTROL_PLANE_LABELS: [&str; 2] =
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Node)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    pub(crate) unschedulable: bool,
    pub(crate) taints: Vec<Taint>,
}

/// The few facts that matter, since a cluster can have thousands of nodes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "ReportedStatus")]
struct NodeStatus {
    is_ready: bool,
    has_disk_pressure: bool,
    boot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReportedStatus {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl From<ReportedStatus> for NodeStatus {
    fn from(ReportedStatus { conditions, node_info }: ReportedStatus) -> Self {
        Self {
            is_ready: is_true(&conditions, "Ready") && !is_true(&conditions, "NetworkUnavailable"),
            has_disk_pressure: is_true(&conditions, "DiskPressure"),
            boot_id: node_info.boot_id,
        }
    }
}

impl Node {
    pub(crate) fn is_ready(&self) -> bool {
        self.status.is_ready
    }

    /// A Node stays `Ready` for most of a minute after its kubelet has stopped.
    pub(crate) fn is_ready_in(&self, boot_id: &str) -> bool {
        self.is_ready() && (self.status.boot_id.is_empty() || self.status.boot_id == boot_id)
    }

    pub(crate) fn is_available(&self) -> bool {
        self.is_ready() && !self.status.has_disk_pressure && !self.spec.unschedulable
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        CONTROL_PLANE_LABELS.iter().any(|label| self.labels().contains_key(*label))
    }

    pub(crate) fn zone(&self) -> Option<&String> {
        self.labels().get("topology.kubernetes.io/zone")
    }

    /// Whether more than a heartbeat lies between two versions.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let (a, b) = (&self.metadata, &other.metadata);
        (&a.uid, &a.labels, &a.annotations, &a.deletion_timestamp, &self.spec, &self.status)
            != (
                &b.uid,
                &b.labels,
                &b.annotations,
                &b.deletion_timestamp,
                &other.spec,
                &other.status,
            )
    }
}

/// Never cached: a node's pods are listed when it is about to be updated.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: PodSpec,
    pub(crate) status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodSpec {
    pub(crate) volumes: Vec<Volume>,
    pub(crate) tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Volume {
    pub(crate) name: String,
    pub(crate) empty_dir: Option<EmptyDir>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct EmptyDir {
    pub(crate) medium: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Toleration {
    pub(crate) key: String,
    pub(crate) effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodStatus {
    pub(crate) phase: String,
    conditions: Vec<Condition>,
    pub(crate) container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    #[serde(rename = "containerID")]
    pub(crate) container_id: String,
    pub(crate) state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerState {
    pub(crate) running: Option<IgnoredAny>,
}

impl Pod {
    pub(crate) fn is_ready(&self) -> bool {
        is_true(&self.status.conditions, "Ready")
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub(crate) fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    /// As `namespace/name`.
    pub(crate) fn daemon_set(&self) -> Option<String> {
        let owner = self.controller().filter(|owner| owner.kind == "DaemonSet")?;
        Some(format!("{}/{}", self.metadata.namespace.as_deref().unwrap_or_default(), owner.name))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = policy::v1::PodDisruptionBudget)]
#[serde(default)]
pub(crate) struct Budget {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: BudgetSpec,
    pub(crate) status: BudgetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct BudgetSpec {
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BudgetStatus {
    pub(crate) disruptions_allowed: i32,
}
