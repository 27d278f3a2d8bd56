//! Sigstore bundles, which cosign 3 writes: a signed in-toto statement in a DSSE envelope.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{KeyError, PublicKey, SigningKey, from_base64};

/// The media type of a bundle, and the artifact type of its manifest.
pub const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
/// The predicate type of a plain signature.
pub const SIGNATURE: &str = "https://sigstore.dev/cosign/sign/v1";
/// The predicate type of a [`Provenance`](crate::Provenance).
pub const PROVENANCE: &str = "https://slsa.dev/provenance/v1";

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// The bytes that DSSE signs.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [head.as_bytes(), payload].concat()
}

/// A digest such as `sha256:…` in the form that in-toto gives it.
pub(crate) fn digest_set(digest: &str) -> Value {
    let (algorithm, sum) = digest.split_once(':').unwrap_or_default();
    json!({algorithm: sum})
}

/// A bundle in which `key` says `predicate` of the image `name@digest`.
pub fn sign(
    key: &SigningKey,
    name: &str,
    digest: &str,
    predicate_type: &str,
    predicate: &Value,
) -> Result<Value, KeyError> {
    let statement = json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": name, "digest": digest_set(digest)}],
        "predicateType": predicate_type,
        "predicate": predicate,
    });
    let payload = statement.to_string();
    Ok(json!({
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": {"publicKey": {"hint": key.public().hint()}},
        "dsseEnvelope": {
            "payload": BASE64_STANDARD.encode(&payload),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": key.sign(&signed_bytes(payload.as_bytes()))?}],
        },
    }))
}

/// The annotations by which cosign finds a bundle's manifest.
pub fn annotations(predicate_type: &str) -> BTreeMap<String, String> {
    let values = [("content", "dsse-envelope"), ("predicateType", predicate_type)];
    values.map(|(name, value)| (format!("dev.sigstore.bundle.{name}"), value.to_owned())).into()
}

/// Whether `key` has signed, in this bundle, a statement of this type about this digest.
pub fn verifies(bundle: &[u8], key: &PublicKey, digest: &str, predicate_type: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Bundle {
        dsse_envelope: Envelope,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Envelope {
        #[serde(deserialize_with = "from_base64")]
        payload: Vec<u8>,
        payload_type: String,
        /// The bundle's specification allows exactly one.
        signatures: [Signature; 1],
    }
    #[derive(Deserialize)]
    struct Signature {
        sig: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Statement {
        subject: Vec<Subject>,
        predicate_type: String,
    }
    #[derive(Deserialize)]
    struct Subject {
        digest: BTreeMap<String, String>,
    }

    let Ok(Bundle { dsse_envelope: envelope }) = serde_json::from_slice(bundle) else {
        return false;
    };
    envelope.payload_type == PAYLOAD_TYPE
        && key.verifies(&signed_bytes(&envelope.payload), &envelope.signatures[0].sig)
        && serde_json::from_slice::<Statement>(&envelope.payload).is_ok_and(|statement| {
            let mut digests = statement.subject.iter().flat_map(|subject| &subject.digest);
            statement.predicate_type == predicate_type
                && digests.any(|(algorithm, sum)| format!("{algorithm}:{sum}") == digest)
        })
}
