//! One architecture's image, as a list of layers that can be edited.

use std::sync::Arc;

use futures::future::try_join_all;
use machinist_layer::index::Compression;
use machinist_registry::{
    Digest, Error, Reference, Repository, Result,
    oci::{self, Config, Descriptor, Document, Step},
};

const MAX_ARCHITECTURES: usize = 32;

#[derive(Clone)]
pub(crate) struct Layer {
    /// With its OCI media type.
    pub(crate) blob: Descriptor,
    pub(crate) compression: Compression,
    /// Where its bytes are.
    pub(crate) source: Arc<Repository>,
}

/// Its layers, its diff IDs and the steps of its history that have a layer always correspond.
#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) config: Config,
    pub(crate) layers: Vec<Layer>,
}

/// What a reference names.
pub(crate) struct Pulled {
    /// `name@digest`.
    pub(crate) reference: Reference,
    /// Never empty.
    pub(crate) images: Vec<Image>,
    pub(crate) is_index: bool,
}

impl Pulled {
    /// Reads manifests and configs: of one architecture, or else of all. A reference with a
    /// digest that was read before costs no request.
    pub(crate) async fn read(source: &Arc<Repository>, architecture: Option<&str>) -> Result<Self> {
        let read = async {
            let (digest, bytes) = match source.reference.digest() {
                Some(digest) => (digest.clone(), source.manifest(digest).await?),
                None => source.current_manifest().await?,
            };
            Self::from_manifest(source, digest, &bytes, architecture).await
        };
        read.await.map_err(|error| error.context(format!("reading {}", source.reference)))
    }

    pub(crate) async fn from_manifest(
        source: &Arc<Repository>,
        digest: Digest,
        bytes: &[u8],
        architecture: Option<&str>,
    ) -> Result<Self> {
        let wanted = |platform: &oci::Platform| {
            architecture.is_none_or(|architecture| platform.architecture == architecture)
        };
        let document = Document::parse(bytes)?;
        let is_index = matches!(document, Document::Index { .. });
        let mut images = match document {
            Document::Index { mut manifests, .. } => {
                // This also leaves out attestations, whose system is `unknown`.
                manifests.retain(|entry| {
                    entry
                        .platform
                        .as_ref()
                        .is_none_or(|platform| platform.os == "linux" && wanted(platform))
                });
                if manifests.len() > MAX_ARCHITECTURES {
                    return Err(Error::invalid(format!(
                        "the index lists more than {MAX_ARCHITECTURES} images"
                    )));
                }
                try_join_all(manifests.iter().map(|entry| Image::read_entry(source, entry))).await?
            }
            manifest => vec![Image::read(source, manifest).await?],
        };
        images.retain(|image| wanted(&image.config.platform));
        if images.is_empty() {
            return Err(Error::invalid(format!(
                "it has no image for linux/{}",
                architecture.unwrap_or("*")
            )));
        }
        Ok(Self { reference: source.reference.with_digest(digest), images, is_index })
    }

    pub(crate) fn into_first(mut self) -> Image {
        self.images.swap_remove(0)
    }
}

impl Image {
    async fn read_entry(source: &Arc<Repository>, entry: &Descriptor) -> Result<Self> {
        let mut image =
            Self::read(source, Document::parse(&source.manifest(&entry.digest).await?)?).await?;
        // Clients choose by the index, and a config often lacks the variant.
        if let Some(platform) = &entry.platform {
            image.config.platform = platform.clone();
        }
        Ok(image)
    }

    async fn read(source: &Arc<Repository>, manifest: Document) -> Result<Self> {
        let Document::Manifest { config, layers } = manifest else {
            return Err(Error::invalid("an index within an index is not supported"));
        };
        let layers: Vec<_> =
            layers.into_iter().map(|blob| Layer::new(blob, source)).collect::<Result<_>>()?;
        let mut config: Config = oci::parse("image config", &source.config(&config).await?)?;
        if config.rootfs.diff_ids.len() != layers.len() {
            return Err(Error::invalid(
                "the manifest and the config differ on the number of layers",
            ));
        }
        // History is optional, but container tools refuse one that covers only some layers.
        if config.history.iter().filter(|step| !step.empty_layer).count() != layers.len() {
            config.history =
                vec![Step { created: config.created.clone(), ..Step::default() }; layers.len()];
        }
        Ok(Self { config, layers })
    }

    pub(crate) fn position(&self, diff_id: &str) -> Option<usize> {
        self.config.rootfs.diff_ids.iter().rposition(|id| id.as_str() == diff_id)
    }

    /// Takes out the layer at a position that [`Self::position`] gave, with its history.
    pub(crate) fn remove_layer(&mut self, position: usize) {
        self.layers.remove(position);
        self.config.rootfs.diff_ids.remove(position);
        let mut positions = 0..;
        self.config.history.retain(|step| step.empty_layer || positions.next() != Some(position));
    }

    /// Uses `base`'s blob for each layer that the two share, undoing any recompression. Those
    /// blobs are indexed already, and nodes have them.
    pub(crate) fn share_layers_with(&mut self, base: &Self) {
        for (layer, diff_id) in self.layers.iter_mut().zip(&self.config.rootfs.diff_ids) {
            if let Some(original) = base.position(diff_id.as_str()) {
                *layer = base.layers[original].clone();
            }
        }
    }
}

impl Layer {
    fn new(mut blob: Descriptor, source: &Arc<Repository>) -> Result<Self> {
        let compression = Compression::of_media_type(&blob.media_type).ok_or_else(|| {
            Error::invalid(format!("layers of type \"{:.100}\" are not supported", blob.media_type))
        })?;
        if blob.size == 0 {
            return Err(Error::invalid(format!(
                "the manifest gives layer {} no bytes",
                blob.digest
            )));
        }
        let media_type = match compression {
            Compression::None => oci::LAYER,
            Compression::Gzip => oci::LAYER_GZIP,
            Compression::Zstd => oci::LAYER_ZSTD,
        };
        media_type.clone_into(&mut blob.media_type);
        Ok(Self { blob, compression, source: source.clone() })
    }
}
