//! One architecture's image, as a list of layers that can be edited.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::try_join_all;
use machinist_layer::index::Compression;
use machinist_registry::{
    Digest, Error, Reference, Remote, Repository, Result,
    oci::{self, Config, Descriptor, Document, Step},
};

use crate::Client;

const MAX_ARCHITECTURES: usize = 32;
/// The limit on the entries of an index that are read to tell whether they are images.
const MAX_ENTRIES: usize = 256;
const IMAGE_CONFIGS: [&str; 2] = [oci::CONFIG, "application/vnd.docker.container.image.v1+json"];

#[derive(Clone)]
pub(crate) struct Layer {
    /// With its OCI media type.
    pub(crate) blob: Descriptor,
    pub(crate) compression: Compression,
    /// Where its bytes are.
    pub(crate) source: Arc<Repository>,
}

/// One architecture's image. Its layers, diff IDs and non-empty history steps always correspond.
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
    /// Reads manifests and configs: of these architectures, or of all if none is given. A
    /// reference with a digest that was read before costs no request, unless it has mirrors.
    pub(crate) async fn read(
        client: &Client,
        image: &Remote,
        architectures: &BTreeSet<String>,
    ) -> Result<Self> {
        let read = client.first_source(image, |source| async move {
            let (digest, bytes) = match source.reference.digest() {
                Some(digest) => (digest.clone(), source.manifest(digest).await?),
                None => source.current_manifest().await?,
            };
            // Labels get the image's own name, so that a mirror does not change the result.
            let reference = image.reference.with_digest(digest.clone());
            Ok(Self {
                reference,
                ..Self::from_manifest(&source, digest, &bytes, architectures).await?
            })
        });
        read.await.map_err(|error| error.context(format!("reading {}", image.reference)))
    }

    pub(crate) async fn from_manifest(
        source: &Arc<Repository>,
        digest: Digest,
        bytes: &[u8],
        architectures: &BTreeSet<String>,
    ) -> Result<Self> {
        let wanted = |platform: &oci::Platform| {
            architectures.is_empty() || architectures.contains(&platform.architecture)
        };
        let too_many =
            || Error::invalid(format!("the index lists more than {MAX_ARCHITECTURES} images"));
        let document = Document::parse(bytes)?;
        let is_index = matches!(document, Document::Index { .. });
        let mut images = match document {
            Document::Index { mut manifests, .. } => {
                // This also leaves out attestations, whose system is `unknown`.
                manifests.retain(|entry| {
                    let platform = entry.platform.as_ref();
                    entry.artifact_type.as_deref().is_none_or(is_image_config)
                        && platform
                            .is_none_or(|platform| platform.os == "linux" && wanted(platform))
                });
                if manifests.len() > MAX_ENTRIES {
                    return Err(too_many());
                }
                let entries = manifests.iter().map(|entry| Image::read_entry(source, entry));
                try_join_all(entries).await?.into_iter().flatten().collect()
            }
            manifest => vec![Image::read(source, manifest).await?],
        };
        images.retain(|image| wanted(&image.config.platform));
        if images.len() > MAX_ARCHITECTURES {
            return Err(too_many());
        }
        if let Some(missing) = first_missing(&images, architectures) {
            return Err(Error::invalid(format!("it has no image for linux/{missing}")));
        }
        Ok(Self { reference: source.reference.with_digest(digest), images, is_index })
    }

    pub(crate) fn into_first(mut self) -> Image {
        self.images.swap_remove(0)
    }
}

impl Image {
    /// Gives `None` for an entry that is no Linux image, such as a signature or a disk image.
    async fn read_entry(source: &Arc<Repository>, entry: &Descriptor) -> Result<Option<Self>> {
        let document = Document::parse(&source.manifest(&entry.digest).await?);
        let is_tar = |layer: &Descriptor| Compression::of_media_type(&layer.media_type).is_some();
        // An entry that has a platform and an image's config must not be left out in silence.
        let is_image = match (&document, &entry.platform) {
            (Ok(Document::Manifest { config, .. }), _) if !is_image_config(&config.media_type) => {
                false
            }
            (Ok(Document::Manifest { layers, .. }), None) => layers.iter().any(is_tar),
            (_, platform) => platform.is_some(),
        };
        if !is_image {
            return Ok(None);
        }
        let mut image = Self::read(source, document?).await?;
        // Prefer the index's platform: clients select by it, and a config often lacks the variant.
        if let Some(platform) = &entry.platform {
            image.config.platform = platform.clone();
        }
        Ok((image.config.platform.os == "linux").then_some(image))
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

/// A wanted architecture that `images` lack. It is `*` if `wanted` and `images` are both empty.
pub(crate) fn first_missing<'a>(images: &[Image], wanted: &'a BTreeSet<String>) -> Option<&'a str> {
    let has = |name: &&String| images.iter().any(|it| it.config.platform.architecture == **name);
    wanted.iter().find(|name| !has(name)).map(String::as_str).or(images.is_empty().then_some("*"))
}

/// Whether this may be an image config. Some tools give no media type, or a generic one.
fn is_image_config(media_type: &str) -> bool {
    IMAGE_CONFIGS.contains(&media_type) || matches!(media_type, "" | "application/octet-stream")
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
