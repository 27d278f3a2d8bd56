use std::time::Duration;

use tokio::time::Instant;

/// Decides how long a key waits after a failed sync.
pub trait RateLimiter: Send + 'static {
    /// The delay for a key that had already failed `failures` times in a row before this one.
    fn delay(&mut self, failures: u32) -> Duration;
}

/// The longer of a doubling delay for each key and a token bucket for the whole queue.
///
/// The default doubles from 5 ms to 1000 s. The bucket allows 10 retries a second, and 100 at once.
pub struct Backoff {
    first: Duration,
    longest: Duration,
    /// When the bucket will be full again.
    refilled: Instant,
}

const TOKEN_INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 100;

impl Backoff {
    /// Doubles from `first` to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, refilled: Instant::now() }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(5), Duration::from_secs(1000))
    }
}

impl RateLimiter for Backoff {
    fn delay(&mut self, failures: u32) -> Duration {
        let now = Instant::now();
        self.refilled = self.refilled.max(now) + TOKEN_INTERVAL;
        let for_token = (self.refilled - now).saturating_sub(TOKEN_INTERVAL * BURST);
        self.first.saturating_mul(2u32.saturating_pow(failures)).min(self.longest).max(for_token)
    }
}
