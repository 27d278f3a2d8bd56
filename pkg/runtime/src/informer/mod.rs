//! Shared caches that follow the API server.

mod available;
mod cache;
mod decode;
mod factory;
mod feed;
mod labels;
mod list_watch;
mod store;
#[cfg(test)]
pub(crate) mod tests;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::available::AvailableResources;
use self::cache::{Cache, typed, typed_event};
pub use self::decode::Undecodable;
pub use self::factory::Factory;
pub(crate) use self::factory::{Cluster, Informers};
pub use self::labels::{LabelIndex, SelectorIndex};
pub(crate) use self::list_watch::{Collection, ListWatch, Sink};
pub use self::store::Event;
use crate::Key;

/// How long [`Informer::wait_for_version`] waits.
const LONGEST_CACHE_LAG: Duration = Duration::from_secs(2);

/// A type that an informer can cache.
///
/// Use `PartialObjectMeta<K>` to watch metadata only, or a struct with just the fields you need and
/// `#[derive(kube::Resource)] #[resource(inherit = K)]`.
pub trait Object: Resource<Scope: 'static> + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource<Scope: 'static> + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// How far a cache can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheState {
    /// Nothing is known yet.
    Pending,
    /// The server does not serve the kind, so the cache is empty. It fills when the CRD appears.
    NotServed,
    /// The cache holds a whole list. It may lag, and keeps its content while the server is away.
    Synced,
}

/// What is known of an informer without knowing its type.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(crate) state: CacheState,
    version: String,
    last_error: Option<String>,
}

#[derive(Clone)]
pub(crate) struct CacheStatus {
    pub(crate) name: Arc<str>,
    /// A cache of another cluster holds back neither readiness nor the election.
    pub(crate) remote: bool,
    pub(crate) progress: watch::Sender<Progress>,
    /// Fires when a list has replaced a watch that could not be resumed.
    pub(crate) relisted: watch::Sender<()>,
}

impl CacheStatus {
    fn new(name: &str, remote: bool) -> Self {
        let progress =
            Progress { state: CacheState::Pending, version: String::new(), last_error: None };
        let (progress, relisted) = (watch::Sender::new(progress), watch::Sender::new(()));
        Self { name: name.into(), remote, progress, relisted }
    }

    pub(crate) fn state(&self) -> CacheState {
        self.progress.borrow().state
    }

    pub(crate) async fn wait_for(&self, reached: impl Fn(&Progress) -> bool) {
        // `self` holds a sender, so the channel cannot close.
        drop(self.progress.subscribe().wait_for(reached).await);
    }

    /// Waits until none of this cluster's `caches` is pending, or says which are and why.
    pub(crate) async fn settle(caches: &[Self], limit: Duration) -> anyhow::Result<()> {
        let local = || caches.iter().filter(|cache| !cache.remote);
        let settled =
            local().map(|cache| cache.wait_for(|progress| progress.state != CacheState::Pending));
        if tokio::time::timeout(limit, futures::future::join_all(settled)).await.is_ok() {
            return Ok(());
        }
        let pending = local().filter(|cache| cache.state() == CacheState::Pending).map(|cache| {
            format!(
                "{}: {}",
                cache.name,
                cache.progress.borrow().last_error.as_deref().unwrap_or("no answer")
            )
        });
        anyhow::bail!(
            "caches did not sync within {limit:?}: {}",
            pending.collect::<Vec<_>>().join("; ")
        )
    }
}

/// A cache of one kind in one scope, shared by everyone who asks a [`Factory`] for it.
///
/// Cached objects lack `managedFields` and kubectl's last-applied annotation. Lists are sorted by key.
///
/// When an object stops decoding, its last good version stays in lists and indexes, so that nobody
/// takes it for deleted. [`get`](Self::get) and [`undecodable`](Self::undecodable) report it.
pub struct Informer<K> {
    cache: Arc<Cache>,
    objects: PhantomData<Arc<K>>,
}

impl<K> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self { cache: Arc::clone(&self.cache), objects: PhantomData }
    }
}

impl<K: Object> Informer<K> {
    fn new(status: CacheStatus) -> Self {
        Self { cache: Cache::new(status), objects: PhantomData }
    }

