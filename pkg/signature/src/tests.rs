//! The integration tests hold these formats to cosign and skopeo.

use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use pem::Pem;
use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::simple::Claim;
use crate::{KeyError, PublicKey, SigningKey, bundle};

const DIGEST: &str = "sha256:aa";

fn p256() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn new_key() -> SigningKey {
    SigningKey::parse(p256().serialize_pem().as_bytes(), b"").unwrap()
}

fn armored(label: &str, contents: impl Into<Vec<u8>>) -> String {
    pem::encode(&Pem::new(label, contents))
}

/// A key file of cosign's that is cheap to open, after `edit` has changed its JSON.
fn sealed(pair: &KeyPair, password: &str, edit: impl FnOnce(&mut Value)) -> String {
    let (salt, nonce, mut key) = ([1; 32], [2; 24], [0; 32]);
    let cost = scrypt::Params::new(4, 8, 1).unwrap();
    scrypt::scrypt(password.as_bytes(), &salt, &cost, &mut key).unwrap();
    let ciphertext =
        XSalsa20Poly1305::new(&key.into()).encrypt(&nonce.into(), pair.serialized_der()).unwrap();
    let [salt, nonce, ciphertext] =
        [&salt[..], &nonce[..], &ciphertext[..]].map(|bytes| BASE64_STANDARD.encode(bytes));
    let mut json = json!({
        "kdf": {"name": "scrypt", "params": {"N": 16, "r": 8, "p": 1}, "salt": salt},
        "cipher": {"name": "nacl/secretbox", "nonce": nonce},
        "ciphertext": ciphertext,
    });
    edit(&mut json);
    armored("ENCRYPTED SIGSTORE PRIVATE KEY", json.to_string())
}

#[test]
fn a_key_is_the_same_however_it_was_saved() {
    let pair = p256();
    let (private, public) = (pair.serialize_pem(), pair.public_key_pem());
    let expected = PublicKey::parse_all(&public).unwrap();
    let as_saved = |text: &str| {
        [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.trim_end().to_owned(),
            format!("# Our key\n\n  {}", text.replace('\n', "\n  ")),
            text.replace('\n', " "),
        ]
    };
    for text in as_saved(&public) {
        assert_eq!(PublicKey::parse_all(&text).as_ref(), Ok(&expected), "{text}");
    }
    // A PKCS#8 key of this curve ends with its SEC1 form.
    let sec1 = armored("EC PRIVATE KEY", &pair.serialized_der()[29..]);
    let others = [
        (armored("EC PARAMETERS", [6]) + &sec1, ""),
        (private.clone() + &public, "unused"),
        (sealed(&pair, "", |_| ()), ""),
        (sealed(&pair, "word", |_| ()), "word\r\n"),
        (sealed(&pair, "word\n", |_| ()), "word\n"),
        (sealed(&pair, "word", |_| ()).replace("SIGSTORE", "COSIGN"), "word"),
    ];
    for (text, password) in as_saved(&private).map(|text| (text, "")).into_iter().chain(others) {
        let key = SigningKey::parse(text.as_bytes(), password.as_bytes());
        assert_eq!(key.as_ref().map(SigningKey::public), Ok(&expected[0]), "{text}");
    }
    assert_eq!(expected[0].to_pem(), public);
    assert_eq!(PublicKey::parse_all(&public.repeat(2)).unwrap().len(), 2);
}

#[test]
fn a_key_that_cannot_be_used_says_why() {
    let pair = p256();
    let of = |algorithm| KeyPair::generate_for(algorithm).unwrap();
    let with = |pointer: &str, value: Value| {
        sealed(&pair, "word", |json| *json.pointer_mut(pointer).unwrap() = value)
    };
    for (text, error) in [
        (String::new(), KeyError::NotPem("private")),
        (pair.public_key_pem(), KeyError::NotPem("private")),
        (BASE64_STANDARD.encode(pair.serialize_pem()), KeyError::NotPem("private")),
        (pair.serialize_pem()[..100].to_owned(), KeyError::NotPem("private")),
        (pair.serialize_pem().repeat(2), KeyError::SeveralKeys),
        (pair.serialize_pem().repeat(1000), KeyError::TooLarge),
        (of(&rcgen::PKCS_ECDSA_P384_SHA384).serialize_pem(), KeyError::NotP256),
        (of(&rcgen::PKCS_ED25519).serialize_pem(), KeyError::NotP256),
        (armored("ENCRYPTED PRIVATE KEY", [0]), KeyError::ForeignEncryption),
        (sealed(&pair, "another", |_| ()), KeyError::WrongPassword),
        (with("/kdf/params/N", json!(1 << 18)), KeyError::TooCostly),
        (with("/kdf/params/r", json!(9)), KeyError::TooCostly),
        (with("/kdf/params/p", json!(2)), KeyError::TooCostly),
        (with("/kdf/params/N", json!(0)), KeyError::Damaged),
        (with("/kdf/params/r", json!(0)), KeyError::Damaged),
        (with("/cipher/nonce", json!("")), KeyError::Damaged),
        (with("/ciphertext", json!("")), KeyError::WrongPassword),
    ] {
        assert_eq!(SigningKey::parse(text.as_bytes(), b"word").unwrap_err(), error, "{text:.300}");
    }
    for (text, error) in [
        ("cosign.pub".to_owned(), KeyError::NotPem("public")),
        (pair.serialize_pem(), KeyError::NotPem("public")),
        (armored("PUBLIC KEY", [0]), KeyError::UnknownAlgorithm),
        (of(&rcgen::PKCS_ED25519).public_key_pem(), KeyError::UnknownAlgorithm),
    ] {
        assert_eq!(PublicKey::parse_all(&text), Err(error));
    }
    PublicKey::parse_all(&of(&rcgen::PKCS_ECDSA_P384_SHA384).public_key_pem()).unwrap();
}

#[test]
fn a_claim_has_no_unknown_or_repeated_critical_part() {
    let claim = Claim { identity: "example.com/os:1".into(), digest: DIGEST.into() };
    let payload = String::from_utf8(claim.to_payload()).unwrap();
    assert_eq!(Claim::parse(payload.as_bytes()), Some(claim));
    for (part, replacement) in [
        (r#""type":"#, r#""expires":0,"type":"#),
        (r#""type":"#, r#""image":{"docker-manifest-digest":"sha256:bb"},"type":"#),
        ("cosign container", "atomic container"),
    ] {
        assert_eq!(Claim::parse(payload.replace(part, replacement).as_bytes()), None);
    }
}

#[test]
fn a_bundle_verifies_only_for_its_key_digest_and_predicate_type() {
    let (key, other) = (new_key(), new_key());
    let sign = |digest| bundle::sign(&key, "os", digest, bundle::PROVENANCE, &json!({})).unwrap();
    let verifies = |bundle: &Value, key: &SigningKey, digest, predicate_type| {
        bundle::verifies(bundle.to_string().as_bytes(), key.public(), digest, predicate_type)
    };
    let (good, mut altered) = (sign(DIGEST), sign("sha256:bb"));
    altered["dsseEnvelope"]["payload"] = good["dsseEnvelope"]["payload"].clone();
    assert!(verifies(&good, &key, DIGEST, bundle::PROVENANCE));
    assert!(!verifies(&good, &other, DIGEST, bundle::PROVENANCE));
    assert!(!verifies(&good, &key, "sha256:bb", bundle::PROVENANCE));
    assert!(!verifies(&good, &key, DIGEST, bundle::SIGNATURE));
    assert!(!verifies(&altered, &key, DIGEST, bundle::PROVENANCE));
}
