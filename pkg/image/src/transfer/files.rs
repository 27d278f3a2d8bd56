//! Reads what two images hold, so that they can be compared.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, future::try_join, stream::iter};
use machinist_layer::index::{LayerListing, ListedKind, Listing};
use machinist_layer::live::{Inventory, Reboot};
use machinist_registry::{Error, Reference, Remote, Result, net::retried, oci::Labels};

use super::{Meter, STREAMS_PER_ROUTE, stream};
use crate::{
    Client, FoundationRecord,
    image::{Image, Layer, Pulled},
};

/// The contents of a config layer's larger files are compared, but not kept.
const MAX_KEPT_BYTES: u64 = 16 << 20;

/// One of two images, for the architecture that is compared.
#[derive(Debug)]
pub struct ImageFiles {
    /// By digest.
    pub reference: Reference,
    /// All that the image has.
    pub architectures: BTreeSet<String>,
    /// The labels of its config.
    pub labels: Labels,
    /// By digest, if machinist built the image.
    pub base: Option<Reference>,
    /// With the files' contents. Empty if machinist did not build the image.
    pub config_layer: Listing,
    /// The layers below that. Empty if both images have the same ones.
    pub foundation: Listing,
}

/// Two images, for the first architecture that both have.
#[derive(Debug)]
pub struct ImagePair {
    /// Such as `amd64`.
    pub architecture: String,
    /// In the order in which they were given.
    pub images: [ImageFiles; 2],
    /// For each architecture that both have: their inventories, or why a live change is out of the
    /// question.
    pub inventories: BTreeMap<String, Result<[Inventory; 2], Reboot>>,
}

/// An image whose manifests have been read.
struct Side {
    files: ImageFiles,
    /// Without its config layer.
    foundation: Image,
    config_layer: Option<Layer>,
}

fn architectures(pulled: &Pulled) -> BTreeSet<String> {
    pulled.images.iter().map(|image| image.config.platform.architecture.clone()).collect()
}

impl Side {
    fn new(pulled: &Pulled, image: &Image) -> Self {
        let (reference, architectures) = (pulled.reference.clone(), architectures(pulled));
        let mut foundation = image.clone();
        let base = FoundationRecord::read(&foundation.config).map(|record| record.base);
        let config_layer = base.as_ref().and(foundation.layers.last().cloned());
        if config_layer.is_some() {
            foundation.remove_layer(foundation.layers.len() - 1);
        }
        let labels = foundation.config.config.labels.clone();
        let [top, below] = [(); 2].map(|()| Listing::default());
        let files = ImageFiles {
            reference,
            architectures,
            labels,
            base,
            config_layer: top,
            foundation: below,
        };
        Self { files, foundation, config_layer }
    }
}

/// The two sides for each architecture that both images have.
fn pairs(old: &Pulled, new: &Pulled) -> BTreeMap<String, [Side; 2]> {
    let pair = |name: &String| {
        let [old, new] = [old, new].map(|pulled| {
            let image = pulled.images.iter().find(|it| it.config.platform.architecture == *name);
            Some(Side::new(pulled, image?))
        });
        Some((name.clone(), [old?, new?]))
    };
    architectures(old).iter().filter_map(pair).collect()
}

fn have_one_foundation([old, new]: &[Side; 2]) -> bool {
    old.foundation.config.rootfs.diff_ids == new.foundation.config.rootfs.diff_ids
}

/// The config layers, if nothing else tells the sides apart.
fn config_layers(sides: &[Side; 2]) -> Result<[Layer; 2], Reboot> {
    let [Some(old), Some(new)] = sides.each_ref().map(|side| side.config_layer.clone()) else {
        return Err(Reboot::OtherBuilder);
    };
    if have_one_foundation(sides) { Ok([old, new]) } else { Err(Reboot::Foundation) }
}

impl Client {
    /// Lists the files of two images. If their foundations differ, it reads each of their layers
    /// once. Otherwise it reads only the config layers.
    pub async fn read_pair(&self, images: [&Remote; 2]) -> Result<ImagePair> {
        let all = BTreeSet::new();
        let [old, new] = images.map(|image| Pulled::read(self, image, &all));
        let (old, new) = try_join(old, new).await?;
        let mut pairs = pairs(&old, &new);
        let comparable = BTreeMap::from_iter(
            pairs.iter().map(|(name, pair)| (name.clone(), config_layers(pair))),
        );
        let (architecture, mut sides) = (pairs.pop_first())
            .ok_or_else(|| Error::invalid("the images have no architecture in common"))?;
        if have_one_foundation(&sides) {
            sides.iter_mut().for_each(|side| side.foundation.layers.clear());
        }

        let mut wanted = BTreeMap::new();
        for side in &sides {
            wanted
                .extend(side.foundation.layers.iter().map(|it| ((it.blob.digest.clone(), 0), it)));
            let top = side.config_layer.iter();
            wanted.extend(top.map(|it| ((it.blob.digest.clone(), MAX_KEPT_BYTES), it)));
        }
        let tops = comparable.values().flatten().flatten();
        wanted.extend(tops.map(|it| ((it.blob.digest.clone(), MAX_KEPT_BYTES), it)));
        let meter = Arc::new(Meter::new(self.reporter.clone(), wanted.values().copied()));
        let reads = iter(wanted).map(|(key, layer)| {
            let meter = meter.clone();
            async move { list(layer, key.1, meter).await.map(|listing| (key, listing)) }
        });
        let listings: BTreeMap<_, _> =
            reads.buffer_unordered(STREAMS_PER_ROUTE).try_collect().await?;

        let stack = |layers: &[Layer], kept| {
            Listing::new(
                layers.iter().filter_map(|it| listings.get(&(it.blob.digest.clone(), kept))),
            )
        };
        let inventory = |layer: &Layer| {
            let mut listing = stack(std::slice::from_ref(layer), MAX_KEPT_BYTES);
            let json = listing.0.remove(Inventory::PATH).and_then(|entry| match entry.kind {
                ListedKind::File { contents, .. } => contents,
                _ => None,
            });
            json.and_then(|json| Inventory::parse(&json)).ok_or(Reboot::OtherBuilder)
        };
        let inventories = comparable.iter().map(|(name, layers)| {
            let layers = layers.as_ref().map_err(Reboot::clone);
            (name.clone(), layers.and_then(|[old, new]| Ok([inventory(old)?, inventory(new)?])))
        });
        let inventories = inventories.collect();
        let images = sides.map(|side| ImageFiles {
            config_layer: stack(side.config_layer.as_slice(), MAX_KEPT_BYTES).as_on_a_host(),
            foundation: stack(&side.foundation.layers, 0),
            ..side.files
        });
        Ok(ImagePair { architecture, images, inventories })
    }
}

async fn list(layer: &Layer, max_kept_bytes: u64, meter: Arc<Meter>) -> Result<LayerListing> {
    let compression = layer.compression;
    retried(|| {
        stream(layer, None, meter.clone(), move |bytes| {
            LayerListing::read(bytes, compression, max_kept_bytes)
        })
    })
    .await
}
