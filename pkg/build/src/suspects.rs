//! Images that lately came up for pruning, and so are in danger if they are used again.
//!
//! A registry's DELETE has no precondition, and a deposed leader's may still be on its way. Its
//! successor finds that removal unfinished, and may decide otherwise.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::retention::digest;

/// Linux gives up on an unacknowledged TCP segment after about 15 minutes.
const LONGEST_FLIGHT: Duration = Duration::from_secs(1200);
const FIRST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Suspects(Mutex<HashMap<String, Instant>>);

impl Suspects {
    pub(crate) fn note(&self, image: &str) {
        let mut noted = self.0.lock();
        noted.retain(|_, at| at.elapsed() < LONGEST_FLIGHT * 2);
        noted.insert(digest(image).to_owned(), Instant::now());
    }

    /// When to look for an image next, if it is a suspect. The pauses double.
    pub(crate) fn next_check(&self, image: &str, last_check: Instant) -> Option<Instant> {
        let age = last_check.saturating_duration_since(*self.0.lock().get(digest(image))?);
        (age < LONGEST_FLIGHT).then(|| last_check + age.max(FIRST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::image;

    #[tokio::test(start_paused = true)]
    async fn a_suspect_is_checked_less_and_less_often_and_then_forgotten() {
        let (suspects, began) = (Suspects::default(), Instant::now());
        suspects.note(&image(1));
        assert_eq!(suspects.next_check(&image(2), began), None);
        let checks = std::iter::successors(Some(began), |at| suspects.next_check(&image(1), *at));
        let seconds: Vec<_> = checks.map(|at| (at - began).as_secs()).collect();
        assert_eq!(seconds, [0, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048]);

        tokio::time::advance(LONGEST_FLIGHT * 2).await;
        suspects.note(&image(2));
        assert_eq!(suspects.0.lock().len(), 1);
    }
}
