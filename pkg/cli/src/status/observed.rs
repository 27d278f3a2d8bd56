//! The objects that `status` has read.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use machinist_api::originals::Original;
use machinist_runtime::from_json;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Each set of objects that the summary is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Pools,
    OsConfigs,
    Builds,
    Policies,
    ClusterOverride,
    Overrides,
    Observers,
    SinkResource,
    SinkConfigMap,
    SinkDeployment,
    Lease,
    /// The Leases of a program that a controller replaces.
    Original(Original),
}

/// The objects of a part, or why they could not be read.
pub(super) type Reading = Result<Vec<DynamicObject>, String>;

pub(super) struct Observed(pub(super) BTreeMap<Part, Reading>);

impl Observed {
    pub(super) fn covers(&self, part: Part) -> bool {
        self.0.contains_key(&part)
    }

    pub(super) fn objects(&self, part: Part) -> &[DynamicObject] {
        self.0.get(&part).and_then(|reading| reading.as_deref().ok()).unwrap_or_default()
    }

    pub(super) fn errors(&self, parts: &[Part]) -> Vec<String> {
        parts.iter().filter_map(|part| self.0.get(part)?.as_ref().err().cloned()).collect()
    }

    pub(super) fn decode<K: DeserializeOwned>(
        &self,
        part: Part,
        errors: &mut Vec<String>,
    ) -> BTreeMap<String, K> {
        errors.extend(self.errors(&[part]));
        let decode = |object: &DynamicObject| match from_json(&json!(object).to_string()) {
            Ok(decoded) => Some((object.name_any(), decoded)),
            Err(error) => {
                errors.push(format!("cannot decode {}: {error}", object.name_any()));
                None
            }
        };
        self.objects(part).iter().filter_map(decode).collect()
    }
}
