//! All of an informer but its type. The daemon watches dozens of types, and a copy of the store
//! and the feed for each would be a twentieth of its resident memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::ObjectMeta;
use parking_lot::{Mutex, RwLock};

use super::store::Store;
use super::{CacheStatus, Event, Object, Subscription};

/// An object of whichever type its cache holds.
pub(super) trait Cached: Any + Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
}

impl<K: Object> Cached for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

/// Never `None` for the type that the cache was made for.
pub(super) fn typed<K: Object>(object: &Arc<dyn Cached>) -> Option<Arc<K>> {
    (Arc::clone(object) as Arc<dyn Any + Send + Sync>).downcast().ok()
}

pub(super) fn typed_event<K: Object>(event: &Event<dyn Cached>) -> Option<Event<K>> {
    Some(match event {
        Event::Existing(object) => Event::Existing(typed(object)?),
        Event::Added(object) => Event::Added(typed(object)?),
        Event::Updated { old, new } => Event::Updated { old: typed(old)?, new: typed(new)? },
        Event::Resynced(object) => Event::Resynced(typed(object)?),
        Event::Deleted(object) => Event::Deleted(typed(object)?),
        Event::Undecodable { object, last_good } => Event::Undecodable {
            object: object.clone(),
            last_good: last_good.as_ref().and_then(typed),
        },
    })
}

type Handler = Box<dyn Fn(&Event<dyn Cached>) + Send>;

pub(super) struct Cache {
    pub(super) status: CacheStatus,
    pub(super) store: RwLock<Store>,
    /// Held across a change and its events, so that a late handler misses nothing and sees nothing twice.
    handlers: Mutex<BTreeMap<u64, Handler>>,
}

impl Cache {
    pub(super) fn new(status: CacheStatus) -> Arc<Self> {
        Arc::new(Self { status, store: RwLock::default(), handlers: Mutex::default() })
    }

    pub(super) fn subscribe(self: &Arc<Self>, handler: Handler) -> Subscription {
        let mut handlers = self.handlers.lock();
        let existing = self.store.read().replay(Event::Existing);
        existing.iter().for_each(&handler);
        let id = handlers.last_key_value().map_or(0, |(id, _)| id + 1);
        handlers.insert(id, handler);
        let cache = Arc::downgrade(self);
        Subscription(Some(Box::new(move || {
            if let Some(cache) = cache.upgrade() {
                cache.handlers.lock().remove(&id);
            }
        })))
    }

    /// Changes the store, then tells the handlers.
    pub(super) fn update(&self, change: impl FnOnce(&mut Store, &mut Vec<Event<dyn Cached>>)) {
        let handlers = self.handlers.lock();
        let mut events = Vec::new();
        change(&mut self.store.write(), &mut events);
        for event in &events {
            handlers.values().for_each(|handler| handler(event));
        }
    }
}
