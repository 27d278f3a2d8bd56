//! Reads what is attached to an image. Anyone who can push may have written it.

use bytes::Bytes;
use machinist_registry::{
    Digest, Error, Repository, Result,
    oci::{Descriptor, Document},
    unless_absent,
};
use machinist_signature::{
    PublicKey, bundle,
    simple::{self, Claim},
};

use super::signature_tag;

/// Of an image's signatures, and of its referrers, only the last ones listed are read.
pub(super) const MAX_ATTACHMENTS: usize = 256;
/// The provenance of ten thousand MachineConfigs fits.
const MAX_BLOB_BYTES: u64 = 4 << 20;

/// The layers of the manifest that holds an image's signatures.
pub(super) async fn signature_layers(
    source: &Repository,
    image: &Digest,
) -> Result<Vec<Descriptor>> {
    let tag = signature_tag(image);
    let Some((_, bytes)) = source.find_manifest(&tag).await? else { return Ok(Vec::new()) };
    match Document::parse(&bytes) {
        Ok(Document::Manifest { layers, .. }) => Ok(layers),
        _ => Err(Error::refused(format!("the tag {tag} names no manifest of signatures"))),
    }
}

/// `None` for a blob that is absent or too large.
async fn blob(source: &Repository, blob: &Descriptor) -> Result<Option<Bytes>> {
    if blob.size > MAX_BLOB_BYTES {
        return Ok(None);
    }
    unless_absent(source.config(blob).await)
}

/// A claim about the right digest, with a signature that has not been verified.
pub(super) struct Signature<'a> {
    pub(super) identity: String,
    payload: Bytes,
    value: &'a str,
}

impl Signature<'_> {
    pub(super) fn is_by(&self, key: &PublicKey) -> bool {
        key.verifies(&self.payload, self.value)
    }
}

/// Fetches signatures one at a time, the latest first, so that a caller can stop early.
pub(super) struct SignatureReader<'a> {
    source: &'a Repository,
    image: &'a Digest,
    unread: &'a [Descriptor],
}

impl<'a> SignatureReader<'a> {
    pub(super) fn new(source: &'a Repository, image: &'a Digest, layers: &'a [Descriptor]) -> Self {
        Self { source, image, unread: &layers[layers.len().saturating_sub(MAX_ATTACHMENTS)..] }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Signature<'a>>> {
        while let Some((layer, earlier)) = self.unread.split_last() {
            self.unread = earlier;
            if layer.media_type == simple::MEDIA_TYPE
                && let Some(value) = layer.annotations.get(simple::SIGNATURE)
                && let Some(payload) = blob(self.source, layer).await?
                && let Some(Claim { identity, digest }) = Claim::parse(&payload)
                && digest == self.image.as_str()
            {
                return Ok(Some(Signature { identity, payload, value }));
            }
        }
        Ok(None)
    }
}

/// What an entry in a list of referrers turns out to be.
pub(super) enum Referrer {
    Bundle(Bytes),
    Other,
    Deleted,
}

/// The entry's own `artifactType` cannot be used: cosign writes the config's type there.
pub(super) async fn referrer(source: &Repository, entry: &Descriptor) -> Result<Referrer> {
    let Some((_, manifest)) = source.find_manifest(entry.digest.as_str()).await? else {
        return Ok(Referrer::Deleted);
    };
    if let Ok(Document::Manifest { layers, .. }) = Document::parse(&manifest)
        && let [layer] = &layers[..]
        && layer.media_type == bundle::MEDIA_TYPE
        && let Some(bytes) = blob(source, layer).await?
    {
        return Ok(Referrer::Bundle(bytes));
    }
    Ok(Referrer::Other)
}
