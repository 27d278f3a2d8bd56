//! The task behind an informer: it feeds the store from the server, and resyncs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::core::{ApiResource, Status};
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::cache::Cache;
use super::decode::{Decoded, decode};
use super::list_watch::RetryDelay;
use super::{AvailableResources, CacheState, Event, Informer, ListWatch, Object, Sink};
use crate::Key;

pub(crate) struct Feed {
    cache: Arc<Cache>,
    decode: fn(&ApiResource, &RawValue) -> (Key, Decoded),
    resource: ApiResource,
    /// A list reaches the store whole, so that nobody acts on half of one.
    listed: BTreeMap<Key, Decoded>,
}

impl Feed {
    pub(crate) fn new<K: Object>(informer: Informer<K>, resource: ApiResource) -> Self {
        Self { cache: informer.cache, decode: decode::<K>, resource, listed: BTreeMap::new() }
    }

    pub(super) async fn run(
        mut self,
        source: ListWatch,
        available: AvailableResources,
        resync: Option<Duration>,
    ) {
        let cache = Arc::clone(&self.cache);
        let resyncs = async {
            while let Some(period) = resync {
                sleep(period).await;
                cache.update(|store, events| *events = store.replay(Event::Resynced));
            }
        };
        let follow = async {
            // Discovery can go on naming a kind for a moment after its CRD is deleted.
            let mut delay = RetryDelay::new(Duration::from_secs(2));
            loop {
                source.run_while_served(&mut self).await;
                self.not_served();
                available.wait_until_served(&self.resource).await;
                sleep(delay.next()).await;
            }
        };
        tokio::join!(resyncs, follow);
    }

    pub(crate) fn not_served(&mut self) {
        if self.cache.status.state() != CacheState::NotServed {
            tracing::info!(
                kind = self.resource.kind,
                "the server does not serve this kind; waiting for its CRD"
            );
        }
        // First, so that a controller that needs the kind does not act on the deletes.
        self.advance(CacheState::NotServed, "");
        self.cache.update(|store, events| store.replace(BTreeMap::new(), events));
        self.cache.wake_all_followers();
    }

    fn read(&self, json: &RawValue) -> (Key, Decoded) {
        let (key, mut decoded) = (self.decode)(&self.resource, json);
        if let Some(transform) = self.cache.transform.get()
            && let Some(object) = decoded.as_mut().ok().and_then(Arc::get_mut)
        {
            transform(object);
        }
        (key, decoded)
    }

    fn advance(&self, state: CacheState, version: &str) {
        self.cache.status.watch.send_modify(|watch| {
            watch.state = state;
            (watch.last_error, watch.refusal) = (None, None);
            version.clone_into(&mut watch.version);
        });
    }
}

impl Sink for Feed {
    fn begin_list(&mut self) {
        self.listed.clear();
    }

    fn listed(&mut self, object: &RawValue) {
        let (key, object) = self.read(object);
        let object = object.map(|object| self.cache.store.read().reuse(&key, object));
        self.listed.insert(key, object);
    }

    fn end_list(&mut self, version: &str) {
        let is_relist = self.cache.status.state() == CacheState::Synced;
        self.cache.update(|store, events| store.replace(std::mem::take(&mut self.listed), events));
        self.advance(CacheState::Synced, version);
        // A follower may have read an object that came and went before this list.
        self.cache.wake_all_followers();
        if is_relist {
            self.cache.status.relisted.send_replace(());
        }
    }

    fn changed(&mut self, object: &RawValue, version: &str) {
        let (key, object) = self.read(object);
        self.cache.update(|store, events| store.apply(key, object, events));
        self.advance(CacheState::Synced, version);
    }

    fn deleted(&mut self, object: &RawValue, version: &str) {
        let (key, object) = self.read(object);
        self.cache.update(|store, events| store.delete(&key, object.ok(), events));
        self.advance(CacheState::Synced, version);
    }

    fn watching(&mut self) {
        self.cache.status.watch.send_modify(|watch| {
            (watch.has_watched, watch.last_error, watch.refusal) = (true, None, None);
        });
    }

    fn failed(&mut self, error: &str, refusal: Option<Box<Status>>) {
        let mut begins_refusal = false;
        self.cache.status.watch.send_modify(|watch| {
            begins_refusal = refusal.is_some() && watch.refusal.is_none();
            (watch.last_error, watch.refusal) = (Some(error.to_owned()), refusal);
        });
        if begins_refusal {
            self.cache.wake_all_followers();
        }
    }
}
