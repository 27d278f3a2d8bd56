//! Spaces out the requests to a server that has answered 429.
//!
//! Quay allows an address 50 requests a second and sends no `Retry-After`. Retries alone would not
//! get through, because the other requests of a build keep the limit exhausted.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const FIRST_GAP: Duration = Duration::from_millis(25);
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// Each answer that is not a 429 shortens the gap by this factor.
const RECOVERY: f64 = 0.98;
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// The pace of the requests to one server.
#[derive(Default)]
pub(super) struct Pace {
    /// The gap between requests, and when it last grew.
    slowed: Mutex<Option<(Duration, Instant)>>,
    last_start: tokio::sync::Mutex<Option<Instant>>,
}

impl Pace {
    /// Waits until the next request may start, and returns that time.
    pub(super) async fn turn(&self) -> Instant {
        let mut last_start = self.last_start.lock().await;
        if let Some((last, gap)) = last_start.zip(self.gap()) {
            sleep_until(last + gap).await;
        }
        *last_start.insert(Instant::now())
    }

    fn gap(&self) -> Option<Duration> {
        let mut slowed = self.slowed.lock();
        slowed.take_if(|(_, since)| since.elapsed() > FORGET_AFTER);
        slowed.map(|(gap, _)| gap)
    }

    /// Adjusts the gap after the answer to a request that started at `started`.
    pub(super) fn observe(&self, started: Instant, throttled: bool) {
        let mut slowed = self.slowed.lock();
        *slowed = match *slowed {
            None => throttled.then(|| (FIRST_GAP, Instant::now())),
            // A request from before the last slow-down says nothing about the present pace.
            Some((_, since)) if started <= since => return,
            Some((gap, _)) if throttled => {
                Some(((gap * 2).clamp(FIRST_GAP, LONGEST_GAP), Instant::now()))
            }
            Some((gap, since)) => Some((gap.mul_f64(RECOVERY), since)),
        };
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::{Error, net::retried};

    /// The server is nginx's `limit_req` with Quay's rates and bursts.
    #[tokio::test(start_paused = true)]
    async fn many_requests_get_through_a_rate_limit_at_about_its_rate() {
        for (rate, burst, requests) in [(50.0, 50.0, 2000), (50.0, 10.0, 500), (5.0, 2.0, 100)] {
            let (pace, start) = (Pace::default(), Instant::now());
            let bucket = Mutex::new((0.0_f64, start));
            let attempt = || async {
                let started = pace.turn().await;
                tokio::time::sleep(Duration::from_millis(30)).await;
                let (level, since) = &mut *bucket.lock();
                let next = (*level - since.elapsed().as_secs_f64() * rate).max(0.0) + 1.0;
                pace.observe(started, next > burst);
                if next > burst {
                    return Err(Error::throttled("429"));
                }
                (*level, *since) = (next, Instant::now());
                Ok(())
            };

            let results = join_all((0..requests).map(|_| retried(attempt))).await;

            assert!(results.iter().all(Result::is_ok), "{rate}/s");
            let seconds = start.elapsed().as_secs_f64();
            assert!(seconds < 2.0 * f64::from(requests) / rate, "{rate}/s: {seconds} s");
            tokio::time::sleep(FORGET_AFTER * 2).await;
            assert_eq!(pace.gap(), None);
        }
    }
}
