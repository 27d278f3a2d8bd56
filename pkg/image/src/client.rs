//! The entry points, and the operations on images that exist.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    sync::Arc,
    thread,
};

use machinist_layer::Trust;
use machinist_registry::{
    Access, Digest, Error, Reference, Registries, Remote, Repository, Result, Settings,
    cache::Cache,
    net::{Fence, Http},
    oci::Document,
    unless_absent,
};
use tokio::sync::Semaphore;

use crate::{
    FoundationRecord, IndexStore, LayerProgress, Signing,
    allowance::SourceMemory,
    image::Pulled,
    record,
    transfer::{Layers, Reporter},
};

/// Roughly the memory of one set of connections.
const HTTP_BYTES: usize = 1 << 20;

/// An image's labels. For a multi-architecture image, they come from the first manifest.
#[derive(Clone, Debug)]
pub struct Inspection {
    /// The digest of its manifest or index.
    pub digest: Digest,
    /// The labels of its config.
    pub labels: BTreeMap<String, String>,
    /// `None` if it was not built by this crate.
    pub record: Option<FoundationRecord>,
}

/// The caches and limits that all of a process's builds share. Clones share them too.
#[derive(Clone)]
pub struct Images(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    fence: Option<Fence>,
    connections: Cache<Settings, Arc<Http>, { 8 * HTTP_BYTES }>,
    registries: Arc<Registries>,
    pub(crate) layers: Layers,
    pub(crate) source_memory: SourceMemory,
    /// For a repository and a base's digest, the image there that the base was last taken from.
    pub(crate) base_copies: Cache<(String, Digest), Reference, { 128 << 10 }>,
    /// Limits CPU work. Network waits take no permit, so a slow registry cannot block it.
    cores: Arc<Semaphore>,
}

impl Default for Images {
    fn default() -> Self {
        Self::new()
    }
}

impl Images {
    /// Starts with empty caches.
    pub fn new() -> Self {
        Self::with_fence(None)
    }

    /// Like [`Self::new`], but no write to a registry starts while `may_write` says no.
    pub fn fenced(may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self::with_fence(Some(Arc::new(may_write)))
    }

    fn with_fence(fence: Option<Fence>) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 4);
        Self(Arc::new(Shared {
            fence,
            connections: Cache::default(),
            registries: Arc::default(),
            layers: Layers::default(),
            source_memory: SourceMemory::default(),
            base_copies: Cache::default(),
            cores: Arc::new(Semaphore::new(cores)),
        }))
    }

    /// A client that uses `settings`. Clients with equal settings share their connections.
    pub fn client(&self, settings: Settings) -> Result<Client> {
        let http = match self.0.connections.get(&settings) {
            Some(http) => http,
            None => {
                let http = Arc::new(Http::new(settings.clone(), self.0.fence.clone())?);
                self.0.connections.insert(settings, http.clone(), HTTP_BYTES);
                http
            }
        };
        Ok(Client {
            images: self.clone(),
            http,
            reporter: None,
            base_copies: Arc::default(),
            architectures: Arc::default(),
            index_store: None,
            signing: None,
            trust: None,
        })
    }
}

/// Builds, inspects and deletes images. Every call is harmless to repeat, and to drop.
#[derive(Clone)]
pub struct Client {
    pub(crate) images: Images,
    pub(crate) http: Arc<Http>,
    pub(crate) reporter: Option<Reporter>,
    pub(crate) base_copies: Arc<[Remote]>,
    /// Empty for all that the base has.
    pub(crate) architectures: Arc<BTreeSet<String>>,
    pub(crate) index_store: Option<IndexStore>,
    pub(crate) signing: Option<Arc<Signing>>,
    pub(crate) trust: Option<Arc<Trust>>,
}

impl Client {
    /// Calls `report`, from any thread, as builds read their foundation's layers.
    pub fn with_progress(self, report: impl Fn(LayerProgress) + Send + Sync + 'static) -> Self {
        Self { reporter: Some(Arc::new(report)), ..self }
    }

