//! A Secret, as far as nodes may get it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::ByteString;
use k8s_openapi::api::core;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use machinist_api::keys::{CHECKSUM_KEY_SECRET, FOR_NODES};
use serde::Deserialize;

/// The limit on all the values of one pool. Each of its MachineOSNodes holds a copy.
pub(super) const MAX_BYTES: usize = 32 << 10;
/// These give the rights of the manager or of an administrator.
const GUARDED_TYPES: [(&str, &str); 3] = [
    ("kubernetes.io/service-account-token", "a ServiceAccount's token"),
    ("bootstrap.kubernetes.io/token", "a bootstrap token"),
    ("helm.sh/release.v1", "a Helm release"),
];

/// It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Secret)]
#[serde(default)]
pub(crate) struct Secret {
    pub(super) metadata: ObjectMeta,
    #[serde(rename = "type")]
    pub(super) type_: String,
    data: BTreeMap<String, Option<ByteString>>,
    /// The keys whose values [`Self::trim`] has dropped.
    #[serde(skip)]
    too_large: BTreeSet<String>,
}

impl Secret {
    /// Drops the values that no node can get, such as Helm's releases.
    pub(super) fn trim(&mut self) {
        let is_too_large =
            |_: &_, value: &mut Option<ByteString>| value.iter().any(|it| it.0.len() > MAX_BYTES);
        self.too_large = self.data.extract_if(.., is_too_large).map(|(key, _)| key).collect();
    }

    pub(super) fn value(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|value| value.as_ref().map_or(&[][..], |it| &it.0))
    }

    pub(super) fn is_too_large(&self, key: &str) -> bool {
        self.too_large.contains(key)
    }

    /// What it holds that only its owner may release to nodes.
    ///
    /// The manager's signing keys, certificates and kubeconfigs are in the same namespace. They are known by their
    /// form, since the author of a policy could take their names out of it.
    pub(super) fn guarded_contents(&self) -> Option<String> {
        if self.labels().get(FOR_NODES).is_some_and(|value| value == "true") {
            return None;
        }
        if let Some((_, what)) = GUARDED_TYPES.iter().find(|(type_, _)| *type_ == self.type_) {
            return Some((*what).to_owned());
        } else if self.name_any() == CHECKSUM_KEY_SECRET {
            return Some("the manager's key for checksums".into());
        }
        self.data.keys().chain(&self.too_large).find_map(|key| {
            let text = self.value(key).map(String::from_utf8_lossy);
            let holds = |sign| text.as_ref().is_some_and(|text| text.contains(sign));
            if key.ends_with(".key") && (text.is_none() || holds("PRIVATE KEY-----")) {
                Some(format!("a private key in {key}"))
            } else {
                (holds("contexts") && holds("clusters")).then(|| format!("a kubeconfig in {key}"))
            }
        })
    }
}
