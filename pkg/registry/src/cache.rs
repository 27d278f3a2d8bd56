//! A bounded LRU cache, and per-key locks that exist only while they are in use.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

/// Roughly what a key and its slot cost, so that empty values are bounded too.
const ENTRY_OVERHEAD: usize = 256;

/// A map of at most `BYTES`, which evicts the least recently used entries.
pub struct Cache<K, V, const BYTES: usize>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    map: HashMap<K, Entry<V>>,
    bytes: usize,
    clock: u64,
}

struct Entry<V> {
    value: V,
    bytes: usize,
    used: u64,
}

impl<K, V, const BYTES: usize> Default for Cache<K, V, BYTES> {
    fn default() -> Self {
        Self(Mutex::new(Entries { map: HashMap::new(), bytes: 0, clock: 0 }))
    }
}

impl<K: Clone + Eq + Hash, V: Clone, const BYTES: usize> Cache<K, V, BYTES> {
    /// Returns the key's value, and marks it as the most recently used.
    pub fn get(&self, key: &K) -> Option<V> {
        let entries = &mut *self.0.lock();
        let entry = entries.map.get_mut(key)?;
        entries.clock += 1;
        entry.used = entries.clock;
        Some(entry.value.clone())
    }

    /// Inserts an entry, even if it alone exceeds the limit, since the caller holds it anyway.
    pub fn insert(&self, key: K, value: V, heap_size: usize) {
        let bytes = heap_size + ENTRY_OVERHEAD;
        let entries = &mut *self.0.lock();
        entries.remove(&key);
        while entries.bytes + bytes > BYTES
            && let Some(oldest) =
                entries.map.iter().min_by_key(|(_, entry)| entry.used).map(|(key, _)| key.clone())
        {
            entries.remove(&oldest);
        }
        entries.clock += 1;
        entries.bytes += bytes;
        entries.map.insert(key, Entry { value, bytes, used: entries.clock });
    }

    /// Returns the key's value, inserting a default if there is none. The value's heap size is not
    /// counted, so it must be small.
    pub fn get_or_default(&self, key: K) -> V
    where
        V: Default,
    {
        self.get(&key).unwrap_or_else(|| {
            let value = V::default();
            self.insert(key, value.clone(), 0);
            value
        })
    }

    /// Forgets a key.
    pub fn remove(&self, key: &K) {
        self.0.lock().remove(key);
    }
}

impl<K: Eq + Hash, V> Entries<K, V> {
    fn remove(&mut self, key: &K) {
        self.bytes -= self.map.remove(key).map_or(0, |entry| entry.bytes);
    }
}

/// Shares one value per key among callers, for as long as any of them holds it.
pub struct Rendezvous<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K, T> Default for Rendezvous<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T> Rendezvous<K, T> {
    /// The value that others hold for this key, or else a new one.
    pub fn get(&self, key: K, create: impl FnOnce() -> T) -> Arc<T> {
        let mut values = self.0.lock();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        let value = Arc::new(create());
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

/// One lock for each key.
pub type Locks<K, T = ()> = Rendezvous<K, tokio::sync::Mutex<T>>;

impl<K: Eq + Hash, T: Default> Locks<K, T> {
    /// Waits for the lock of this key.
    pub async fn lock(&self, key: K) -> tokio::sync::OwnedMutexGuard<T> {
        self.get(key, tokio::sync::Mutex::default).lock_owned().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entry_goes_first() {
        let cache = Cache::<&str, (), 3000>::default();
        let kept = || {
            ["a", "b", "c", "huge"]
                .into_iter()
                .filter(|key| cache.get(key).is_some())
                .collect::<Vec<_>>()
        };
        cache.insert("a", (), 1000);
        cache.insert("b", (), 1000);
        cache.insert("b", (), 1000);
        cache.get(&"a");
        cache.insert("c", (), 1000);
        assert_eq!(kept(), ["a", "c"]);
        cache.insert("huge", (), 9000);
        assert_eq!(kept(), ["huge"]);
        cache.insert("a", (), 0);
        assert_eq!(kept(), ["a"]);
    }

    #[test]
    fn values_that_nobody_holds_do_not_pile_up() {
        let values = Rendezvous::default();
        let held = values.get(0, || "first");
        for key in 1..10_000 {
            values.get(key, || "passing");
        }
        assert!(Arc::ptr_eq(&held, &values.get(0, || "second")));
        assert!(values.0.lock().len() < 16);
    }
}
