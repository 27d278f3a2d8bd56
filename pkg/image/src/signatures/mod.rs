//! Signatures and provenance in a registry. They lie beside their image, and never change its digest.

mod read;
mod write;

use std::sync::Arc;

use machinist_layer::Trust;
use machinist_registry::{
    Access, Digest, Error, ErrorKind, Reference, Remote, Repository, Result,
    oci::{Document, Labels},
};
use machinist_signature::{Provenance, PublicKey, SigningKey, bundle, simple};

pub(crate) use self::write::Signatures;
use crate::{Client, client::during};

/// On the layer of each signature that machinist made: the [ID](PublicKey::id) of its key.
const KEY_ID: &str = "machinist.key";

/// The tag of the manifest that holds an image's signatures.
pub fn signature_tag(image: &Digest) -> String {
    format!("{}.sig", image.as_tag())
}

/// Whether machinist made the signature whose layer has these annotations.
pub fn is_our_signature(annotations: &Labels) -> bool {
    annotations.contains_key(KEY_ID)
}

/// How to sign an image.
#[derive(Clone, Debug)]
pub struct Signing {
    /// Each of them signs.
    pub keys: Arc<[SigningKey]>,
    /// Attached to the image under each key, unless that key has attached one already.
    pub provenance: Option<Provenance>,
}

impl Client {
    /// Signs each finished image that is built into a registry, before the build returns.
    pub fn with_signing(self, signing: Signing) -> Self {
        Self { signing: Some(Arc::new(signing)), ..self }
    }

    /// Makes the nodes that run a built image take images from `repository` only if one of `keys`
    /// has signed them. The order of the keys does not change the image.
    pub fn with_trust(self, repository: &Reference, keys: &[SigningKey]) -> Self {
        let public_keys = keys.iter().map(|key| key.public().to_pem()).collect();
        Self { trust: Some(Arc::new(Trust { repository: repository.name(), public_keys })), ..self }
    }

    /// Signs an image and each manifest that it lists, and writes nothing that is there already.
    ///
    /// The signatures name the reference's tag if it has one. [`ErrorKind::NotFound`] always means
    /// that the image itself is absent.
    pub async fn sign(&self, image: &Remote, signing: &Signing) -> Result<()> {
        let repository = self.open(image, Access::Push)?;
        let (digest, bytes) =
            repository.current_manifest().await.map_err(during("reading", image))?;
        let (top, parts) = Document::describe(digest, &bytes)?;
        Signatures { repository: &repository, signing, top, parts }.publish().await
    }

    /// Whether the image has a signature of the kind that nodes read, by any key.
    pub async fn is_signed(&self, image: &Remote) -> Result<bool> {
        let repository = self.open(image, Access::Pull)?;
        let layers = read::signature_layers(&repository, digest_of(image)?).await;
        let layers = layers.map_err(during("reading the signatures of", image))?;
        Ok(layers.iter().any(|layer| layer.media_type == simple::MEDIA_TYPE))
    }

    /// Gives the one of `keys` that has signed the image's digest, in either of cosign's formats.
    /// It reads no layer of the image. If no key has, the error is [`ErrorKind::Unverified`].
    ///
    /// The name in a signature does not matter, as it does not to cosign: a mirror has another.
    pub async fn verify(&self, image: &Remote, keys: &[PublicKey]) -> Result<PublicKey> {
        let digest = digest_of(image)?;
        let found = self
            .first_source(image, |source| async move { signing_key(&source, digest, keys).await });
        found.await.map_err(during("verifying", image))
    }
}

fn digest_of(image: &Remote) -> Result<&Digest> {
    let no_digest = || Error::invalid(format!("{} has no digest", image.reference));
    image.reference.digest().ok_or_else(no_digest)
}

async fn signing_key(source: &Repository, image: &Digest, keys: &[PublicKey]) -> Result<PublicKey> {
    let layers = read::signature_layers(source, image).await?;
    let mut signatures = read::SignatureReader::new(source, image, &layers);
    while let Some(signature) = signatures.next().await? {
        if let Some(key) = keys.iter().find(|key| signature.is_by(key)) {
            return Ok(key.clone());
        }
    }
    let referrers = source.referrers(image).await?.manifests;
    for referrer in referrers.iter().rev().take(read::MAX_ATTACHMENTS) {
        let read::Referrer::Bundle(bytes) = read::referrer(source, referrer).await? else {
            continue;
        };
        // Provenance or a list of packages says nothing about whether the image may be used.
        let has_signed =
            |key: &&PublicKey| bundle::verifies(&bytes, key, image.as_str(), bundle::SIGNATURE);
        if let Some(key) = keys.iter().find(has_signed) {
            return Ok(key.clone());
        }
    }
    let cause = if layers.is_empty() && referrers.is_empty() {
        "it has no signature"
    } else {
        "none of the public keys has signed it"
    };
    Err(Error::new(ErrorKind::Unverified, cause))
}
