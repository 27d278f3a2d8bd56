//! The base digest that a build stands on.

use machinist_api::os_build::MachineOSConfigSpec;
pub(crate) use machinist_osconfig::{FoundationInputs as Recipe, ignored_containerfiles};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::names::{self, annotation};

/// What a build stands on, stored on it as JSON before anything is pushed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// The base image as the render gives it.
    pub(crate) base: String,
    pub(crate) base_digest: String,
    /// Empty for an image that has every architecture of its base.
    pub(crate) architecture: String,
    /// See [`Recipe::hash`].
    pub(crate) hash: String,
    /// The hash of the MachineOSConfig's spec.
    pub(crate) config_hash: String,
}

impl Record {
    pub(crate) fn new(recipe: &Recipe, base_digest: &str, config: &MachineOSConfigSpec) -> Self {
        Self {
            base: recipe.base.clone(),
            base_digest: base_digest.to_owned(),
            architecture: recipe.architecture.clone(),
            hash: recipe.hash(base_digest),
            config_hash: names::sha256(json!(config).to_string()),
        }
    }

    pub(crate) fn of(holder: &impl kube::Resource) -> Option<Self> {
        serde_json::from_str(annotation(holder, names::FOUNDATION)?).ok()
    }

    pub(crate) fn to_annotation(&self) -> String {
        json!(self).to_string()
    }

    pub(crate) fn follows(&self, recipe: &Recipe) -> bool {
        self.base == recipe.base && self.hash == recipe.hash(&self.base_digest)
    }
}
