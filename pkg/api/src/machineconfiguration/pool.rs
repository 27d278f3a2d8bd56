use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use kube::core::Selector;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RENDER_DEGRADED, RENDER_FAILED, RENDERED, ROLLOUT_CONDITIONS, or_default};
use crate::conditions::{self, READY, RECONCILING, STALLED, Update};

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
    printcolumn = r#"{"name":"Nodes","type":"integer","priority":1,"jsonPath":".status.machineCount"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","priority":1,"jsonPath":".status.updatedMachineCount"}"#,
    printcolumn = r#"{"name":"Degraded","type":"integer","priority":1,"jsonPath":".status.degradedMachineCount"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::schema::unused_fields(&["pinnedImageSets"]))]
pub struct MachineConfigPoolSpec {
    /// The render that the pool's machines should have. The render controller writes it.
    #[serde(deserialize_with = "or_default")]
    pub configuration: Configuration,
    /// Selects the MachineConfigs to merge. It must not be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_config_selector: Option<LabelSelector>,
    /// How many nodes may be unavailable during a rollout: a number, or a percentage such as "10%".
    /// The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_value")]
    pub max_unavailable: Option<Value>,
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

/// A pool with any value here is stored and rendered. Only its rollout needs a valid one.
fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

impl MachineConfigPoolSpec {
    /// `maxUnavailable` for a pool of this size. As in OpenShift, a percentage rounds down, and the
    /// result is at least 1.
    pub fn max_unavailable(&self, nodes: usize) -> Result<usize, String> {
        let Some(written) = &self.max_unavailable else { return Ok(1) };
        let percent = written.as_str().and_then(|text| text.strip_suffix('%')?.parse::<u64>().ok());
        let share = percent.filter(|it| *it <= 100).map(|it| it * nodes as u64 / 100);
        match written.as_u64().or(share) {
            Some(count) => Ok(usize::try_from(count).unwrap_or(usize::MAX).max(1)),
            None => Err(format!(
                "spec.maxUnavailable: {:.40} is neither a whole number nor a percentage from \"0%\" \
                 to \"100%\"",
                written.to_string()
            )),
        }
    }

    /// What selects the nodes to update. As in OpenShift, an empty selector selects none.
    pub fn rollout_selector(&self) -> Option<Selector> {
        Selector::try_from(self.node_selector.clone()?).ok().filter(|it| !it.selects_all())
    }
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

/// The state of the pool. Only the rollout controller, or OpenShift's node controller, writes the counts.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct MachineConfigPoolStatus {
    /// Ready, Reconciling and Stalled, which describe rendering and, with a rollout, the nodes; RenderDegraded, ImageBuildDegraded and other controllers' conditions.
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
        match self.condition(RENDERED).or(self.condition(READY)) {
            Some(ready) => ready.is_true() && self.is_observed(),
            None => !self.spec.configuration.name.is_empty() && self.stalled().is_none(),
        }
    }

    /// Why the pool cannot be rendered until somebody changes something.
    pub fn stalled(&self) -> Option<&str> {
        if let Some(rendered) = self.condition(RENDERED) {
            let has_failed = self.is_observed() && rendered.reason == RENDER_FAILED;
            return has_failed.then_some(&rendered.message);
        }
        let condition = match self.condition(READY) {
            Some(_) if !self.is_observed() => return None,
            Some(_) => self.condition(STALLED)?,
            None => self.condition(RENDER_DEGRADED)?,
        };
        condition.is_true().then_some(&condition.message)
    }

    /// Whether the render controller has said that it is about to render the pool.
    pub fn is_rendering(&self) -> bool {
        match self.condition(RENDERED) {
            Some(rendered) => !rendered.is_true() && rendered.reason != RENDER_FAILED,
            None => self.condition(RECONCILING).is_some_and(Condition::is_true),
        }
    }

    /// Whether the counts and the conditions about nodes are the rollout controller's.
    pub fn has_rollout_status(&self) -> bool {
        self.condition(RENDERED).is_some()
    }

    /// Removes what the rollout controller wrote from this copy's status, and returns the merge
    /// patch that does the same on the server.
    pub fn remove_rollout_status(&mut self) -> Value {
        for type_ in ROLLOUT_CONDITIONS.into_iter().chain([RENDERED]) {
            self.remove_condition(type_);
        }
        let mut patch = self.conditions_patch();
        for count in
            ["machine", "updatedMachine", "readyMachine", "unavailableMachine", "degradedMachine"]
        {
            patch["status"][format!("{count}Count")] = Value::Null;
        }
        patch["status"]["configuration"] = Value::Null;
        patch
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
