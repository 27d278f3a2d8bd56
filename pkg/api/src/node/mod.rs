//! MachineOSNode, of `machinist.dev/v1alpha1`: all that passes between the rollout controller and
//! a node's agent.
//!
//! The controller stores a [`Request`] in the spec, and the agent answers with an [`Attempt`] of the
//! same ID. The agent acts on nothing else, and makes one attempt for each ID. A request that leaves
//! the spec is withdrawn.

mod drift;
mod progress;
mod secrets;
mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::drift::*;
pub use self::progress::*;
pub use self::secrets::*;
pub use self::status::*;
use crate::period::Period;
use crate::rollout::LiveRule;

/// What the rollout controller does with a node, and asks of its agent.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machinist.dev",
    version = "v1alpha1",
    kind = "MachineOSNode",
    status = "MachineOSNodeStatus",
    shortname = "mosn",
    derive = "Default",
    derive = "PartialEq",
    doc = "The OS image of the node that has the same name. machinist writes this object.",
    printcolumn = r#"{"name":"Pool","type":"string","jsonPath":".spec.pool"}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".status.image"}"#,
    printcolumn = r#"{"name":"Step","type":"string","jsonPath":".spec.step"}"#,
    printcolumn = r#"{"name":"Waiting For","type":"string","jsonPath":".spec.waitingFor.message"}"#,
    printcolumn = r#"{"name":"Booted","type":"string","priority":1,"jsonPath":".status.booted.reference"}"#,
    printcolumn = r#"{"name":"Target","type":"string","priority":1,"jsonPath":".spec.target.reference"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineOSNodeSpec {
    /// The node's MachineConfigPool.
    pub pool: String,
    /// The image that the node should run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// How far the node is on its way to the target. A step is stored before it is taken.
    pub step: Step,
    /// When the step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// What keeps the node from its next step, or why it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Cause>,
    /// What the agent should do now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Request>,
    /// The values of the pool's Secrets, encrypted so that only this node's agent can read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<SealedSecrets>,
    /// The UID of the object that this spec was written to. A restored backup has another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_for: Option<String>,
    /// The last image that the node ran without a failure. It returns to this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Target>,
    /// If `previous` was applied live: the digest of the image that the node had booted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_booted: Option<String>,
    /// Whether the node goes to its target because another image has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_returning: bool,
    /// The node's latest turn to be disrupted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    /// When the node must have answered the request, and passed the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// What the gate compares the updated node with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// The image that failed on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The attempts at the target that failed through no fault of the image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// The pool's `round` when the node last failed. A later round lets it try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<i64>,
}

impl MachineOSNode {
    /// Whether the spec comes from a backup, and so describes a drain that may have been undone.
    pub fn is_restored(&self) -> bool {
        self.spec.written_for.is_some() && self.spec.written_for != self.metadata.uid
    }

    /// The request that the agent may act on.
    pub fn request(&self) -> Option<&Request> {
        self.spec.request.as_ref().filter(|_| !self.is_restored())
    }
}

/// An image that a node should run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Target {
    /// The image, by digest.
    pub reference: String,
    /// If the image is an index: the digests of its manifests, one of which bootc reports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<String>,
    /// The rendered MachineConfig that the image was built from, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub render: Option<String>,
}

impl Target {
    /// The digest of the reference.
    pub fn digest(&self) -> &str {
        self.reference.rsplit_once('@').map_or("", |(_, digest)| digest)
    }

    /// Whether a host's image is this one, under whatever name the host has it.
    pub fn is(&self, image: &HostImage) -> bool {
        let pulled = image.reference.rsplit_once('@').map(|(_, digest)| digest);
        let digests = pulled.into_iter().chain([&*image.digest]);
        digests
            .filter(|digest| !digest.is_empty())
            .any(|digest| digest == self.digest() || self.manifests.iter().any(|it| it == digest))
    }
}

/// How far a node is on its way to its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a description of each would turn the CRD's enum into a oneOf")]
pub enum Step {
    #[default]
    Idle,
    Staging,
    Staged,
    Draining,
    Rebooting,
    ApplyingLive,
    Verifying,
    Soaking,
    RollingBack,
    Failed,
}

/// Why something waits or has failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    /// The cause, in one CamelCase word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}

/// What the agent should do with the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// Tells this request from every other one to this node, also after a restore from a backup.
    pub id: String,
    /// Prepare: decide how the node can reach the target, and stage it if bootc can lock it.
    /// Reboot: the node is drained, so stage the target if need be, and boot it.
    /// ApplyLive: apply the target to the running node, and stage it for the next boot.
    /// Verify: the controller has seen the node on the target, so stop its rollback timer, and keep
    /// reporting its health.
    /// Cancel: answer once no earlier request can take effect.
    /// Release: the node leaves the rollout, so remove its secret files, and then do as for Cancel.
    pub action: Action,
    /// With Prepare and ApplyLive: the policy's `rollout.live`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub live: Vec<LiveRule>,
    /// With Reboot: how long after its boot the node rolls itself back, unless this request has been
    /// replaced. With ApplyLive: how long the agent may take to reach the API server after the
    /// change, before it undoes that. If this is absent, the node does not go back by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::positive_schema")]
    pub roll_back_after: Option<Period>,
    /// Whether the target is the image that the node ran before a failed update. The agent then
    /// needs no registry, if the host still has that image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
}

/// See [`Request::action`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
#[expect(missing_docs, reason = "a description of each would turn the CRD's enum into a oneOf")]
pub enum Action {
    Prepare,
    Reboot,
    ApplyLive,
    Verify,
    Cancel,
    Release,
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![MachineOSNode::crd()]
}
