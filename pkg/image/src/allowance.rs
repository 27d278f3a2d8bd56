//! Bounds the memory that the remote sources of all of a process's builds take together.
//!
//! Builds with little to fetch share a small pool of bytes. Larger builds take turns, and each
//! keeps its turn until its image is published.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

const POOL_BYTES: usize = 16 << 20;
/// What one build may take from the pool.
const SHARE_BYTES: usize = 4 << 20;

/// The process's memory for remote sources.
#[derive(Clone)]
pub(crate) struct SourceMemory {
    pool: Arc<Semaphore>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Default for SourceMemory {
    fn default() -> Self {
        Self { pool: Arc::new(Semaphore::new(POOL_BYTES)), turn: Arc::default() }
    }
}

/// What one build holds of the [`SourceMemory`], until it is dropped.
pub(crate) struct Allowance {
    memory: SourceMemory,
    share: Mutex<Option<OwnedSemaphorePermit>>,
    turn: OnceCell<OwnedMutexGuard<()>>,
}

impl Allowance {
    pub(crate) fn new(memory: &SourceMemory) -> Self {
        Self { memory: memory.clone(), share: Mutex::default(), turn: OnceCell::new() }
    }

    /// Reserves `bytes` more. Returns false if the build must wait for its turn first.
    pub(crate) fn take(&self, bytes: u64) -> bool {
        if self.has_turn() {
            return true;
        }
        let mut share = self.share.lock();
        let held = share.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes > (SHARE_BYTES - held) as u64 {
            return false;
        }
        let Ok(more) = self.memory.pool.clone().try_acquire_many_owned(bytes as u32) else {
            return false;
        };
        match &mut *share {
            Some(share) => share.merge(more),
            None => *share = Some(more),
        }
        true
    }

    /// Whether a source of this size is sure to make the build wait.
    pub(crate) fn needs_turn_for(&self, bytes: u64) -> bool {
        bytes > SHARE_BYTES as u64 && !self.has_turn()
    }

    /// Returns bytes that were taken and are no longer held.
    pub(crate) fn give_back(&self, bytes: u64) {
        if let Some(share) = &mut *self.share.lock() {
            share.split(share.num_permits().min(bytes as usize));
        }
    }

    pub(crate) async fn wait_for_turn(&self) {
        self.turn.get_or_init(|| self.memory.turn.clone().lock_owned()).await;
    }

    pub(crate) fn has_turn(&self) -> bool {
        self.turn.initialized()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn small_builds_share_a_pool_and_large_ones_take_turns() {
        let (memory, share) = (SourceMemory::default(), SHARE_BYTES as u64);
        let [a, b, c, d, e] = [(); 5].map(|()| Allowance::new(&memory));
        assert!(a.take(share) && !a.take(1));
        assert!([&b, &c, &d].iter().all(|build| build.take(share)) && !e.take(1));
        d.give_back(1);
        assert!(e.take(1) && !e.take(1));

        assert!(a.wait_for_turn().now_or_never().is_some() && a.take(1 << 30));
        assert!(b.wait_for_turn().now_or_never().is_none());
        drop(a);
        assert!(e.take(1) && b.wait_for_turn().now_or_never().is_some());
    }
}
