//! The trait that a controller implements, and the context of each sync.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{Key, Queue, Recorder};

/// Brings the cluster in line with what one key asks for.
pub trait Syncer: Send + Sync + 'static {
    /// Syncs `context.key`. An error or a panic is retried with a growing delay, unless the error is [`Terminal`].
    ///
    /// The future is dropped after 5 minutes, when the lease is lost, and 2 s after the controller
    /// is asked to stop. So it must be safe to stop at any `await`, as it must be to crash there.
    fn sync(&self, context: SyncContext) -> impl Future<Output = anyhow::Result<()>> + Send;
}

impl<S: Syncer> Syncer for Arc<S> {
    fn sync(&self, context: SyncContext) -> impl Future<Output = anyhow::Result<()>> + Send {
        S::sync(self, context)
    }
}

/// The key to sync, and access to its controller.
#[derive(Clone)]
pub struct SyncContext {
    /// The controller's name.
    pub controller: Arc<str>,
    /// What to sync.
    pub key: Key,
    /// The controller's queue.
    pub queue: Queue,
    /// The controller's recorder.
    pub recorder: Recorder,
    pub(super) requeued: Arc<AtomicBool>,
}

impl SyncContext {
    /// Syncs this key again after `delay`, or sooner if something wakes it.
    pub fn requeue_after(&self, delay: Duration) {
        self.requeued.store(true, Ordering::Relaxed);
        self.queue.add_after(self.key.clone(), delay);
    }
}

/// An error that only asks for another, rate-limited try. It is logged at debug level, even when
/// wrapped, and counts towards the controller's `max_retries`.
#[derive(Debug, thiserror::Error)]
#[error("requeue")]
pub struct Requeue;

/// An error that a retry cannot fix. The key syncs again when an event queues it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Terminal(pub anyhow::Error);