    /// The image as `name@digest`. A reference that has a digest costs no request.
    pub async fn resolve(&self, image: &Remote) -> Result<Reference> {
        let digest = match image.reference.digest() {
            Some(digest) => digest.clone(),
            None => {
                let found = self
                    .first_source(image, |source| async move { source.current_manifest().await });
                found.await.map_err(during("resolving", image))?.0
            }
        };
        Ok(image.reference.with_digest(digest))
    }

    /// Whether the registry has the image now. Only the registry's own not-found error gives
    /// `false`. A refusal, an outage or a bare 404 is an error.
    pub async fn exists(&self, image: &Remote) -> Result<bool> {
        let manifest = self.open(image, Access::Pull)?.current_manifest().await;
        Ok(unless_absent(manifest).map_err(during("looking for", image))?.is_some())
    }

    /// Whether the registry has all that is needed to pull the image: each manifest, config and
    /// layer. As for [`Self::exists`], only the registry's own not-found error gives `false`.
    pub async fn is_complete(&self, image: &Remote) -> Result<bool> {
        Ok(self.confirm(image).await?.is_some())
    }

    /// As [`Self::is_complete`], with `None` for `false`. It gives the digests of an index's manifests.
    pub async fn confirm(&self, image: &Remote) -> Result<Option<Vec<Digest>>> {
        let confirmed = self.open(image, Access::Pull)?.confirm_image().await;
        unless_absent(confirmed).map_err(during("checking", image))
    }

    /// Reads the labels of an image that the registry has now.
    pub async fn inspect(&self, image: &Remote) -> Result<Inspection> {
        let (digest, pulled) = self.read_current(image).await?;
        let config = pulled.into_first().config;
        Ok(Inspection {
            digest,
            record: FoundationRecord::read(&config),
            labels: config.config.labels,
        })
    }

    pub(crate) async fn read_current(&self, image: &Remote) -> Result<(Digest, Pulled)> {
        let repository = self.open(image, Access::Pull)?;
        let read = async {
            let (digest, bytes) = repository.current_manifest().await?;
            Ok((
                digest.clone(),
                Pulled::from_manifest(&repository, digest, &bytes, &BTreeSet::new()).await?,
            ))
        };
        read.await.map_err(during("reading", image))
    }

    /// Deletes the image's manifest, and so every tag of it. An absent image is no error.
    ///
    /// An index that was built here goes together with its architectures' manifests.
    pub async fn delete(&self, image: &Remote) -> Result<()> {
        let repository = self.open(image, Access::Push)?;
        let delete = async {
            let Some((digest, bytes)) = repository.find_manifest(image.reference.version()).await?
            else {
                return Ok(());
            };
            let parts = match Document::parse(&bytes) {
                Ok(Document::Index { manifests, annotations })
                    if annotations.contains_key(record::BASE) =>
                {
                    manifests
                }
                _ => Vec::new(),
            };
            let parts = Vec::from_iter(parts.into_iter().map(|part| part.digest));
            let tags = Vec::from_iter(image.reference.tag().map(str::to_owned));
            repository.delete_image(&digest, &tags, &parts).await
        };
        delete.await.map_err(during("deleting", image))
    }

    pub(crate) fn open(&self, remote: &Remote, access: Access) -> Result<Arc<Repository>> {
        Repository::open(remote, access, self.http.clone(), self.images.0.registries.clone())
            .map(Arc::new)
    }

    /// Calls `read` on each of the image's mirrors and then on its own registry, until one succeeds.
    pub(crate) async fn first_source<T, F: Future<Output = Result<T>>>(
        &self,
        image: &Remote,
        read: impl Fn(Arc<Repository>) -> F,
    ) -> Result<T> {
        Repository::first_source(image, &self.http, &self.images.0.registries, read).await
    }

    /// Runs pure computation off the async threads, a few at a time.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let core = self.images.0.cores.clone().acquire_owned().await.map_err(Error::unavailable)?;
        tokio::task::spawn_blocking(move || {
            let _core = core;
            work()
        })
        .await?
    }
}

pub(crate) fn during<'a>(doing: &'a str, image: &'a Remote) -> impl FnOnce(Error) -> Error + 'a {
    move |error| error.context(format!("{doing} {}", image.reference))
}
