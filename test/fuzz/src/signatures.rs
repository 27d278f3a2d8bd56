//! Checks of the readers of keys and signatures.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_signature::simple::Claim;
use machinist_signature::{PublicKey, SigningKey, bundle};
use pem::Pem;
use serde_json::json;

use crate::Accepted;

/// New in each process, so no input holds a signature of it.
static KEY: LazyLock<SigningKey> = LazyLock::new(|| {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key");
    SigningKey::parse(pair.serialize_pem().as_bytes(), b"").expect("a P-256 key")
});

/// A private key signs what its public key verifies. A public key reads back as written, and
/// verifies no other key's signature. The input is taken as a file, and as the contents of a block.
pub(crate) fn key(input: &[u8]) -> Accepted {
    let armored = |label| pem::encode(&Pem::new(label, input));
    let files = ["PRIVATE KEY", "ENCRYPTED SIGSTORE PRIVATE KEY", "PUBLIC KEY"].map(armored);
    let read = |file: &str| {
        if let Ok(key) = SigningKey::parse(file.as_bytes(), b"word") {
            assert!(key.public().verifies(b"", &key.sign(b"").expect("a signature")));
        }
        for key in PublicKey::parse_all(file).ok()? {
            assert!(!key.verifies(b"", &KEY.sign(b"").expect("a signature")));
            assert_eq!(PublicKey::parse_all(&key.to_pem()), Ok(vec![key]));
        }
        Some(())
    };
    files
        .iter()
        .map(String::as_str)
        .chain([&*String::from_utf8_lossy(input)])
        .filter_map(read)
        .max()
}

/// No input verifies without the key. A claim reads back as written, and a signed statement is of
/// one type at most.
pub(crate) fn signature(input: &[u8]) -> Accepted {
    const TYPE: &str = "application/vnd.in-toto+json";
    let verifies = |bundle: &[u8], kind| bundle::verifies(bundle, KEY.public(), "sha256:aa", kind);
    assert!(!verifies(input, bundle::SIGNATURE));
    assert!(!KEY.public().verifies(b"", &String::from_utf8_lossy(input)));
    if let Some(claim) = Claim::parse(input) {
        assert_eq!(Claim::parse(&claim.to_payload()), Some(claim));
    }

    let head = format!("DSSEv1 {} {TYPE} {} ", TYPE.len(), input.len());
    let signature = KEY.sign(&[head.as_bytes(), input].concat()).expect("a signature");
    let payload = BASE64_STANDARD.encode(input);
    let envelope =
        json!({"payload": payload, "payloadType": TYPE, "signatures": [{"sig": signature}]});
    let signed = json!({"dsseEnvelope": envelope}).to_string();
    verifies(signed.as_bytes(), bundle::SIGNATURE)
        .then(|| assert!(!verifies(signed.as_bytes(), bundle::PROVENANCE)))
}
