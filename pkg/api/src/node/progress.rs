//! What the rollout controller remembers about a node's update. The agent reads none of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Target};

/// A turn to be disrupted, of which a pool has `maxUnavailable` at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    /// It is greater than that of the node's earlier slots.
    pub id: i64,
    /// Whether the node still holds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// Whether the node is cordoned while it holds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cordons: bool,
    /// Whether the node is one of its target's canaries.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_canary: bool,
    /// Whether the cluster has no other node, so that a drain would be of no use.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_alone: bool,
}

/// A node as it was just before its update.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    /// The kernel's ID of that boot.
    #[serde(rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// The DaemonSets whose pods were not ready. The gate does not wait for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unready_daemon_sets: Vec<String>,
    /// The ends of the IDs of DaemonSets' containers. A pod that still reports one after a reboot
    /// has an outdated status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containers: Vec<String>,
}

/// An image that has failed on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// The image.
    pub image: Target,
    /// How it failed.
    pub cause: Cause,
}

/// The pause after attempts that have failed in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Backoff {
    /// How many there were.
    #[schemars(range(max = 1_000_000))]
    pub attempts: u32,
    /// Why the last one failed.
    pub cause: Cause,
    /// When the next may begin. If this is absent, only a user can ask for another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// After a failed pull: the revision of `spec.secrets`. Another revision ends the pause.
    #[serde(rename = "secretsRevision", skip_serializing_if = "Option::is_none")]
    pub secrets_revision: Option<String>,
}
