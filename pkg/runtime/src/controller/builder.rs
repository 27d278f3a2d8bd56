use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::worker::{SyncMetrics, Worker};
use super::{Awaited, Controller, EventSource};
use crate::queue::Priority;
use crate::{
    ControllerContext, Event, Filter, Informer, Key, Object, Queue, RateLimiter, Recorder, Syncer,
};

/// Lists what wakes a controller, and how it works its queue.
#[must_use]
pub struct ControllerBuilder {
    context: ControllerContext,
    name: Arc<str>,
    queue: Queue,
    sources: Vec<EventSource>,
    awaited: Vec<Awaited>,
    initial_keys: Vec<Key>,
    workers: usize,
    debounce: Option<(Duration, Duration)>,
    max_retries: Option<u32>,
    recorder: Recorder,
}

impl ControllerBuilder {
    pub(super) fn new(context: &ControllerContext, name: &str) -> Self {
        Self {
            context: context.clone(),
            name: name.into(),
            queue: Queue::new(name, context.metrics()),
            sources: Vec::new(),
            awaited: Vec::new(),
            initial_keys: Vec::new(),
            workers: 1,
            debounce: None,
            max_retries: None,
            recorder: Recorder::default(),
        }
    }

    /// Wakes on this informer's events. No sync starts unless its kind is served and its cache is synced.
    pub fn informer<K: Object>(self, informer: &Informer<K>, filter: Filter<K>) -> Self {
        self.informer_skip_events(informer).informer_skip_sync(informer, filter)
    }

    /// As [`informer`](Self::informer), but a kind that is not served is treated as empty.
    pub fn optional_informer<K: Object>(
        mut self,
        informer: &Informer<K>,
        filter: Filter<K>,
    ) -> Self {
        self.awaited.push(Awaited { cache: informer.status().clone(), optional: true });
        self.informer_skip_sync(informer, filter)
    }

    /// Waits for this informer's cache, but does not wake on its events.
    pub fn informer_skip_events<K: Object>(mut self, informer: &Informer<K>) -> Self {
        self.awaited.push(Awaited { cache: informer.status().clone(), optional: false });
        self
    }

    /// Wakes on this informer's events, but does not wait for its cache.
    pub fn informer_skip_sync<K: Object>(
        mut self,
        informer: &Informer<K>,
        filter: Filter<K>,
    ) -> Self {
        let filter = Arc::new(filter);
        let handler = move |enqueue: super::Enqueue| {
            let filter = Arc::clone(&filter);
            move |event: &Event<K>| {
                let (keys, priority) = filter.keys(event);
                enqueue(keys, priority);
            }
        };
        let (informer, resynced, resync_handler) =
            (informer.clone(), informer.clone(), handler.clone());
        self.sources.push(EventSource {
            subscribe: Box::new(move |enqueue| informer.subscribe(handler(enqueue))),
            resync: Box::new(move |enqueue| resynced.resync_for(resync_handler(enqueue))),
        });
        self
    }

    /// Queues this key each time that the controller is run, and whenever a cache is listed anew.
    pub fn initial_event(mut self, key: Key) -> Self {
        self.initial_keys.push(key);
        self
    }

    /// How many keys may sync at once. Default: 1.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: workers.max(1), ..self }
    }

    /// Delays the sync after an edit until there has been no further edit for `quiet`, but by
    /// `longest` at most.
    pub fn debounce(self, quiet: Duration, longest: Duration) -> Self {
        Self { debounce: Some((quiet, longest)), ..self }
    }

    /// Drops a key that still fails after this many retries. By default, and with 0, it is retried
    /// for ever. No controller of machinist sets this.
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: (retries > 0).then_some(retries), ..self }
    }

    /// Replaces the default [`Backoff`](crate::Backoff).
    pub fn rate_limiter(self, limiter: impl RateLimiter) -> Self {
        self.queue.set_limiter(Box::new(limiter));
        self
    }

    /// The recorder that syncs get. The default one only logs.
    pub fn recorder(self, recorder: Recorder) -> Self {
        Self { recorder, ..self }
    }

    /// The controller's queue, for waking it from something other than an informer.
    pub fn queue(&self) -> Queue {
        self.queue.clone()
    }

    /// The controller that runs `syncer`.
    pub fn build(self, syncer: impl Syncer) -> Controller {
        let syncer = Arc::new(syncer);
        let (queue, debounce) = (self.queue.clone(), self.debounce);
        let enqueue = move |keys: Vec<Key>, priority| {
            for key in keys {
                match debounce {
                    Some((quiet, longest)) if priority == Priority::Edit => {
                        queue.add_when_quiet(key, quiet, longest)
                    }
                    _ => queue.add_with(key, priority),
                }
            }
        };
        let worker = Worker {
            metrics: SyncMetrics::new(&self.name, self.workers, self.context.metrics()),
            name: self.name,
            sync: Box::new(move |context| {
                let syncer = Arc::clone(&syncer);
                async move { syncer.sync(context).await }.boxed()
            }),
            queue: self.queue,
            awaited: self.awaited,
            recorder: self.recorder,
            max_retries: self.max_retries,
        };
        Controller {
            worker: Arc::new(worker),
            workers: self.workers,
            leadership: self.context.leadership().clone(),
            sources: self.sources,
            enqueue: Arc::new(enqueue),
            initial_keys: self.initial_keys,
            subscriptions: Default::default(),
        }
    }
}
