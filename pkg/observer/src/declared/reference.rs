//! The objects that an observer names.

use std::fmt;

use machinist_api::keys::CHECKSUM_PREFIX;
use machinist_api::observer::{ConfigMapFile, ObservedSource, RolledWorkload};

use crate::engine::checksum;

/// With a dash and eight digits, this fills the 63 characters of an annotation's name.
const LONGEST_HINT: usize = 54;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reference {
    pub(super) api_version: String,
    pub(super) kind: String,
    /// `None` is the observer's own, or none for a cluster-scoped kind.
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl Reference {
    pub(super) fn source(source: &ObservedSource, own_namespace: &str) -> Self {
        let namespace = source.namespace.clone().filter(|namespace| namespace != own_namespace);
        Self { namespace, ..Self::local(&source.api_version, &source.kind, &source.object_name) }
    }

    pub(super) fn config_map(file: &ConfigMapFile) -> Self {
        Self::local("v1", "ConfigMap", &file.name)
    }

    pub(super) fn workload(workload: &RolledWorkload) -> Self {
        Self::local("apps/v1", workload.kind.as_str(), &workload.name)
    }

    fn local(api_version: &str, kind: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: None,
            name: name.into(),
        }
    }

    pub(super) fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.kind == "Secret"
    }

    /// The pod-template annotation for the checksum of this object, or of one file in it.
    ///
    /// It does not depend on the observer, so observers that share an object and a workload roll it once.
    pub(super) fn checksum_annotation(&self, file: Option<&str>) -> String {
        let hint = format!("{}.{}", self.kind.to_lowercase(), self.name).replace([':', '@'], "-");
        let hint: String = hint.chars().take(LONGEST_HINT).collect();
        let hash = checksum(&format!("{} {self} {}", self.api_version, file.unwrap_or_default()));
        format!("{CHECKSUM_PREFIX}{hint}-{}", &hash[..8])
    }
}

/// Checksums are made from this text, so a change to it would roll every workload.
impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{} {namespace}/{}", self.kind, self.name),
            None => write!(formatter, "{} {}", self.kind, self.name),
        }
    }
}
