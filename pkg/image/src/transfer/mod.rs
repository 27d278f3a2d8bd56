//! Gets a foundation's layers indexed and into the destination, reading each at most once.

mod files;
mod progress;
mod saved;
mod stream;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::OptionFuture, stream::iter};
use machinist_layer::index::{self, BaseFile, LayerIndex, OstreeObjects};
use machinist_registry::{
    Digest, Error, ErrorKind, Repository, Result,
    cache::{Cache, Locks, Rendezvous},
    net::{Pipe, Retry, retried},
};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::files::{ImageFiles, ImagePair};
pub use self::progress::LayerProgress;
pub(crate) use self::progress::{Meter, Reporter};
pub(crate) use self::saved::Slot;
pub use self::saved::{Bundle, IndexStore, SavedIndex};
use self::stream::stream;
use crate::{Images, image::Layer, store::Store};

/// Each stream has a thread and a decoder. They are counted by route, from one registry to
/// another, so that a slow registry uses up nobody else's.
const STREAMS_PER_ROUTE: usize = 3;
const LAYERS_AT_ONCE: usize = 8;

/// What this process knows about layers, and the reads that are under way.
#[derive(Default)]
pub(crate) struct Layers {
    indexes: Cache<IndexKey, Arc<LayerIndex>, { 48 << 20 }>,
    files: Cache<FileKey, Bytes, { 4 << 20 }>,
    /// The places where a foundation's indexes were saved or refused, each with the saved files.
    saved: Cache<String, Arc<BTreeSet<FileKey>>, { 1 << 20 }>,
    /// One index at a time goes to each host, since saving makes a copy of it.
    saving: Locks<String>,
    /// One lock per read. It holds the last failure and its time, for the builds that were waiting.
    reading: Locks<ReadKey, Option<(Instant, Error)>>,
    extracting: Locks<(Arc<str>, Digest)>,
    routes: Rendezvous<(String, String), Semaphore>,
}

/// The source repository, the layer and the destination's host.
type ReadKey = (Arc<str>, Digest, String);

type IndexKey = (Digest, OstreeObjects);
/// A layer and a path.
type FileKey = (Digest, String);

/// The indexes and files that one build has used, kept in case the caches evict them.
#[derive(Default)]
struct Held {
    indexes: HashMap<IndexKey, Arc<LayerIndex>>,
    files: BTreeMap<FileKey, Bytes>,
}

/// One build's view of [`Layers`].
#[derive(Clone)]
pub(crate) struct Transfer {
    images: Images,
    /// The destination. With `None`, layers are only indexed.
    store: Option<Arc<Store>>,
    meter: Arc<Meter>,
    held: Arc<Mutex<Held>>,
}

/// Which end of a copy failed.
enum CopyFailure {
    Source(Error),
    Store(Error),
}

impl Transfer {
    pub(crate) fn to_store(images: &Images, store: Arc<Store>, meter: Meter) -> Self {
        Self { store: Some(store), ..Self::index_only(images).with_meter(meter) }
    }

    pub(crate) fn index_only(images: &Images) -> Self {
        Self { images: images.clone(), store: None, meter: Arc::default(), held: Arc::default() }
    }

    pub(crate) fn with_meter(self, meter: Meter) -> Self {
        Self { meter: Arc::new(meter), ..self }
    }

    fn known(&self) -> &Layers {
        &self.images.0.layers
    }

    fn index(&self, key: &IndexKey) -> Option<Arc<LayerIndex>> {
        let held = &mut self.held.lock().indexes;
        let index = held.get(key).cloned().or_else(|| self.known().indexes.get(key))?;
        held.insert(key.clone(), index.clone());
        Some(index)
    }

    fn keep_index(&self, key: IndexKey, index: Arc<LayerIndex>) {
        self.known().indexes.insert(key.clone(), index.clone(), index.heap_size());
        self.held.lock().indexes.insert(key, index);
    }

