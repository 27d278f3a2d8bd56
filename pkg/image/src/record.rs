//! The labels by which an image says how it was made. `docs/reference/stored-formats.md` fixes their
//! format.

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
pub(crate) const PROVISIONAL_FILES: &str = "machinist.provisional-files";
/// On the image that a Job pushes.
pub(crate) const JOB: &str = "machinist.job";
/// On a provisional image, and so on most Jobs' results: the UID and creation time of its build.
pub(crate) const JOB_UID: &str = "machinist.job.uid";
pub(crate) const JOB_STARTED: &str = "machinist.job.started";
/// On the same images: a hash of the UID of the build's MachineOSConfig.
pub(crate) const JOB_CONFIG: &str = "machinist.job.config";
/// The IDs of the keys whose signatures the image makes its nodes require, with commas between.
pub(crate) const TRUSTED_KEYS: &str = "machinist.trusted-keys";
const BASE_CONFIG: &str = "machinist.base.config";
const ARCHITECTURES: &str = "machinist.base.architectures";
const JOB_FILES: &str = "machinist.foundation.files";
const FOUNDATION_HASH: &str = "machinist.foundation.hash";
const JOB_RENDER: &str = "machinist.foundation.render";
const JOB_CHANGES: &str = "machinist.foundation.job";

/// What an image's foundation is made of.
#[derive(Clone, Debug)]
pub struct FoundationRecord {
    /// The base image, by digest.
    pub base: Reference,
    /// The hash of the foundation's inputs. Without a Job, the hex part of the base's digest.
    pub foundation_hash: String,
    /// The rendered MachineConfig that the Job's steps saw, if there was a Job.
    pub job_render: Option<String>,
    /// The base's architectures that were chosen. Empty if the image has all, or a Job built it.
    pub(crate) architectures: BTreeSet<String>,
    /// `None` without a Job, or if its last stage started from another image.
    pub(crate) job_changes: Option<JobChanges>,
    /// A hash of the files and units that the Job's steps saw, if that is known.
    pub(crate) job_files: Option<String>,
    /// `None` without a Job, since the image's own config then gives the base's.
    pub(crate) base_config: Option<BaseConfig>,
}

/// What it takes to get the base back out of a Job's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BaseConfig {
    pub(crate) config: Config,
    /// Whether the base is in an index, and so may have architectures that the Job's result lacks.
    pub(crate) is_in_index: bool,
}

impl BaseConfig {
    pub(crate) fn new(config: &Config, is_in_index: bool) -> Self {
        let mut config = config.clone();
        // A base may be one of our images, whose labels would nest.
        config.config.labels.retain(|name, _| !name.starts_with(PREFIX));
        Self { config, is_in_index }
    }
}

/// What a Job did on top of the provisional layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobChanges {
    /// How many of the foundation's layers, counted from the top, are the Job's.
    pub(crate) layers: usize,
    /// The paths of the provisional layer that it changed or removed.
    pub(crate) overridden: BTreeSet<String>,
}

impl FoundationRecord {
    pub(crate) fn of_base(base: &Reference) -> Self {
        let foundation_hash =
            base.digest().map(|digest| digest.parts().1).unwrap_or_default().to_owned();
        Self {
            base: base.clone(),
            foundation_hash,
            job_render: None,
            architectures: BTreeSet::new(),
            job_changes: None,
            job_files: None,
            base_config: None,
        }
    }

    /// Reads the labels. `None` unless they describe the top layer, since any image that is built
    /// from ours inherits them.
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
            architectures: (labels.get(ARCHITECTURES).into_iter())
                .flat_map(|list| list.split(',').map(str::to_owned))
                .collect(),
            job_changes,
            job_files: labels.get(JOB_FILES).cloned(),
            base_config: labels.get(BASE_CONFIG).and_then(|json| serde_json::from_str(json).ok()),
        })
    }

    /// Replaces any labels of ours.
    pub(crate) fn write(&self, labels: &mut Labels, content: &Content, config_layer: &str) {
        labels.retain(|name, _| !name.starts_with(PREFIX));
        let architectures = Vec::from_iter(self.architectures.iter().cloned()).join(",");
        let ours = [
            (RENDER, Some(content.name.clone())),
            ("machineconfigpool", Some(content.pool.clone())),
            ("baseOSContainerImage", Some(self.base.to_string())),
            (BASE, Some(self.base.to_string())),
            (ARCHITECTURES, Some(architectures).filter(|list| !list.is_empty())),
            (CONFIG_LAYER, Some(config_layer.to_owned())),
            (FOUNDATION_HASH, Some(self.foundation_hash.clone())),
            (JOB_RENDER, self.job_render.clone()),
            (JOB_CHANGES, self.job_changes.as_ref().map(|changes| json!(changes).to_string())),
            (JOB_FILES, self.job_files.clone()),
            (BASE_CONFIG, self.base_config.as_ref().map(|config| json!(config).to_string())),
        ];
        labels.extend(ours.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    }
}
