//! The labels by which an image says how it was made. `docs/registries.md` fixes their format.

use std::collections::BTreeSet;

use machinist_registry::{
    Reference,
    oci::{Config, Labels},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Content;

const PREFIX: &str = "machinist.";
pub(crate) const RENDER: &str = "machineconfig";
pub(crate) const BASE: &str = "machinist.base";
pub(crate) const CONFIG_LAYER: &str = "machinist.config-layer";
pub(crate) const PROVISIONAL_LAYER: &str = "machinist.provisional-layer";
const FOUNDATION_HASH: &str = "machinist.foundation.hash";
const JOB_RENDER: &str = "machinist.foundation.render";
const JOB_CHANGES: &str = "machinist.foundation.job";

/// What an image's foundation is made of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The base image, by digest.
    pub base: Reference,
    /// The hash of the foundation's inputs. Without a Job, the hex part of the base's digest.
    pub foundation_hash: String,
    /// The rendered MachineConfig that the Job's steps saw, if there was a Job.
    pub job_render: Option<String>,
    /// `None` without a Job, or if its last stage started from another image.
    pub(crate) job_changes: Option<JobChanges>,
}

/// What a Job did on top of the provisional layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobChanges {
    /// How many of the foundation's layers, counted from the top, are the Job's.
    pub(crate) layers: usize,
    /// The paths of the provisional layer that it changed or removed.
    pub(crate) overridden: BTreeSet<String>,
    /// A hash of what the provisional layer had at those paths.
    pub(crate) fingerprint: String,
}

impl Record {
    pub(crate) fn of_base(base: &Reference) -> Self {
        let foundation_hash =
            base.digest().map(|digest| digest.parts().1).unwrap_or_default().to_owned();
        Self { base: base.clone(), foundation_hash, job_render: None, job_changes: None }
    }

    /// `None` unless the top layer is the one that the labels speak of: they are inherited by
    /// any image that someone builds from ours.
    pub(crate) fn read(config: &Config) -> Option<Self> {
        let labels = &config.config.labels;
        let (top, foundation) = config.rootfs.diff_ids.split_last()?;
        let job_changes: Option<JobChanges> =
            labels.get(JOB_CHANGES).map(|json| serde_json::from_str(json)).transpose().ok()?;
        let is_sound = labels.get(CONFIG_LAYER)? == top.as_str()
            && job_changes.as_ref().is_none_or(|job| job.layers <= foundation.len());
        is_sound.then_some(Self {
            base: labels.get(BASE)?.parse().ok()?,
            foundation_hash: labels.get(FOUNDATION_HASH)?.clone(),
            job_render: labels.get(JOB_RENDER).cloned(),
            job_changes,
        })
    }

    /// Replaces any labels of ours.
    pub(crate) fn write(&self, labels: &mut Labels, content: &Content, config_layer: &str) {
        labels.retain(|name, _| !name.starts_with(PREFIX));
        let ours = [
            (RENDER, Some(content.name.clone())),
            ("machineconfigpool", Some(content.pool.clone())),
            ("baseOSContainerImage", Some(self.base.to_string())),
            (BASE, Some(self.base.to_string())),
            (CONFIG_LAYER, Some(config_layer.to_owned())),
            (FOUNDATION_HASH, Some(self.foundation_hash.clone())),
            (JOB_RENDER, self.job_render.clone()),
            (JOB_CHANGES, self.job_changes.as_ref().map(|changes| json!(changes).to_string())),
        ];
        labels.extend(ours.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    }
}
