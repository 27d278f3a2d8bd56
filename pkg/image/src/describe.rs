//! What a registry says of an image now, without a layer being read.

use std::{collections::BTreeSet, sync::Arc};

use machinist_registry::{Digest, ErrorKind, Reference, Remote, Result, oci::Document};
use parking_lot::Mutex;

use crate::{Client, FoundationRecord, image::Pulled, record};

/// An image's manifests and labels, in short.
#[derive(Clone, Debug)]
pub struct Description {
    /// By digest.
    pub reference: Reference,
    /// The manifests that an index lists. A host reports one of these as its image's digest.
    pub parts: Vec<Digest>,
    /// As `kubernetes.io/arch` names them.
    pub architectures: BTreeSet<String>,
    /// By digest, if machinist built the image.
    pub base: Option<Reference>,
    /// The name of the rendered MachineConfig, if the image has that label.
    pub render: Option<String>,
    /// The IDs of the keys whose signatures the image makes its nodes require.
    pub trusted_keys: BTreeSet<String>,
}

/// The digest that a tag names.
#[derive(Clone, Debug)]
pub struct TagDigest {
    /// Of the manifest or index.
    pub digest: Digest,
    /// The repository that answered, which may be a mirror.
    pub source: Arc<str>,
}

impl Client {
    /// Describes an image that the registry has now. It fails unless the image has each of
    /// `architectures`, and reads only those if there are any.
    pub async fn describe(
        &self,
        image: &Remote,
        architectures: &BTreeSet<String>,
    ) -> Result<Description> {
        let read = self.first_source(image, |source| async move {
            let (digest, bytes) = source.current_manifest().await?;
            let parts = match Document::parse(&bytes)? {
                Document::Index { manifests, .. } => manifests,
                Document::Manifest { .. } => Vec::new(),
            };
            let reference = image.reference.with_digest(digest.clone());
            let pulled = Pulled::from_manifest(&source, digest, &bytes, architectures).await?;
            let platforms = pulled.images.iter().map(|it| it.config.platform.architecture.clone());
            let architectures = platforms.collect();
            let config = pulled.into_first().config;
            let trusted = config.config.labels.get(record::TRUSTED_KEYS).into_iter();
            let trusted_keys = trusted.flat_map(|ids| ids.split(',').map(str::to_owned)).collect();
            Ok(Description {
                reference,
                parts: parts.into_iter().map(|part| part.digest).collect(),
                architectures,
                base: FoundationRecord::read(&config).map(|record| record.base),
                render: config.config.labels.get(record::RENDER).cloned(),
                trusted_keys,
            })
        });
        read.await.map_err(|error| error.context(format!("reading {}", image.reference)))
    }

    /// Asks which digest a tag names, in one request that registries do not count as a pull.
    ///
    /// A mirror may lag behind its origin. So if `last_source` is down, the call fails, where
    /// another source's answer would look as if the tag had moved.
    pub async fn tag_digest(&self, image: &Remote, last_source: Option<&str>) -> Result<TagDigest> {
        let outage = &Mutex::new(None);
        let read = self.first_source(image, |source| async move {
            let digest = source.current_digest().await;
            if last_source == Some(&*source.name) {
                let error = digest.as_ref().err().filter(|it| it.kind() != ErrorKind::NotFound);
                *outage.lock() = error.cloned();
            }
            Ok(TagDigest { digest: digest?, source: source.name.clone() })
        });
        let found = read.await;
        let outage = outage.lock().take();
        let found = outage.map_or(found, Err);
        found.map_err(|error| error.context(format!("looking up {}", image.reference)))
    }
}