    fn file(&self, key: &FileKey) -> Option<Bytes> {
        self.held.lock().files.get(key).cloned().or_else(|| self.known().files.get(key))
    }

    fn keep_file(&self, key: FileKey, contents: Bytes) {
        self.known().files.insert(key.clone(), contents.clone(), contents.len());
        self.held.lock().files.insert(key, contents);
    }

    fn destination_host(&self) -> String {
        self.store.as_deref().map(Store::host).unwrap_or_default().to_owned()
    }

    /// The layers' indexes, in order, once the store has every layer.
    pub(crate) async fn prepare(&self, layers: &[Layer]) -> Result<Vec<Arc<LayerIndex>>> {
        let indexes = self.prepare_with(layers, OstreeObjects::Omitted).await?;
        if indexes.iter().any(|index| index.needs_ostree_objects()) {
            return self.prepare_with(layers, OstreeObjects::Listed).await;
        }
        Ok(indexes)
    }

    async fn prepare_with(
        &self,
        layers: &[Layer],
        objects: OstreeObjects,
    ) -> Result<Vec<Arc<LayerIndex>>> {
        let work: Vec<_> = layers
            .iter()
            .enumerate()
            .map(|(position, layer)| {
                self.prepare_layer(layer, objects)
                    .map(move |index| Ok::<_, Error>((position, index?)))
            })
            .collect();
        let indexes: BTreeMap<_, _> =
            iter(work).buffer_unordered(LAYERS_AT_ONCE).try_collect().await?;
        Ok(indexes.into_values().collect())
    }

    async fn prepare_layer(
        &self,
        layer: &Layer,
        objects: OstreeObjects,
    ) -> Result<Arc<LayerIndex>> {
        let digest = &layer.blob.digest;
        let is_stored = self.link(layer, Some(&layer.source)).await?;
        let index = match self.index(&(digest.clone(), objects)) {
            Some(index) if is_stored => index,
            _ => self.read_in_turn(layer, objects, is_stored).await?,
        };
        self.meter.reach(digest, layer.blob.size);
        Ok(index)
    }

    async fn link(&self, layer: &Layer, mount_from: Option<&Repository>) -> Result<bool> {
        let Some(store) = &self.store else { return Ok(true) };
        store.link(layer, mount_from).await.map_err(|error| store.blame(error))
    }

    async fn read_in_turn(
        &self,
        layer: &Layer,
        objects: OstreeObjects,
        is_stored: bool,
    ) -> Result<Arc<LayerIndex>> {
        let digest = &layer.blob.digest;
        let key = (layer.source.name.clone(), digest.clone(), self.destination_host());
        let arrival = Instant::now();
        let mut turn = self.known().reading.lock(key).await;
        // Whoever had the turn before may have done all or part of the work.
        let is_stored = is_stored || self.link(layer, None).await?;
        let index = self.index(&(digest.clone(), objects));
        if is_stored && let Some(index) = index {
            return Ok(index);
        }
        if let Some((_, error)) = turn.as_ref().filter(|(time, _)| *time >= arrival) {
            return Err(error.clone());
        }
        let slot = self.stream_slot(layer).await?;
        let (this, layer) = (self.clone(), layer.clone());
        // Spawn the read, so that it survives a superseded build and serves the next one.
        let read = tokio::spawn(async move {
            let _slot = slot;
            this.read(&layer, objects, index, is_stored).await.map_err(|failure| match failure {
                // Do not share a denial with waiting builds, which may have better credentials.
                CopyFailure::Source(error) if error.kind() != ErrorKind::Denied => {
                    turn.insert((Instant::now(), error)).1.clone()
                }
                CopyFailure::Source(error) | CopyFailure::Store(error) => error,
            })
        });
        read.await?
    }

