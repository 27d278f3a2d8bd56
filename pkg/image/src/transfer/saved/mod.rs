//! Keeps a foundation's indexes beyond the process, so that its layers are read once ever.
//!
//! What is saved is only a cache. No failure here fails a build, and no image depends on it.

mod artifact;
mod bundle;
mod folder;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use machinist_layer::index::{LayerIndex, OstreeObjects};
use machinist_registry::{Digest, Error, ErrorKind, Result, oci::Document};
use serde_json::json;

pub use self::artifact::SavedIndex;
pub use self::bundle::Bundle;
use self::{artifact::Artifact, folder::Folder};
use super::{FileKey, Transfer};
use crate::{Client, image::Layer, store::Store};

/// A foundation with fewer layers and fewer bytes than these is quick to read, and is not saved.
const MIN_LAYERS: usize = 16;
const MIN_BYTES_FOR_FOLDER: u64 = 8 << 20;
const MIN_BYTES_FOR_REPOSITORY: u64 = 128 << 20;
/// The limit on the base's files that are saved with the indexes.
const MAX_FILE_BYTES: usize = 1 << 20;
/// After this long, loading stops and the layers are read instead.
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Where the indexes of large foundations are saved.
#[derive(Clone)]
pub enum IndexStore {
    /// A folder that only this user can write to. It is created if need be.
    Folder(PathBuf),
    /// The destination's repository, under tags of their own.
    Repository {
        /// Seals each index, and must be unknown to others who can push there. An index decides
        /// parts of the config layer, so a forged one would reach the hosts.
        secret: String,
    },
}

impl Client {
    /// Saves indexes in `store`, and looks there before it reads a layer.
    pub fn with_index_store(self, store: IndexStore) -> Self {
        Self { index_store: Some(store), ..self }
    }
}

/// The place for the indexes of one architecture's foundation.
pub(crate) struct Slot {
    place: Place,
    /// A unique name for the place.
    id: String,
    layers: Vec<Digest>,
    transfer: Transfer,
}

enum Place {
    Folder(Folder),
    Repository(Artifact),
}

/// A hash of a list of layers.
fn foundation_id(layers: &[Digest]) -> Digest {
    Digest::of(String::from_iter(layers.iter().map(Digest::as_str)).as_bytes())
}

/// A name for a file or a tag.
fn short_hash(parts: serde_json::Value) -> String {
    Digest::of(parts.to_string().as_bytes()).parts().1[..40].to_owned()
}

impl Slot {
    /// Gives `transfer` what is saved about `layers`. `None` if they are not worth saving.
    pub(crate) async fn recall(
        client: &Client,
        store: &Store,
        transfer: &Transfer,
        layers: &[Layer],
    ) -> Option<Self> {
        let slot = Self::new(client, Some(store), transfer, layers)?;
        tokio::join!(slot.load(), slot.recall_last_push());
        Some(slot)
    }

    /// As [`recall`](Self::recall) with no destination, so only a folder is used.
    pub(crate) async fn recall_local(
        client: &Client,
        transfer: &Transfer,
        layers: &[Layer],
    ) -> Option<Self> {
        let slot = Self::new(client, None, transfer, layers)?;
        slot.load().await;
        Some(slot)
    }

    fn new(
        client: &Client,
        store: Option<&Store>,
        transfer: &Transfer,
        layers: &[Layer],
    ) -> Option<Self> {
        let bytes = layers.iter().map(|layer| layer.blob.size).fold(0, u64::saturating_add);
        let pays = |least| layers.len() >= MIN_LAYERS || bytes >= least;
        let layers: Vec<_> = layers.iter().map(|layer| layer.blob.digest.clone()).collect();
        let name =
            || short_hash(json!([LayerIndex::FORMAT, bundle::FORMAT, foundation_id(&layers)]));
        let (id, place) = match client.index_store.as_ref()? {
            IndexStore::Folder(path) if pays(MIN_BYTES_FOR_FOLDER) => {
                let folder = Folder { path: path.clone(), name: name() };
                (folder.file().display().to_string(), Place::Folder(folder))
            }
            IndexStore::Repository { secret } if pays(MIN_BYTES_FOR_REPOSITORY) => {
                let artifact = Artifact::new(client, store?, secret, &name())?;
                (artifact.repository.reference.to_string(), Place::Repository(artifact))
            }
            _ => return None,
        };
        Some(Self { place, id, layers, transfer: transfer.clone() })
    }

