//! Slows observers that may be feeding each other.
//!
//! Two observers that each read what the other writes would roll for ever. To refuse them, a status
//! would have to tell of another tenant's spec, and one tenant could then stop another's observer.

use std::time::Duration;

use machinist_api::keys::{CHECKSUM_PREFIX, OBSERVED_PATHS};
use serde_json::Value;
use tokio::time::Instant;

/// After this many writes in a row, the next waits a second, and each further one twice as long.
const FREE_WRITES: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A row of writes ends once the observer has been free to write for this long, and has not.
const REST: Duration = Duration::from_secs(10);

/// Only an observer with such a source can be part of a loop.
pub(super) fn is_written_by_an_observer(object: &Value) -> bool {
    let template = object["spec"]["template"]["metadata"]["annotations"].as_object();
    object["metadata"]["annotations"].get(OBSERVED_PATHS).is_some()
        || template.is_some_and(|all| all.keys().any(|name| name.starts_with(CHECKSUM_PREFIX)))
}

/// When one observer may next write.
pub(super) struct Pace {
    writes: u32,
    next: Instant,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { writes: 0, next: Instant::now() }
    }

    pub(super) fn wait(&self) -> Duration {
        self.next.saturating_duration_since(Instant::now())
    }

    pub(super) fn count_write(&mut self) {
        self.writes = if self.next.elapsed() > REST { 1 } else { self.writes.saturating_add(1) };
        let doublings = self.writes.checked_sub(FREE_WRITES);
        let seconds = doublings.map_or(0, |doublings| 2u64.saturating_pow(doublings));
        self.next = Instant::now() + Duration::from_secs(seconds).min(LONGEST_WAIT);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_loop_slows_to_one_write_an_hour_and_a_rest_ends_that() {
        let (mut pace, mut waits) = (Pace::new(), Vec::new());
        for _ in 0..100 {
            waits.push(pace.wait().as_secs());
            advance(pace.wait()).await;
            pace.count_write();
        }
        assert_eq!((&waits[8..14], waits[99]), (&[0, 0, 1, 2, 4, 8][..], 3600));
        advance(pace.wait() + REST * 2).await;
        pace.count_write();
        assert_eq!(pace.wait(), Duration::ZERO);
    }

    #[test]
    fn an_observers_annotations_mark_what_it_writes() {
        let annotated = |name: &str| json!({"metadata": {"annotations": {name: ""}}});
        let workload = |name| json!({"spec": {"template": annotated(name)}});
        assert!(is_written_by_an_observer(&annotated(OBSERVED_PATHS)));
        assert!(is_written_by_an_observer(&workload("checksum.machinist.dev/a")));
        assert!(!is_written_by_an_observer(&annotated("other")));
        assert!(!is_written_by_an_observer(&workload("other")));
    }
}
