//! The key of the checksums that `rollOn` puts on a pod template.
//!
//! Many can read a pod template. With a plain hash of a Secret, they could test guesses at its value.

use hmac::{Hmac, KeyInit, Mac};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use machinist_runtime::{Key, Writer};
use serde_json::{Value, json};
use sha2::Sha256;
use uuid::Uuid;

use super::obstacle::{Obstacle, Reason};
use super::reference::Reference;

const SECRET: &str = machinist_api::keys::CHECKSUM_KEY_SECRET;
const ENTRY: &str = "key";
const KEY_BYTES: usize = 32;
/// A change to these fields of a source rolls nothing.
const NOT_CONTENT: [&str; 3] = ["immutable", "metadata", "status"];

pub(super) struct ChecksumKey(Hmac<Sha256>);

impl ChecksumKey {
    pub(super) fn new(bytes: &[u8]) -> Option<Self> {
        if bytes.len() < KEY_BYTES {
            return None;
        }
        Hmac::new_from_slice(bytes).ok().map(Self)
    }

    /// Reads the key from the manager's namespace, and makes it if there is none yet.
    pub(super) async fn load(manager: &Writer, namespace: &str) -> Result<Self, Obstacle> {
        // The server's words would tell the observer's owner about the manager's namespace.
        let unavailable = |cause: &dyn std::fmt::Display| {
            tracing::error!(secret = SECRET, %cause, "cannot get the key for checksums");
            let message = "the manager cannot get its key for checksums; its log says why";
            Obstacle::new(Reason::RequestFailed, message)
        };
        let secret = read_or_create(manager, namespace).await.map_err(|e| unavailable(&e))?;
        let bytes = secret.data.unwrap_or_default().remove(ENTRY).unwrap_or_default();
        Self::new(&bytes.0)
            .ok_or_else(|| unavailable(&format!("data.{ENTRY} is shorter than {KEY_BYTES} bytes")))
    }

    /// It covers the object's namespace and name. Otherwise a user could have the manager compute
    /// the checksums of guesses, in Secrets of their own.
    pub(super) fn checksum(&self, namespace: &str, source: &Reference, object: &Value) -> String {
        let mut content = object.as_object().cloned().unwrap_or_default();
        content.retain(|field, _| !NOT_CONTENT.contains(&field.as_str()));
        let message = json!([namespace, source.to_string(), content]).to_string();
        hex::encode(&self.0.clone().chain_update(message).finalize().into_bytes()[..16])
    }
}

async fn read_or_create(manager: &Writer, namespace: &str) -> kube::Result<Secret> {
    if let Some(secret) = manager.get(&Key::namespaced(namespace, SECRET)).await? {
        return Ok(secret);
    }
    let random = [Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat();
    // RBAC can limit an apply to one name, unlike a create. `immutable` makes a second one fail.
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": SECRET},
        "immutable": true, "data": {ENTRY: ByteString(random)},
    });
    manager.apply::<Secret>(&secret).await?.decode()
}
