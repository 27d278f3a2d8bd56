//! Other controllers' kinds, with only the fields that builds read.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::{batch, core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) type_: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = batch::v1::Job)]
#[serde(default)]
pub(crate) struct Job {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: JobStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobStatus {
    pub(crate) active: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) uncounted_terminated_pods: Option<IgnoredAny>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Pod)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodStatus {
    /// Set when the pod as a whole was ended, as by eviction.
    pub(crate) message: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    pub(crate) state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerState {
    pub(crate) waiting: Option<StateDetails>,
    pub(crate) terminated: Option<StateDetails>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateDetails {
    pub(crate) exit_code: i32,
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Node)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    pub(crate) allocatable: BTreeMap<String, String>,
}

/// Ends the name of a Secret's entry that holds a signing key.
pub(crate) const KEY_SUFFIX: &str = ".key";
/// Ends the name of the entry that holds that key's password.
pub(crate) const PASSWORD_SUFFIX: &str = ".password";

/// Of a Secret's data, only registry credentials and signing keys are kept.
#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Secret)]
#[serde(default)]
pub(crate) struct Secret {
    pub(crate) metadata: ObjectMeta,
    #[serde(rename = "type")]
    pub(crate) type_: String,
    #[serde(deserialize_with = "kept_entries")]
    data: BTreeMap<String, ByteString>,
}

/// Other entries, such as Helm's releases, can be large, and are passed over undecoded.
fn kept_entries<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, ByteString>, D::Error> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = BTreeMap<String, ByteString>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let kept = [".dockerconfigjson", ".dockercfg", KEY_SUFFIX, PASSWORD_SUFFIX];
            let mut entries = BTreeMap::new();
            while let Some(name) = map.next_key::<String>()? {
                if kept.iter().any(|suffix| name.ends_with(suffix)) {
                    let value = map.next_value::<Option<ByteString>>()?;
                    entries.insert(name, value.unwrap_or_default());
                } else {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(entries)
        }
    }
    deserializer.deserialize_map(Entries)
}

impl Secret {
    pub(crate) fn value(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|bytes| bytes.0.as_slice())
    }

    /// Each entry `NAME.key`, by its `NAME`.
    pub(crate) fn signing_keys(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().filter_map(|(name, it)| Some((name.strip_suffix(KEY_SUFFIX)?, &*it.0)))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secret").field("name", &self.metadata.name).finish_non_exhaustive()
    }
}
