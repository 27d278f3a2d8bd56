//! How a host differs from its image.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The configured paths and units that differ on the host from the image that is in effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Drift {
    /// How many differ.
    pub count: u32,
    /// The first 20 of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<DriftItem>,
    /// Why the host could not be compared with its image, or not in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Drift {
    /// How many items a status lists.
    pub const MAX_ITEMS: usize = 20;
}

/// A path or a unit that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DriftItem {
    /// The path, or the unit's name.
    pub name: String,
    /// What the host has done to it.
    pub change: DriftChange,
}

/// See [`DriftItem::change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
#[expect(missing_docs, reason = "a description of each would turn the CRD's enum into a oneOf")]
pub enum DriftChange {
    Modified,
    Deleted,
    Added,
    ModeChanged,
    OwnerChanged,
    Enabled,
    Disabled,
    Masked,
    Unmasked,
}
