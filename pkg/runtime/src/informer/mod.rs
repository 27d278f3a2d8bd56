//! Shared caches that follow the API server.

mod available;
mod cache;
mod decode;
mod factory;
mod feed;
mod labels;
mod list_watch;
mod object;
mod on_demand;
mod status;
mod store;
#[cfg(test)]
pub(crate) mod tests;

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use kube::core::ObjectMeta;

pub use self::available::AvailableResources;
pub use self::cache::Subscription;
use self::cache::{Cache, Follower, typed_event};
pub use self::decode::Undecodable;
pub use self::factory::Factory;
pub(crate) use self::factory::{Cluster, Informers};
pub use self::labels::{LabelIndex, SelectorIndex};
pub(crate) use self::list_watch::{Collection, ListWatch, Sink};
pub use self::object::Object;
use self::object::typed;
pub use self::on_demand::OnDemand;
pub use self::status::CacheState;
pub(crate) use self::status::{CacheStatus, Locality};
pub use self::store::Event;
use crate::Key;

/// How long [`Informer::wait_for_version`] waits.
const LONGEST_CACHE_LAG: Duration = Duration::from_secs(2);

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

    /// Lets `transform` drop parts of each object before it is cached, to save memory. Everyone who
    /// shares the informer sees the result. Call it before the informers start; only the first call
    /// counts.
    pub fn set_transform(&self, transform: fn(&mut K)) {
        self.cache.transform.get_or_init(|| {
            Box::new(move |object| object.downcast_mut().into_iter().for_each(transform))
        });
    }

    /// Calls `handler` for everything that is cached, then for each change, until the subscription is dropped.
    ///
    /// Handlers run on the informer's task. They may read any cache, but must not block or add handlers.
    pub fn subscribe(&self, handler: impl Fn(&Event<K>) + Send + 'static) -> Subscription {
        self.cache.subscribe(Box::new(move |event| typed_event(event).iter().for_each(&handler)))
    }

    /// Calls `wake` whenever a reader of the object `key` should read it again: when it appears or
    /// goes, when an update passes `is_relevant`, after each list, and when the server begins to
    /// [refuse](Self::refusal) the watch. A change costs nothing for the followers of other objects.
    ///
    /// `wake` runs on the informer's task, under the same rules as a [handler](Self::subscribe).
    pub fn follow(
        &self,
        key: Key,
        is_relevant: fn(old: &ObjectMeta, new: &ObjectMeta) -> bool,
        wake: impl Fn() + Send + 'static,
    ) -> Subscription {
        self.cache.follow(key, Follower { is_relevant, wake: Box::new(wake) })
    }

    /// How far the cache can be trusted.
    pub fn state(&self) -> CacheState {
        self.cache.status.state()
    }

    /// Whether the cache is synced and its watch is not known to be broken.
    pub fn is_current(&self) -> bool {
        let watch = self.cache.status.watch.borrow();
        watch.state == CacheState::Synced && watch.last_error.is_none()
    }

    /// Why the cache cannot be listed or watched at present.
    pub fn error(&self) -> Option<String> {
        self.cache.status.watch.borrow().last_error.clone()
    }

    /// The server's answer while it refuses to list or watch, for example for lack of a right.
    pub fn refusal(&self) -> Option<kube::Error> {
        self.cache.status.watch.borrow().refusal.clone().map(kube::Error::Api)
    }

    /// Waits until the first watch has opened, or it is clear that it cannot open now.
    pub async fn first_attempt(&self) {
        let has_ended = |watch: &status::WatchState| {
            watch.has_watched || watch.last_error.is_some() || watch.state == CacheState::NotServed
        };
        self.cache.status.wait_for(has_ended).await;
    }

    /// Waits until the cache is no longer [`CacheState::Pending`].
    pub async fn settled(&self) {
        self.cache.status.wait_for(|watch| watch.state != CacheState::Pending).await;
    }

    /// Waits until the cache shows a write of ours to an object in its scope, so that the next sync
    /// does not repeat it. Gives up after 2 s and returns `false`: this saves requests, and preconditions
    /// are what makes a stale cache safe.
    pub async fn wait_for_version(&self, written: &ObjectMeta) -> bool {
        let version = written.resource_version.as_deref().unwrap_or_default();
        let seen =
            self.cache.status.wait_for(|watch| list_watch::is_at_least(&watch.version, version));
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
