//! All of an informer but its type. The daemon watches dozens of types, and a copy of the store
//! and the feed for each would be a twentieth of its resident memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use kube::core::ObjectMeta;
use parking_lot::{Mutex, RwLock};

use super::object::{Cached, Object, typed};
use super::status::CacheStatus;
use super::store::{Event, Store};
use crate::Key;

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
type Transform = Box<dyn Fn(&mut dyn Any) + Send + Sync>;

/// Somebody who wants to know when one object may have changed.
pub(super) struct Follower {
    pub(super) is_relevant: fn(&ObjectMeta, &ObjectMeta) -> bool,
    pub(super) wake: Box<dyn Fn() + Send>,
}

pub(super) struct Cache {
    pub(super) status: CacheStatus,
    pub(super) store: RwLock<Store>,
    pub(super) transform: OnceLock<Transform>,
    /// Held across a change and its events, so that a late handler misses nothing and sees nothing twice.
    handlers: Mutex<BTreeMap<u64, Handler>>,
    followers: Mutex<BTreeMap<(Key, u64), Follower>>,
}

impl Cache {
    pub(super) fn new(status: CacheStatus) -> Arc<Self> {
        let (store, transform, handlers, followers) = Default::default();
        Arc::new(Self { status, store, transform, handlers, followers })
    }

    pub(super) fn subscribe(self: &Arc<Self>, handler: Handler) -> Subscription {
        let mut handlers = self.handlers.lock();
        let existing = self.store.read().replay(Event::Existing);
        existing.iter().for_each(&handler);
        let id = handlers.last_key_value().map_or(0, |(id, _)| id + 1);
        handlers.insert(id, handler);
        self.subscription(move |cache| drop(cache.handlers.lock().remove(&id)))
    }

    pub(super) fn follow(self: &Arc<Self>, key: Key, follower: Follower) -> Subscription {
        let mut followers = self.followers.lock();
        let last = followers.range(places_of(key.clone())).next_back();
        let place = (key, last.map_or(0, |((_, id), _)| id + 1));
        followers.insert(place.clone(), follower);
        self.subscription(move |cache| drop(cache.followers.lock().remove(&place)))
    }

    fn subscription(
        self: &Arc<Self>,
        remove: impl FnOnce(&Self) + Send + Sync + 'static,
    ) -> Subscription {
        let cache = Arc::downgrade(self);
        Subscription(Some(Box::new(move || {
            if let Some(cache) = cache.upgrade() {
                remove(&cache);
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
            self.wake_followers_of(event);
        }
    }

    pub(super) fn wake_all_followers(&self) {
        self.followers.lock().values().for_each(|follower| (follower.wake)());
    }

    fn wake_followers_of(&self, event: &Event<dyn Cached>) {
        let followers = self.followers.lock();
        let (old, new) = match event {
            _ if followers.is_empty() => return,
            // The end of the first list wakes every follower.
            Event::Existing(_) | Event::Resynced(_) => return,
            Event::Added(object) | Event::Deleted(object) => (None, object.metadata()),
            Event::Updated { old, new } => (Some(old.metadata()), new.metadata()),
            Event::Undecodable { object, .. } => (None, &*object.metadata),
        };
        for (_, follower) in followers.range(places_of(new.into())) {
            if old.is_none_or(|old| (follower.is_relevant)(old, new)) {
                (follower.wake)();
            }
        }
    }
}

fn places_of(key: Key) -> RangeInclusive<(Key, u64)> {
    (key.clone(), 0)..=(key, u64::MAX)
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
