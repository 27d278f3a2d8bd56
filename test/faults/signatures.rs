//! The keys of the workloads that sign, and what the registry holds of their signatures.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::Api;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};

use crate::pool::{POLICY, text};
use crate::store::Contents;

/// The same in every run, because an image holds the public keys.
static KEYS: LazyLock<[String; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem())
});

/// Gives the signing Secret this many keys.
pub(crate) async fn set_keys(api: &Api, count: usize) {
    let entries = KEYS[..count].iter().enumerate();
    let data = entries.map(|(index, pem)| (format!("{index}.key"), BASE64_STANDARD.encode(pem)));
    let (metadata, data) = (json!({"name": "signing"}), Value::from_iter(data));
    api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
        .await;
}

pub(crate) async fn switch_on(api: &Api, pool: &str) {
    let spec = json!({"signing": {"secretName": "signing", "trust": true}});
    let (version, metadata) = ("machinist.dev/v1alpha1", json!({"name": pool}));
    api.apply(json!({"apiVersion": version, "kind": POLICY, "metadata": metadata, "spec": spec}))
        .await;
}

/// Whether a tag names an image's signatures or its list of referrers.
pub(crate) fn is_attachment_tag(tag: &str) -> bool {
    tag.starts_with("sha256-")
}

/// The IDs of the keys in a JSON annotation's field.
pub(crate) fn key_ids(object: &Value, annotation: &str, field: &str) -> BTreeSet<String> {
    let record = object["metadata"]["annotations"][annotation].as_str().unwrap_or("{}");
    let record: Value = serde_json::from_str(record).unwrap();
    record[field].as_array().into_iter().flatten().map(text).collect()
}

impl Contents {
    /// The IDs of the keys that have signed in this manifest, or in the bundles that it lists. No
    /// two signatures are equal, so runs are compared by these. Empty for an image.
    pub(crate) fn signers(&self, digest: &str) -> BTreeSet<String> {
        let manifest = self.manifest(digest);
        let all = |field: &str| manifest[field].as_array().into_iter().flatten();
        let of_layer = |layer: &Value| {
            if !text(&layer["mediaType"]).contains("sigstore.bundle") {
                return layer["annotations"]["machinist.key"].as_str().map(str::to_owned);
            }
            let bundle = self.manifest(&text(&layer["digest"]));
            let hash =
                BASE64_STANDARD.decode(text(&bundle["verificationMaterial"]["publicKey"]["hint"]));
            Some(hash.unwrap()[..8].iter().map(|byte| format!("{byte:02x}")).collect())
        };
        let listed = all("manifests").flat_map(|entry| self.signers(&text(&entry["digest"])));
        all("layers").filter_map(of_layer).chain(listed).collect()
    }

    /// Fails unless each of `keys` has signed the image.
    pub(crate) fn check_signed(&self, image: &str, keys: &BTreeSet<String>) -> Result<(), String> {
        let tag = format!("sha256-{}.sig", image.rsplit(':').next().unwrap());
        // The tag is empty for a moment while another manager's write replaces it.
        let signers = match self.tags().into_iter().find(|(name, _)| *name == tag) {
            Some((_, digest)) if digest.is_empty() => return Ok(()),
            Some((_, digest)) => self.signers(&digest),
            None => BTreeSet::new(),
        };
        let missing = keys.difference(&signers).next();
        missing
            .map_or(Ok(()), |key| Err(format!("{image} is published, and {key} has not signed it")))
    }
}
