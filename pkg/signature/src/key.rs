//! Private and public keys, read from PEM.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::SignatureScheme;
use rustls::crypto::ring::sign::any_ecdsa_type;
use rustls::pki_types::{PrivateKeyDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use rustls::sign::Signer;
use sha2::{Digest, Sha256};
use webpki::{RawPublicKeyEntity, ring};

use crate::encrypted;

/// Far more than any key file holds.
const MAX_FILE_BYTES: usize = 64 << 10;
const PUBLIC_KEY: &str = "PUBLIC KEY";

/// What cosign signs with. Ed25519 is left out, because ring does not verify the signatures that
/// cosign makes with such a key.
const ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 4] = [
    ring::ECDSA_P256_SHA256,
    ring::ECDSA_P384_SHA256,
    ring::ECDSA_P384_SHA384,
    ring::RSA_PKCS1_2048_8192_SHA256,
];

/// Why a key cannot be used. No message holds any part of the key or of its password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum KeyError {
    #[error("it is larger than {} KiB", MAX_FILE_BYTES >> 10)]
    TooLarge,
    #[error("it is not a {0} key in PEM form, as UTF-8 text")]
    NotPem(&'static str),
    #[error("it holds several private keys; give each one separately")]
    SeveralKeys,
    #[error("it is not an ECDSA P-256 key, such as `cosign generate-key-pair` makes")]
    NotP256,
    #[error("it is not an ECDSA P-256, ECDSA P-384 or RSA key")]
    UnknownAlgorithm,
    #[error("only cosign's encryption can be read; decrypt it with `openssl pkey`")]
    ForeignEncryption,
    #[error("its encrypted contents are damaged")]
    Damaged,
    #[error("its scrypt parameters are beyond cosign's N=131072, r=8 and p=1")]
    TooCostly,
    #[error("it is encrypted, and the password is missing or wrong")]
    WrongPassword,
    #[error("the system's random number generator failed")]
    NoRandomness,
}

fn blocks(file: &[u8], wanted: &'static str) -> Result<Vec<Pem>, KeyError> {
    if file.len() > MAX_FILE_BYTES {
        return Err(KeyError::TooLarge);
    }
    pem::parse_many(file).map_err(|_| KeyError::NotPem(wanted))
}

/// A key that verifies signatures.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PublicKey(Arc<[u8]>);

impl PublicKey {
    /// Reads each key of a file such as `cosign.pub`. The result is never empty.
    pub fn parse_all(file: &str) -> Result<Vec<Self>, KeyError> {
        let blocks = blocks(file.as_bytes(), "public")?;
        if blocks.is_empty() || blocks.iter().any(|block| block.tag() != PUBLIC_KEY) {
            return Err(KeyError::NotPem("public"));
        }
        let keys = Vec::from_iter(blocks.iter().map(|block| Self(block.contents().into())));
        // Only an algorithm that fits the key gets as far as looking at the signature.
        let is_usable = |key: &Self| {
            ALGORITHMS.iter().any(|algorithm| {
                key.check(*algorithm, b"", b"") == Err(webpki::Error::InvalidSignatureForPublicKey)
            })
        };
        if keys.iter().all(is_usable) { Ok(keys) } else { Err(KeyError::UnknownAlgorithm) }
    }

    /// The key as `cosign.pub` would hold it.
    pub fn to_pem(&self) -> String {
        let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
        pem::encode_config(&Pem::new(PUBLIC_KEY, &*self.0), config)
    }

    /// The first 16 hexadecimal digits of the SHA-256 of the key's DER form.
    pub fn id(&self) -> String {
        hex::encode(&Sha256::digest(&self.0)[..8])
    }

    /// How a bundle names this key.
    pub(crate) fn hint(&self) -> String {
        BASE64_STANDARD.encode(Sha256::digest(&self.0))
    }

    /// Whether `signature`, in base64, is this key's signature of `message`.
    pub fn verifies(&self, message: &[u8], signature: &str) -> bool {
        BASE64_STANDARD.decode(signature).is_ok_and(|signature| {
            ALGORITHMS.iter().any(|algorithm| self.check(*algorithm, message, &signature).is_ok())
        })
    }

    fn check(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), webpki::Error> {
        let der = SubjectPublicKeyInfoDer::from(&*self.0);
        RawPublicKeyEntity::try_from(&der)?.verify_signature(algorithm, message, signature)
    }
}

/// An ECDSA P-256 private key. `Debug` shows only the ID of its public key.
#[derive(Clone)]
pub struct SigningKey {
    signer: Arc<dyn Signer>,
    public: PublicKey,
}

impl SigningKey {
    /// Reads a PKCS#8 key, a SEC1 key, or one that cosign has encrypted with `password`.
    ///
    /// Decrypting blocks for a moment, and takes up to 128 MiB.
    pub fn parse(file: &[u8], password: &[u8]) -> Result<Self, KeyError> {
        let mut blocks = blocks(file, "private")?;
        // OpenSSL may write the curve's name first.
        blocks.retain(|block| block.tag().ends_with("PRIVATE KEY"));
        let block = blocks.pop().ok_or(KeyError::NotPem("private"))?;
        if !blocks.is_empty() {
            return Err(KeyError::SeveralKeys);
        }
        let der = match block.tag() {
            "ENCRYPTED SIGSTORE PRIVATE KEY" | "ENCRYPTED COSIGN PRIVATE KEY" => {
                encrypted::decrypt(block.contents(), password)?
            }
            tag if tag.starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() => {
                return Err(KeyError::ForeignEncryption);
            }
            _ => block.into_contents(),
        };
        let p256 = || {
            let key = any_ecdsa_type(&PrivateKeyDer::try_from(&*der).ok()?).ok()?;
            let signer = key.choose_scheme(&[SignatureScheme::ECDSA_NISTP256_SHA256])?.into();
            let public = PublicKey(key.public_key()?.as_ref().into());
            Some(Self { signer, public })
        };
        p256().ok_or(KeyError::NotP256)
    }

    /// The key that verifies this one's signatures.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// A signature of `message`, in base64. Each call gives another.
    pub fn sign(&self, message: &[u8]) -> Result<String, KeyError> {
        let signature = self.signer.sign(message).map_err(|_| KeyError::NoRandomness)?;
        Ok(BASE64_STANDARD.encode(signature))
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SigningKey").field(&self.public.id()).finish()
    }
}
