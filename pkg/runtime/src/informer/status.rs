//! How an informer's list and watch are going.

use std::sync::Arc;
use std::time::Duration;

use kube::core::Status;
use tokio::sync::watch;

/// How far a cache can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheState {
    /// Nothing is known yet.
    #[default]
    Pending,
    /// The server does not serve the kind, so the cache is empty. It fills when the CRD appears.
    NotServed,
    /// The cache holds a whole list. It may lag, and keeps its content while the server is away.
    Synced,
}

/// What is known of an informer without knowing its type.
#[derive(Default)]
pub(crate) struct WatchState {
    pub(crate) state: CacheState,
    pub(super) version: String,
    /// Whether the server has ever accepted a watch.
    pub(super) has_watched: bool,
    pub(super) last_error: Option<String>,
    /// The server's answer, if the last error was that it would not list or watch.
    pub(super) refusal: Option<Box<Status>>,
}

/// Which cluster a cache follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Locality {
    /// The cluster that holds the Lease.
    Local,
    /// Another cluster. Its caches hold back neither readiness nor the election.
    Remote,
}

#[derive(Clone)]
pub(crate) struct CacheStatus {
    pub(crate) name: Arc<str>,
    locality: Locality,
    pub(super) watch: watch::Sender<WatchState>,
    /// Fires when a list has replaced a watch that could not be resumed.
    pub(crate) relisted: watch::Sender<()>,
}

impl CacheStatus {
    pub(super) fn new(name: &str, locality: Locality) -> Self {
        Self {
            name: name.into(),
            locality,
            watch: Default::default(),
            relisted: Default::default(),
        }
    }

    pub(crate) fn state(&self) -> CacheState {
        self.watch.borrow().state
    }

    pub(crate) fn is_local(&self) -> bool {
        self.locality == Locality::Local
    }

    pub(crate) async fn wait_for(&self, reached: impl Fn(&WatchState) -> bool) {
        // `self` holds a sender, so the channel cannot close.
        drop(self.watch.subscribe().wait_for(reached).await);
    }

    /// Waits until none of this cluster's `caches` is pending, or says which are and why.
    pub(crate) async fn settle(caches: &[Self], limit: Duration) -> anyhow::Result<()> {
        let local = || caches.iter().filter(|cache| cache.is_local());
        let settled =
            local().map(|cache| cache.wait_for(|watch| watch.state != CacheState::Pending));
        if tokio::time::timeout(limit, futures::future::join_all(settled)).await.is_ok() {
            return Ok(());
        }
        let pending = local().filter(|cache| cache.state() == CacheState::Pending).map(|cache| {
            format!(
                "{}: {}",
                cache.name,
                cache.watch.borrow().last_error.as_deref().unwrap_or("no answer")
            )
        });
        anyhow::bail!(
            "caches did not sync within {limit:?}: {}",
            pending.collect::<Vec<_>>().join("; ")
        )
    }
}
