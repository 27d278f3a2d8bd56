//! The documents of a new image, and the order in which they are stored.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join, try_join, try_join_all};
use machinist_layer::{ConfigLayer, Trust};
use machinist_registry::{
    Digest, ErrorKind, Result,
    oci::{self, Blob, Descriptor, Step},
};
use machinist_signature::PublicKey;
use serde_json::json;

use super::{Content, Plan, Purpose};
use crate::{
    Signing, image::Image, record, signatures::Signatures, store::Store, transfer::Transfer,
};

/// `bootc status` shows this label, or with its composefs backend this annotation of the manifest.
const VERSION: &str = "org.opencontainers.image.version";
/// bootc reads this label if the other is absent.
const LEGACY_VERSION: &str = "version";

/// Everything that an image adds to its foundation.
pub(super) struct Assembled<'a> {
    foundations: &'a [Image],
    /// Config layers and configs. Architectures often share a layer.
    blobs: BTreeMap<Digest, Blob>,
    /// The manifests that `top` lists, if it is an index.
    parts: Vec<Blob>,
    top: Blob,
    /// The digest of each architecture's manifest.
    pub(super) manifests: Vec<Digest>,
}

impl<'a> Assembled<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        content: &Content,
        layers: &[ConfigLayer],
        trust: Option<&Trust>,
    ) -> Result<Self> {
        let (mut blobs, mut parts, mut entries) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (foundation, layer) in plan.images.iter().zip(layers) {
            let config = config_with(layer, foundation, plan, content, trust)?;
            let version = config.config.labels.get(VERSION).cloned();
            let config = Blob::json(oci::CONFIG, &config)?;
            let layer = Blob {
                media_type: oci::LAYER_GZIP,
                digest: layer.digest.parse()?,
                bytes: layer.blob.clone(),
            };
            let layers: Vec<_> = foundation
                .layers
                .iter()
                .map(|below| below.blob.clone())
                .chain([layer.descriptor()])
                .collect();
            let mut manifest = json!({ "schemaVersion": 2, "mediaType": oci::MANIFEST, "config": config.descriptor(), "layers": layers });
            if let Some(version) = version {
                manifest["annotations"] = json!({ VERSION: version });
            }
            let manifest = Blob::json(oci::MANIFEST, &manifest)?;
            entries.push(Descriptor {
                platform: Some(foundation.config.platform.clone()),
                ..manifest.descriptor()
            });
            parts.push(manifest);
            blobs.extend([layer, config].map(|blob| (blob.digest.clone(), blob)));
        }
        let manifests = parts.iter().map(|manifest| manifest.digest.clone()).collect();
        let top = match parts.pop_if(|_| !plan.is_index) {
            Some(manifest) => manifest,
            None => {
                let annotations = json!({ record::BASE: plan.record.base.to_string() });
                Blob::json(
                    oci::INDEX,
                    &json!({ "schemaVersion": 2, "mediaType": oci::INDEX, "manifests": entries, "annotations": annotations }),
                )?
            }
        };
        Ok(Self { foundations: &plan.images, blobs, parts, top, manifests })
    }

    /// Stores the image, and signs it if it goes to a registry.
    pub(super) async fn publish(
        &self,
        store: &Store,
        transfer: &Transfer,
        signing: Option<&Signing>,
    ) -> Result<Digest> {
        let (Some(signing), Store::Registry { repository, .. }) = (signing, store) else {
            return self.put_image(store, transfer).await;
        };
        let parts = self.parts.iter().map(|part| part.digest.clone()).collect();
        let signatures = Signatures { repository, signing, top: self.top.descriptor(), parts };
        // To save time, the signatures go up beside the image. Some registries refuse them until
        // they have the image, or its repository. `machinist prune` removes any whose image fails.
        let (digest, signed) = join(self.put_image(store, transfer), signatures.publish()).await;
        let digest = digest?;
        if signed.is_err() {
            signatures.publish().await?;
        }
        Ok(digest)
    }

    /// The tag comes last, so it never names an image that lacks a part.
    async fn put_image(&self, store: &Store, transfer: &Transfer) -> Result<Digest> {
        // Assume that the foundation's layers are still where they were last seen. Most registries
        // refuse a manifest that lacks a layer. For the rest, probe one layer to detect a wipe.
        let probes = self
            .foundations
            .iter()
            .filter_map(|image| image.layers.last())
            .map(|layer| store.has(&layer.blob));
        let (probes, ()) = try_join(try_join_all(probes), self.put_blobs(store))
            .await
            .map_err(|error| store.blame(error))?;
        if !probes.contains(&false) {
            match store.put_manifests(&self.top, &self.parts).await {
                Ok(()) => return Ok(self.top.digest.clone()),
                Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::NotFound) => {
                    tracing::debug!(%error, "checking that the registry still has every layer");
                }
                Err(error) => return Err(store.blame(error)),
            }
        }
        for image in self.foundations {
            image.layers.iter().for_each(|layer| store.forget(&layer.blob.digest));
            transfer.prepare(&image.layers).await?;
        }
        self.put_blobs(store).await.map_err(|error| store.blame(error))?;
        store.put_manifests(&self.top, &self.parts).await.map_err(|error| store.blame(error))?;
        Ok(self.top.digest.clone())
    }

    async fn put_blobs(&self, store: &Store) -> Result<()> {
        try_join_all(self.blobs.values().map(|blob| store.put_blob(blob))).await.map(drop)
    }
}

