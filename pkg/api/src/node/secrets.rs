//! How Secrets' values reach a node. RBAC cannot tell one agent from another, so agents may read no
//! Secret. Each publishes a key, and the controller seals the values of the node's pool to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, MachineOSNode};

/// The reason for a node whose agent has yet to act on `spec.secrets`.
pub const SECRET_NOT_DELIVERED: &str = "SecretNotDelivered";

impl MachineOSNode {
    /// What the agent reports, or else that it is behind. An agent that is down reports nothing.
    pub fn secret_problems(&self) -> Vec<Cause> {
        let status = self.status.as_ref().and_then(|status| status.secrets.as_ref());
        let wanted = self.spec.secrets.as_ref().map(|sealed| &sealed.revision);
        match status {
            Some(status) if !status.problems.is_empty() => status.problems.clone(),
            _ if status.and_then(|status| status.revision.as_ref()) == wanted => Vec::new(),
            _ => vec![Cause {
                reason: SECRET_NOT_DELIVERED.into(),
                message: "the agent has yet to act on the latest change of the Secrets".into(),
            }],
        }
    }
}

/// The values of the pool's Secrets, encrypted so that only this node's agent can read them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SealedSecrets {
    /// Changes with the policy's entries and with the Secrets' resource versions. It is not computed
    /// from any value.
    pub revision: String,
    /// The pool whose Secrets these are.
    pub pool: String,
    /// The agent's key, to which they are sealed.
    pub public_key: String,
    /// The policy's `rollout.secrets`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<SealedFile>,
    /// The logins with which the node pulls its images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<SealedPullSecret>,
}

/// A file that the agent keeps under `/run`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SealedFile {
    /// The file's path.
    pub path: String,
    /// The file's mode.
    pub mode: u32,
    /// The file's owner, unless that is root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The file's group, unless that is root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The file's contents, sealed. If this is absent, a file that the agent wrote earlier stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Why the value is absent, or is the last good one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Cause>,
}

/// The logins with which a node pulls its images.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SealedPullSecret {
    /// Whether the policy names no pull Secret. The host's own login for a registry then comes first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_default: bool,
    /// An auth.json, sealed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Why the value is absent, or is the last good one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Cause>,
}

impl SealedPullSecret {
    /// Stands for the path when the value is sealed and opened.
    pub const PATH: &str = "pullSecret";
}

/// What has become of the Secrets on the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretsStatus {
    /// The agent's X25519 key, to which the controller seals values.
    pub public_key: String,
    /// The revision of `spec.secrets` that the agent has acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The first 8 files that are not as the policy says, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Cause>,
}

impl SecretsStatus {
    /// How many problems a status lists.
    pub const MAX_PROBLEMS: usize = 8;
}