    async fn stream_slot(&self, layer: &Layer) -> Result<OwnedSemaphorePermit> {
        let route = (layer.source.reference.registry().to_owned(), self.destination_host());
        let slots = self.known().routes.get(route, || Semaphore::new(STREAMS_PER_ROUTE));
        slots.acquire_owned().await.map_err(Error::unavailable)
    }

    /// Streams the layer until it is both indexed and stored, keeping whichever succeeds.
    async fn read(
        &self,
        layer: &Layer,
        objects: OstreeObjects,
        mut index: Option<Arc<LayerIndex>>,
        mut is_stored: bool,
    ) -> Result<Arc<LayerIndex>, CopyFailure> {
        let mut retry = Retry::default();
        loop {
            if is_stored && let Some(index) = index {
                return Ok(index);
            }
            let store = if is_stored { None } else { self.store.as_deref() };
            match self.read_once(layer, objects, &mut index, store).await {
                Ok(()) => is_stored = true,
                Err(CopyFailure::Source(error)) => {
                    retry.after(error).await.map_err(CopyFailure::Source)?
                }
                Err(CopyFailure::Store(error)) => {
                    retry.after(error).await.map_err(CopyFailure::Store)?;
                    // Perhaps only the reply was lost.
                    is_stored = self.link(layer, None).await.map_err(CopyFailure::Store)?;
                }
            }
        }
    }

    async fn read_once(
        &self,
        layer: &Layer,
        objects: OstreeObjects,
        index: &mut Option<Arc<LayerIndex>>,
        store: Option<&Store>,
    ) -> Result<(), CopyFailure> {
        let (digest, compression, needs_index) =
            (&layer.blob.digest, layer.compression, index.is_none());
        let (sender, pipe) = Pipe::new(layer.blob.size);
        let copy = match store {
            None => None,
            Some(store) => {
                let upload = store
                    .begin_upload()
                    .await
                    .map_err(|error| CopyFailure::Store(store.blame(error)))?;
                Some(async move {
                    let result = upload.finish(digest, pipe.body()).await;
                    drop(pipe);
                    match result {
                        Ok(()) => store.remember(digest),
                        Err(_) => store.forget(digest),
                    }
                    result.map_err(|error| CopyFailure::Store(store.blame(error)))
                })
            }
        };
        let read =
            stream(layer, copy.is_some().then_some(sender), self.meter.clone(), move |bytes| {
                if needs_index {
                    LayerIndex::read_with(bytes, compression, objects).map(Some)
                } else {
                    bytes.feed_copy().map(|()| None)
                }
            });
        let (read, copied) = tokio::join!(read, OptionFuture::from(copy));
        if let Some(new) = read.map_err(CopyFailure::Source)?.map(Arc::new) {
            self.keep_index((digest.clone(), objects), new.clone());
            *index = Some(new);
        }
        copied.unwrap_or(Ok(()))
    }

    /// The contents of files of one layer, for which its index is not enough.
    pub(crate) async fn extract(
        &self,
        layer: &Layer,
        files: Vec<BaseFile>,
    ) -> Result<Vec<(BaseFile, Bytes)>> {
        let known = self.known();
        let key = |file: &BaseFile| (layer.blob.digest.clone(), file.path.clone());
        let _turn =
            known.extracting.lock((layer.source.name.clone(), layer.blob.digest.clone())).await;
        let contents =
            match files.iter().map(|file| self.file(&key(file))).collect::<Option<Vec<_>>>() {
                Some(contents) => contents,
                None => {
                    let _slot = self.stream_slot(layer).await?;
                    let read = retried(|| {
                        let (files, compression) = (files.clone(), layer.compression);
                        stream(layer, None, Arc::default(), move |bytes| {
                            index::extract(bytes, compression, &files)
                        })
                    });
                    read.await?
                }
            };
        for (file, bytes) in files.iter().zip(&contents) {
            self.keep_file(key(file), bytes.clone());
        }
        Ok(files.into_iter().zip(contents).collect())
    }
}