/// The foundation's config with one more layer. It keeps its time, to stay reproducible.
fn config_with(
    layer: &ConfigLayer,
    foundation: &Image,
    plan: &Plan,
    content: &Content,
    trust: Option<&Trust>,
) -> Result<oci::Config> {
    let mut config = foundation.config.clone();
    config.rootfs.diff_ids.push(layer.diff_id.parse()?);
    let created_by = Some(format!("machinist: {}", content.name));
    config.history.push(Step { created: config.created.clone(), created_by, ..Step::default() });
    let labels = &mut config.config.labels;
    if !matches!(plan.purpose, Purpose::Provisional(_)) {
        labels.insert(VERSION.to_owned(), version(labels, &content.name));
    }
    plan.record.write(labels, content, &layer.diff_id);
    if let Purpose::Provisional(more) = &plan.purpose {
        labels.extend(more.clone());
        labels.insert(record::PROVISIONAL_LAYER.to_owned(), layer.diff_id.clone());
    } else if let Some(trust) = trust {
        let keys = trust.public_keys.iter().flat_map(|pem| PublicKey::parse_all(pem)).flatten();
        let ids = BTreeSet::from_iter(keys.map(|key| key.id()));
        labels.insert(record::TRUSTED_KEYS.to_owned(), Vec::from_iter(ids).join(","));
    }
    Ok(config)
}

/// The foundation's version, a `+`, and the name of the rendered MachineConfig.
fn version(foundation: &oci::Labels, render: &str) -> String {
    let inherited = foundation.get(VERSION).or(foundation.get(LEGACY_VERSION));
    let mut base = inherited.map_or("", String::as_str);
    // A foundation that was taken from one of our images still has that image's labels.
    if let Some(earlier) = foundation.get(record::RENDER)
        && let Some(rest) = base.strip_suffix(earlier)
    {
        base = rest.strip_suffix('+').unwrap_or(rest);
    }
    if base.is_empty() { render.to_owned() } else { format!("{base}+{render}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_names_the_base_and_the_latest_render() {
        for (base, expected) in [
            (&[][..], "b"),
            (&[(LEGACY_VERSION, "9.6")], "9.6+b"),
            (&[(LEGACY_VERSION, "9"), (VERSION, "42.1+x")], "42.1+x+b"),
        ] {
            let mut labels: oci::Labels =
                base.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            assert_eq!(version(&labels, "b"), expected);
            labels.insert(VERSION.into(), version(&labels, "a"));
            labels.insert(record::RENDER.into(), "a".into());
            assert_eq!(version(&labels, "b"), expected);
        }
    }
}