    /// One object, or `None` if it does not exist.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<K>>, Undecodable> {
        let store = self.cache.store.read();
        match store.undecodable.get(key) {
            Some(report) => Err(report.clone()),
            None => Ok(store.objects.get(key).and_then(typed)),
        }
    }

    /// The latest version of an object that decoded.
    pub fn last_good(&self, key: &Key) -> Option<Arc<K>> {
        self.cache.store.read().objects.get(key).and_then(typed)
    }

    /// Every object.
    pub fn list(&self) -> Vec<Arc<K>> {
        self.cache.store.read().objects.values().filter_map(typed).collect()
    }

    /// The objects of one namespace, in time that does not grow with the others.
    pub fn list_in(&self, namespace: &str) -> Vec<Arc<K>> {
        let store = self.cache.store.read();
        let from = store.objects.range(Key::namespaced(namespace, "")..);
        from.take_while(|(key, _)| key.namespace == namespace)
            .filter_map(|(_, object)| typed(object))
            .collect()
    }

    /// The objects whose stored version does not decode.
    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.cache.store.read().undecodable.values().cloned().collect()
    }

    /// Files each object under the strings that `values` gives, which must depend on the object alone.
    pub fn index(&self, values: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Index<K> {
        let position = self.cache.store.write().add_index(Box::new(move |object| {
            (object as &dyn Any).downcast_ref().map(&values).unwrap_or_default()
        }));
        Index { position, informer: self.clone() }
    }

    /// Calls `handler` for everything that is cached, then for each change, until the subscription is dropped.
    ///
    /// Handlers run on the informer's task. They may read any cache, but must not block or add handlers.
    pub fn subscribe(&self, handler: impl Fn(&Event<K>) + Send + 'static) -> Subscription {
        self.cache.subscribe(Box::new(move |event| typed_event(event).iter().for_each(&handler)))
    }

    /// How far the cache can be trusted.
    pub fn state(&self) -> CacheState {
        self.cache.status.state()
    }

    /// Whether the cache is synced and its watch is not known to be broken.
    pub fn is_current(&self) -> bool {
        let progress = self.cache.status.progress.borrow();
        progress.state == CacheState::Synced && progress.last_error.is_none()
    }

    /// Why the cache cannot be listed or watched at present.
    pub fn error(&self) -> Option<String> {
        self.cache.status.progress.borrow().last_error.clone()
    }

    /// Waits until the cache is no longer [`CacheState::Pending`].
    pub async fn settled(&self) {
        self.cache.status.wait_for(|progress| progress.state != CacheState::Pending).await;
    }

    /// Waits until the cache shows a write of ours to an object in its scope, so that the next sync
    /// does not repeat it. Gives up after 2 s and returns `false`: this saves requests, and preconditions
    /// are what makes a stale cache safe.
    pub async fn wait_for_version(&self, written: &kube::core::ObjectMeta) -> bool {
        let version = written.resource_version.as_deref().unwrap_or_default();
        let seen = self
            .cache
            .status
            .wait_for(|progress| list_watch::is_at_least(&progress.version, version));
        tokio::time::timeout(LONGEST_CACHE_LAG, seen).await.is_ok()
    }

    pub(crate) fn status(&self) -> &CacheStatus {
        &self.cache.status
    }

    /// Tells `handler` of everything that is cached, as a resync.
    pub(crate) fn resync_for(&self, handler: impl Fn(&Event<K>)) {
        let events = self.cache.store.read().replay(Event::Resynced);
        events.iter().filter_map(typed_event).for_each(|event| handler(&event));
    }
}

/// Finds an informer's objects by a value that is computed from each.
pub struct Index<K> {
    informer: Informer<K>,
    position: usize,
}

impl<K> Clone for Index<K> {
    fn clone(&self) -> Self {
        Self { informer: self.informer.clone(), position: self.position }
    }
}

impl<K: Object> Index<K> {
    /// The objects filed under `value`, sorted by key.
    pub fn get(&self, value: &str) -> Vec<Arc<K>> {
        self.informer.cache.store.read().by_index(self.position, value).filter_map(typed).collect()
    }
}

/// Keeps a handler attached to its informer.
#[must_use = "dropping the subscription removes the handler"]
pub struct Subscription(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(unsubscribe) = self.0.take() {
            unsubscribe();
        }
    }
}
