//! What an agent reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Cause, Drift, SecretsStatus};

/// What the node's agent last saw and did. No other agent can write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineOSNodeStatus {
    /// Why the agent cannot update this host, such as a missing bootc.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsupported: Option<Cause>,
    /// What an administrator should know about this host. None of it holds an update back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Cause>,
    /// The kernel's ID of the boot that this status describes.
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// A short name of the image that is in effect, for kubectl's table.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// The image that the host has booted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booted: Option<HostImage>,
    /// The image whose changes have been applied since that boot, without a reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<HostImage>,
    /// The image that bootc has staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<HostImage>,
    /// Whether a reboot would discard the staged image, and not boot it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_staged_locked: bool,
    /// The image that `bootc rollback` would return to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<HostImage>,
    /// The answer to the latest request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// The host's part of the gate, from the end of an update until its Verify request is withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// The agent's key, and what has become of the Secrets on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<SecretsStatus>,
    /// What differs on the host from the image that is in effect. It is absent if nothing does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
}

impl MachineOSNodeStatus {
    /// The image that is in effect: the applied one, or else the booted one.
    pub fn in_effect(&self) -> Option<&HostImage> {
        self.applied.as_ref().or(self.booted.as_ref())
    }
}

/// An image on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostImage {
    /// The name under which the host pulled it.
    pub reference: String,
    /// The digest of its manifest. For an index, that of the host's architecture.
    pub digest: String,
    /// Its label `org.opencontainers.image.version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// The agent's one attempt at a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The request's ID.
    pub id: String,
    /// The request's action.
    pub action: Action,
    /// A Reboot has succeeded once the host has booted the target.
    pub state: AttemptState,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Cause>,
    /// With a failure: whether the image is to blame, because the host fell back from it, or a unit
    /// failed on its files. A failed pull is not the image's fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_image_at_fault: bool,
    /// After Prepare: how the node can reach the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
}

/// How far an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a description of each would turn the CRD's enum into a oneOf")]
pub enum AttemptState {
    Running,
    Succeeded,
    Failed,
}

/// How a node can reach its target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    /// Whether it can do so without a reboot.
    pub is_live: bool,
    /// The units that would restart or reload, or why a reboot is needed.
    pub message: String,
}

/// What only the host can tell about an update.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// Whether systemd has finished starting the host, and no unit is between restarts.
    pub is_started: bool,
    /// Until then: the services that are still starting or restarting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub starting_units: Vec<String>,
    /// The units that have failed, and had not before the update.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub newly_failed_units: Vec<String>,
    /// The booted image's kernel arguments that the kernel command line lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_kernel_arguments: Vec<String>,
}
