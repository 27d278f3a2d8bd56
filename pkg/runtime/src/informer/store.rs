//! An informer's objects and indexes. Each change returns the events that describe it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::ObjectMeta;

use super::decode::{Decoded, Undecodable};
use super::object::Cached;
use crate::Key;

/// A change to an informer's cache. The cache already shows it when a handler is told.
#[non_exhaustive]
pub enum Event<K: ?Sized> {
    /// The object was in the first list, or in the cache before the handler was added.
    Existing(Arc<K>),
    /// The object is new. One that was deleted and made again unseen gives `Deleted`, then `Added`.
    Added(Arc<K>),
    /// The object changed.
    Updated {
        /// As it was cached before.
        old: Arc<K>,
        /// As it is now.
        new: Arc<K>,
    },
    /// Nothing changed: the resync period has passed.
    Resynced(Arc<K>),
    /// The object is gone. If a relist found that out, this is its last cached state.
    Deleted(Arc<K>),
    /// An object began or ceased to be undecodable, or changed or was deleted while it was.
    Undecodable {
        /// The version that does not decode. A change gives one event for the old and one for the new.
        object: Undecodable,
        /// The last version that did decode.
        last_good: Option<Arc<K>>,
    },
}

pub(super) type IndexFn = Box<dyn Fn(&dyn Cached) -> Vec<String> + Send + Sync>;

struct IndexData {
    values: IndexFn,
    /// One flat map costs far less memory than a set for each value.
    entries: BTreeMap<(String, Key), Arc<dyn Cached>>,
}

impl IndexData {
    fn insert(&mut self, key: &Key, object: &Arc<dyn Cached>) {
        self.entries.extend(
            (self.values)(&**object)
                .into_iter()
                .map(|value| ((value, key.clone()), Arc::clone(object))),
        );
    }
}

#[derive(Default)]
pub(super) struct Store {
    pub(super) objects: BTreeMap<Key, Arc<dyn Cached>>,
    pub(super) undecodable: BTreeMap<Key, Undecodable>,
    indexes: Vec<IndexData>,
    listed: bool,
}

fn same_version(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    a.uid == b.uid && a.resource_version == b.resource_version
}

impl Store {
    pub(super) fn add_index(&mut self, values: IndexFn) -> usize {
        let mut index = IndexData { values, entries: BTreeMap::new() };
        self.objects.iter().for_each(|(key, object)| index.insert(key, object));
        self.indexes.push(index);
        self.indexes.len() - 1
    }

    pub(super) fn by_index(
        &self,
        index: usize,
        value: &str,
    ) -> impl Iterator<Item = &Arc<dyn Cached>> {
        let from = self.indexes[index].entries.range((value.to_owned(), Key::default())..);
        from.take_while(move |((found, _), _)| found == value).map(|(_, object)| object)
    }

    /// Swaps a listed object for its cached twin, so that a relist does not double the memory.
    pub(super) fn reuse(&self, key: &Key, object: Arc<dyn Cached>) -> Arc<dyn Cached> {
        self.objects
            .get(key)
            .filter(|cached| same_version(cached.metadata(), object.metadata()))
            .cloned()
            .unwrap_or(object)
    }

    pub(super) fn apply(&mut self, key: Key, new: Decoded, events: &mut Vec<Event<dyn Cached>>) {
        let metadata =
            new.as_ref().map_or_else(|report| &*report.metadata, |object| object.metadata());
        let cached = self.objects.get(&key).map(|object| object.metadata());
        let latest = self.undecodable.get(&key).map(|report| &*report.metadata).or(cached);
        match latest {
            Some(latest) if same_version(latest, metadata) => return,
            Some(latest) if latest.uid != metadata.uid => self.delete(&key, None, events),
            _ => self.clear_undecodable(&key, events),
        }
        match new {
            Ok(new) => {
                let old = self.take(&key);
                self.indexes.iter_mut().for_each(|index| index.insert(&key, &new));
                self.objects.insert(key, Arc::clone(&new));
                events.push(match old {
                    Some(old) => Event::Updated { old, new },
                    None if self.listed => Event::Added(new),
                    None => Event::Existing(new),
                });
            }
            Err(report) => {
                tracing::warn!(error = %report, "a stored object does not decode");
                events.push(self.undecodable_event(&key, &report));
                self.undecodable.insert(key, report);
            }
        }
    }

    pub(super) fn delete(
        &mut self,
        key: &Key,
        final_state: Option<Arc<dyn Cached>>,
        events: &mut Vec<Event<dyn Cached>>,
    ) {
        self.clear_undecodable(key, events);
        if let Some(cached) = self.take(key) {
            events.push(Event::Deleted(final_state.unwrap_or(cached)));
        }
    }

    pub(super) fn replace(
        &mut self,
        listed: BTreeMap<Key, Decoded>,
        events: &mut Vec<Event<dyn Cached>>,
    ) {
        let known = self.objects.keys().chain(self.undecodable.keys());
        let vanished: Vec<Key> = known.filter(|key| !listed.contains_key(key)).cloned().collect();
        vanished.iter().for_each(|key| self.delete(key, None, events));
        listed.into_iter().for_each(|(key, object)| self.apply(key, object, events));
        self.listed = true;
    }

    /// One event for everything that is cached.
    pub(super) fn replay(
        &self,
        event: fn(Arc<dyn Cached>) -> Event<dyn Cached>,
    ) -> Vec<Event<dyn Cached>> {
        let undecodable =
            self.undecodable.iter().map(|(key, report)| self.undecodable_event(key, report));
        self.objects.values().cloned().map(event).chain(undecodable).collect()
    }

    fn undecodable_event(&self, key: &Key, report: &Undecodable) -> Event<dyn Cached> {
        Event::Undecodable { object: report.clone(), last_good: self.objects.get(key).cloned() }
    }

    fn clear_undecodable(&mut self, key: &Key, events: &mut Vec<Event<dyn Cached>>) {
        if let Some(report) = self.undecodable.remove(key) {
            events.push(self.undecodable_event(key, &report));
        }
    }

    fn take(&mut self, key: &Key) -> Option<Arc<dyn Cached>> {
        let object = self.objects.remove(key)?;
        for index in &mut self.indexes {
            for value in (index.values)(&*object) {
                index.entries.remove(&(value, key.clone()));
            }
        }
        Some(object)
    }
}
