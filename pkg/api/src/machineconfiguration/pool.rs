use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RENDER_DEGRADED, or_default};
use crate::conditions::{self, READY, STALLED, Update};

/// Which MachineConfigs and nodes belong to the pool.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfigPool",
    shortname = "mcp",
    doc = "A set of machines that share one configuration.",
    status = "MachineConfigPoolStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Config","type":"string","jsonPath":".spec.configuration.name"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"RenderDegraded","type":"string","jsonPath":".status.conditions[?(@.type==\"RenderDegraded\")].status"}"#,
    printcolumn = r#"{"name":"BuildDegraded","type":"string","jsonPath":".status.conditions[?(@.type==\"ImageBuildDegraded\")].status"}"#,
    printcolumn = r#"{"name":"Paused","type":"boolean","jsonPath":".spec.paused"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::schema::unused_fields(&["maxUnavailable", "pinnedImageSets"]))]
pub struct MachineConfigPoolSpec {
    /// The render that the pool's machines should have. The render controller writes it.
    #[serde(deserialize_with = "or_default")]
    pub configuration: Configuration,
    /// Selects the MachineConfigs to merge. It must not be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_config_selector: Option<LabelSelector>,
    /// Selects the pool's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// A stream of base images. It cannot be combined with a MachineConfig's osImageURL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_image_stream: Option<OsImageStream>,
    /// Holds new images back from the pool's nodes. Rendering goes on.
    #[serde(deserialize_with = "or_default")]
    pub paused: bool,
}

/// A rendered MachineConfig and its inputs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Configuration {
    /// The name of the rendered MachineConfig. Empty before the first render.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The MachineConfigs that were merged, in that order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<Source>,
}

/// A reference to one input of a render.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Source {
    /// The input's API group and version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// The input's kind.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// The input's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

/// A reference to a stream of base images.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct OsImageStream {
    /// The stream's name, a DNS subdomain.
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")
    )]
    pub name: String,
}

/// The state of the pool. Only a node controller, such as OpenShift's, writes the counts.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct MachineConfigPoolStatus {
    /// Ready, Reconciling and Stalled, which describe rendering; RenderDegraded, ImageBuildDegraded and other controllers' conditions.
    pub conditions: Vec<Condition>,
    /// The render that all of the pool's machines have.
    pub configuration: Configuration,
    /// How many machines failed to update.
    pub degraded_machine_count: i32,
    /// How many machines the pool has.
    pub machine_count: i32,
    /// The generation that the conditions describe, or -1 until a controller has seen the pool.
    pub observed_generation: i64,
    /// How many machines are updated and ready.
    pub ready_machine_count: i32,
    /// How many machines are not ready.
    pub unavailable_machine_count: i32,
    /// How many machines have the desired render.
    pub updated_machine_count: i32,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// When the status last changed.
    pub last_transition_time: Option<Time>,
    /// The cause, for people.
    pub message: String,
    /// The cause, for programs.
    pub reason: String,
    /// True, False or Unknown.
    pub status: String,
    /// The aspect that is described.
    #[serde(rename = "type")]
    pub type_: String,
}

impl Condition {
    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

impl MachineConfigPool {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        conditions::find(&self.status.as_ref()?.conditions, type_)
    }

    /// Sets a condition in this copy, and says whether that changed it.
    pub fn set_condition(&mut self, update: Update, now: Timestamp) -> bool {
        conditions::set(&mut self.status.get_or_insert_default().conditions, update, now)
    }

    /// Removes a condition from this copy, and says whether it was there.
    pub fn remove_condition(&mut self, type_: &str) -> bool {
        self.status.as_mut().is_some_and(|status| conditions::remove(&mut status.conditions, type_))
    }

    /// Whether `spec.configuration` is the render of the pool's MachineConfigs.
    ///
    /// OpenShift's render controller writes no `Ready` condition. A pool without that condition is
    /// ready if it names a render and is not `RenderDegraded`.
    pub fn is_ready(&self) -> bool {
        match self.condition(READY) {
            Some(ready) => ready.is_true() && self.is_observed(),
            None => !self.spec.configuration.name.is_empty() && self.stalled().is_none(),
        }
    }

    /// Why the pool cannot be rendered until somebody changes something.
    pub fn stalled(&self) -> Option<&str> {
        let condition = match self.condition(READY) {
            Some(_) if !self.is_observed() => return None,
            Some(_) => self.condition(STALLED)?,
            None => self.condition(RENDER_DEGRADED)?,
        };
        condition.is_true().then_some(&condition.message)
    }

    fn is_observed(&self) -> bool {
        self.status.as_ref().map(|status| status.observed_generation) == self.metadata.generation
    }

    /// A merge patch of the status subresource that stores this copy's conditions.
    ///
    /// Several controllers share the list, and a patch can only replace all of it. The patch
    /// therefore carries this copy's resourceVersion: if that is stale, it fails with a conflict.
    pub fn conditions_patch(&self) -> Value {
        json!({
            "metadata": {"resourceVersion": self.metadata.resource_version},
            "status": {"conditions": self.status.as_ref().map(|status| &status.conditions)},
        })
    }

    /// The [patch](Self::conditions_patch) that sets one condition, or `None` if nothing would
    /// change.
    pub fn condition_patch(&self, update: Update, now: Timestamp) -> Option<Value> {
        let mut pool = self.clone();
        pool.set_condition(update, now).then(|| pool.conditions_patch())
    }
}