    async fn load(&self) {
        let known = self.transfer.known();
        let is_in_memory = |layer: &Digest| {
            self.transfer.index(&(layer.clone(), OstreeObjects::Omitted)).is_some()
        };
        if known.saved.get(&self.id).is_some() && self.layers.iter().all(is_in_memory) {
            return;
        }
        known.saved.remove(&self.id);
        match self.read().await {
            Ok(Some(Bundle { indexes, files })) => {
                for (layer, index) in self.layers.iter().zip(indexes) {
                    if !is_in_memory(layer) {
                        self.transfer.keep_index((layer.clone(), OstreeObjects::Omitted), index);
                    }
                }
                self.note_saved(files.keys().cloned().collect());
                files.into_iter().for_each(|(key, bytes)| self.transfer.keep_file(key, bytes));
            }
            Ok(None) => {}
            Err(error) => tracing::info!(%error, place = self.id, "not using a saved index"),
        }
    }

    async fn read(&self) -> Result<Option<Bundle>> {
        let bytes = match &self.place {
            Place::Folder(folder) => folder.read().await?,
            Place::Repository(artifact) => tokio::time::timeout(LOAD_TIMEOUT, artifact.read())
                .await
                .map_err(Error::unavailable)??,
        };
        let decode = |bytes| Bundle::decode(bytes, self.layers.len());
        bytes
            .map(|bytes| decode(bytes).ok_or_else(|| Error::invalid("it is malformed")))
            .transpose()
    }

    /// Learns which layers the repository has from the last image that was pushed there. That takes
    /// one request, in place of one for each layer.
    async fn recall_last_push(&self) -> Option<()> {
        let (Place::Folder(folder), Store::Registry { repository, .. }) =
            (&self.place, self.transfer.store.as_deref()?)
        else {
            return None;
        };
        let manifest =
            repository.manifest(&folder.last_push(&repository.name).await?).await.ok()?;
        if let Document::Manifest { layers, .. } = Document::parse(&manifest).ok()? {
            layers.iter().for_each(|layer| repository.remember_layer(&layer.digest));
        }
        Some(())
    }

    /// Saves what the place lacks, now that the image with this manifest is published. A registry
    /// is written to in the background, so that it cannot delay the image.
    pub(crate) async fn save(self, pool: &str, manifest: Digest) {
        if let (Place::Folder(folder), Some(Store::Registry { repository, .. })) =
            (&self.place, self.transfer.store.as_deref())
        {
            folder.note_push(&repository.name, &manifest).await;
        }
        self.save_indexes(pool).await;
    }

    /// As [`save`](Self::save), when no image was published.
    pub(crate) async fn save_indexes(self, pool: &str) {
        let Some(bundle) = self.unsaved() else { return };
        self.note_saved(bundle.files.keys().cloned().collect());
        let (is_local, pool) = (matches!(self.place, Place::Folder(_)), pool.to_owned());
        let write = async move {
            let known = self.transfer.known();
            let _turn = known.saving.lock(self.transfer.destination_host()).await;
            let written = match &self.place {
                Place::Folder(folder) => folder.write(bundle.encode()).await,
                Place::Repository(artifact) => {
                    artifact.write(bundle.encode(), &pool, &self.layers).await
                }
            };
            let Err(error) = written else { return };
            tracing::info!(%error, place = self.id, "cannot save an index");
            // The next build tries again, unless the answer would be the same.
            if error.kind() == ErrorKind::Unavailable {
                known.saved.remove(&self.id);
            }
        };
        if is_local { write.await } else { drop(tokio::spawn(write)) }
    }

    /// The bundle to save, or `None` if the place already has it.
    fn unsaved(&self) -> Option<Bundle> {
        let mut files = self.transfer.held.lock().files.clone();
        let mut room = MAX_FILE_BYTES;
        files.retain(|(layer, path), bytes| {
            let size = path.len() + bytes.len();
            let is_kept = self.layers.contains(layer) && size <= room;
            if is_kept {
                room -= size;
            }
            is_kept
        });
        let saved = self.transfer.known().saved.get(&self.id);
        if saved.is_some_and(|saved| files.keys().all(|file| saved.contains(file))) {
            return None;
        }
        let index = |layer: &Digest| self.transfer.index(&(layer.clone(), OstreeObjects::Omitted));
        Some(Bundle { indexes: self.layers.iter().map(index).collect::<Option<_>>()?, files })
    }

    fn note_saved(&self, files: BTreeSet<FileKey>) {
        let bytes = files.iter().map(|(_, path)| size_of::<FileKey>() * 4 + path.len()).sum();
        self.transfer.known().saved.insert(self.id.clone(), Arc::new(files), bytes);
    }
}
