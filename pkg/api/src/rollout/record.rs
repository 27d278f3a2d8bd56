//! The images of a pool's rollout. They are in an annotation, so that a backup keeps them.

use serde::{Deserialize, Serialize};

use crate::machineconfiguration::MachineConfigPool;
use crate::node::{Cause, HostImage, Target};
use crate::{keys, meta};

/// What a pool's nodes should run, what they ran, and what they must not get.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutRecord {
    /// The latest image that was handed to the nodes. It may be bad.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// The latest image that all of the nodes ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good: Option<Target>,
    /// The images that have failed, the latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bad: Vec<BadImage>,
    /// The value of [`keys::RETRY`] that was last acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// Grows with each such value. Nodes' failures of earlier rounds no longer count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<i64>,
}

/// An image that no further node gets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BadImage {
    /// The image.
    pub image: Target,
    /// The first node on which it failed.
    pub node: String,
    /// How it failed.
    pub cause: Cause,
}

impl RolloutRecord {
    /// The record that a pool holds, or an empty one.
    pub fn of(pool: &MachineConfigPool) -> Self {
        meta::json_annotation(pool, keys::ROLLOUT).unwrap_or_default()
    }

    /// Why an image is bad, if it is.
    pub fn find_bad(&self, image: &Target) -> Option<&BadImage> {
        self.bad.iter().find(|bad| bad.image.digest() == image.digest())
    }

    /// Whether a host's image is a bad one.
    pub fn is_bad(&self, image: &HostImage) -> bool {
        self.bad.iter().any(|bad| bad.image.is(image))
    }
}
