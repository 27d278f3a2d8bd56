//! A controller: informers feed a queue through filters, and workers hand its keys to a syncer.

mod builder;
mod filter;
mod syncer;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, pending, select_all};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::builder::ControllerBuilder;
pub use self::filter::Filter;
pub use self::syncer::{Requeue, SyncContext, Syncer, Terminal};
use self::worker::Worker;
use crate::informer::CacheStatus;
use crate::queue::Priority;
use crate::{CacheState, ControllerContext, Key, Leadership, Runnable, Stage, Subscription};

const CACHE_SYNC_LIMIT: Duration = Duration::from_secs(10 * 60);

type Enqueue = Arc<dyn Fn(Vec<Key>, Priority) + Send + Sync>;

/// An informer and its filter, with the object type erased.
struct EventSource {
    subscribe: Box<dyn Fn(Enqueue) -> Subscription + Send + Sync>,
    resync: Box<dyn Fn(Enqueue) + Send + Sync>,
}

/// A cache that the syncer reads, and that workers therefore wait for.
struct Awaited {
    cache: CacheStatus,
    optional: bool,
}

impl Awaited {
    fn accepts(&self, state: CacheState) -> bool {
        state == CacheState::Synced || (self.optional && state == CacheState::NotServed)
    }

    fn is_usable(&self) -> bool {
        self.accepts(self.cache.state())
    }

    async fn usable(&self) {
        self.cache.wait_for(|progress| self.accepts(progress.state)).await;
    }
}

/// A [`Syncer`] with its queue and workers. Give it to a [`Manager`](crate::Manager), which runs it while leading.
///
/// It can be run again after it has stopped; keys that were queued or cut short are not lost.
pub struct Controller {
    worker: Arc<Worker>,
    workers: usize,
    leadership: Leadership,
    sources: Vec<EventSource>,
    enqueue: Enqueue,
    initial_keys: Vec<Key>,
    subscriptions: OnceLock<Vec<Subscription>>,
}

impl Controller {
    /// Begins a controller. `name` labels its metrics and logs, and must be unique in the process.
    pub fn builder(context: &ControllerContext, name: &str) -> ControllerBuilder {
        ControllerBuilder::new(context, name)
    }

    async fn run_until(&self, stop: CancellationToken) -> anyhow::Result<()> {
        self.warm_up();
        self.initial_keys.iter().for_each(|key| self.worker.queue.add(key.clone()));
        let caches: Vec<_> =
            self.worker.awaited.iter().map(|awaited| awaited.cache.clone()).collect();
        stop.run_until_cancelled(CacheStatus::settle(&caches, CACHE_SYNC_LIMIT))
            .await
            .transpose()?;

        tracing::info!(
            controller = &*self.worker.name,
            workers = self.workers,
            "controller started"
        );
        let mut workers = JoinSet::new();
        for _ in 0..self.workers {
            let (leadership, work) =
                (self.leadership.clone(), Arc::clone(&self.worker).run(stop.clone()));
            workers.spawn(async move { leadership.guard(work).await });
        }
        let joined = async {
            while let Some(outcome) = workers.join_next().await {
                outcome??;
            }
            Ok(())
        };
        tokio::select! {
            outcome = joined => outcome,
            never = self.resync_after_relists() => never,
        }
    }

    /// Syncs every key again whenever a cache is listed anew. The list cannot show an object that
    /// was created and deleted while the watch was behind, yet a sync may have relied on it.
    async fn resync_after_relists<T>(&self) -> T {
        let awaited = self.worker.awaited.iter();
        let mut relists: Vec<_> = awaited.map(|it| it.cache.relisted.subscribe()).collect();
        loop {
            let mut causes: Vec<_> =
                relists.iter_mut().map(|relist| relist.changed().map(drop).boxed()).collect();
            // `select_all` refuses an empty list.
            causes.push(pending().boxed());
            select_all(causes).await;
            self.sources.iter().for_each(|source| (source.resync)(Arc::clone(&self.enqueue)));
            (self.enqueue)(self.initial_keys.clone(), Priority::Resync);
        }
    }
}

impl Runnable for Controller {
    fn name(&self) -> &str {
        &self.worker.name
    }

    fn stage(&self) -> Stage {
        Stage::Leader
    }

    fn warm_up(&self) {
        let subscribe = |source: &EventSource| (source.subscribe)(Arc::clone(&self.enqueue));
        self.subscriptions.get_or_init(|| self.sources.iter().map(subscribe).collect());
    }

    fn run(&self, stop: CancellationToken) -> BoxFuture<'_, anyhow::Result<()>> {
        self.run_until(stop).boxed()
    }
}
