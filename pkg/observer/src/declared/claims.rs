//! Which observer owns each path of a ConfigMap's files.
//!
//! The claims are an annotation of the ConfigMap. So they change in one write with the file, only
//! an observer that may write the file can make one, and all who learn of one could have read it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use machinist_api::keys::OBSERVED_PATHS;
use machinist_api::meta::annotation;
use machinist_api::observer::ConfigObserver;
use serde_json::json;

use crate::engine::{ConfigMap, path};

/// By path, the observer's [`owner_id`].
type Owners = BTreeMap<String, String>;

/// `NAME/UID`. A deleted observer's values become the user's, so a later observer of the same name
/// must not remove them.
pub(super) fn owner_id(observer: &ConfigObserver) -> String {
    format!("{}/{}", observer.name_any(), observer.uid().unwrap_or_default())
}

pub(super) fn name_of(owner_id: &str) -> &str {
    owner_id.split_once('/').map_or(owner_id, |(name, _)| name)
}

/// The claims on one file. Those on the ConfigMap's other files are kept as they are.
pub(super) struct Claims<'a> {
    file: &'a str,
    owners: Owners,
    other_files: BTreeMap<String, Owners>,
}

impl<'a> Claims<'a> {
    /// An annotation that does not parse counts as absent: each observer then claims its paths again.
    pub(super) fn of(config_map: &ConfigMap, file: &'a str) -> Self {
        let stored = annotation(config_map, OBSERVED_PATHS).unwrap_or_default();
        let mut files: BTreeMap<String, Owners> = serde_json::from_str(stored).unwrap_or_default();
        Self { file, owners: files.remove(file).unwrap_or_default(), other_files: files }
    }

    /// Withdraws the claims of `observer`, and returns their paths.
    pub(super) fn release(&mut self, observer: &str) -> Vec<String> {
        let released = self.owners.extract_if(.., |_, owner| owner == observer);
        released.map(|(path, _)| path).collect()
    }

    /// The paths and owners of the claims that overlap `path`.
    pub(super) fn overlapping(&self, path: &str) -> impl Iterator<Item = (&String, &String)> {
        self.owners.iter().filter(move |(claimed, _)| path::overlap(claimed, path))
    }

    /// Replaces any claims that overlap `path`.
    pub(super) fn claim(&mut self, path: &str, observer: &str) {
        self.owners.retain(|claimed, _| !path::overlap(claimed, path));
        self.owners.insert(path.to_owned(), observer.to_owned());
    }

    pub(super) fn into_annotation(self) -> Option<String> {
        let mut files = self.other_files;
        if !self.owners.is_empty() {
            files.insert(self.file.to_owned(), self.owners);
        }
        (!files.is_empty()).then(|| json!(files).to_string())
    }
}
