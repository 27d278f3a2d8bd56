//! The one policy for trying again within a call.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, ErrorKind, Result, error::Cause};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A longer `Retry-After` ends the call, and reaches the caller through [`Error::retry_after`].
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A rate limit passes by itself, so a 429 is tried again for at least this long.
const THROTTLED_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// The failures of one operation so far.
#[derive(Default)]
pub struct Retry {
    spent: u32,
    throttled: u32,
    first_throttled: Option<Instant>,
}

impl Retry {
    /// Waits until the next attempt is due, or returns `error` if it should not be retried.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let backoff = FIRST_PAUSE * 3_u32.pow((self.spent + self.throttled).min(4));
        let backoff = backoff.min(LONGEST_BACKOFF).mul_f64(1.0 + fastrand::f64() / 2.0);
        let pause = error.retry_after.map_or(backoff, |asked| asked.max(backoff));
        match error.cause {
            Cause::Throttled => self.throttled += 1,
            // A timeout is slow, so it counts as two attempts.
            Cause::Timeout => self.spent += 2,
            Cause::Tls => self.spent = ATTEMPTS,
            Cause::Other => self.spent += 1,
        }
        let exhausted = match error.cause {
            Cause::Throttled => {
                let since = self.first_throttled.get_or_insert_with(Instant::now);
                since.elapsed() >= THROTTLED_PATIENCE && self.throttled >= 2 * ATTEMPTS
            }
            _ => self.spent >= ATTEMPTS,
        };
        if error.kind() != ErrorKind::Unavailable || exhausted || pause > LONGEST_PAUSE {
            return Err(error);
        }
        tracing::debug!(%error, ?pause, "trying again");
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

/// Runs an operation that is harmless to repeat until it succeeds or the policy gives up.
pub async fn retried<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut retry = Retry::default();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => retry.after(error).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_is_waited_out_for_half_a_minute() {
        let start = Instant::now();
        retried(|| async { Err::<(), _>(Error::throttled("429")) }).await.unwrap_err();
        assert!((30..36).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_and_pauses_follow_the_error() {
        let busy = |seconds| {
            let mut error = Error::unavailable("429");
            error.retry_after = Some(Duration::from_secs(seconds));
            error
        };
        for (error, attempts, seconds) in [
            (Error::unavailable("500"), 4, 1.3..2.0),
            (Error::timeout("silent"), 2, 0.1..0.2),
            (busy(7), 4, 21.0..21.1),
            (busy(3600), 1, 0.0..0.1),
            (Error::new(ErrorKind::Denied, "401"), 1, 0.0..0.1),
        ] {
            let (start, mut made) = (Instant::now(), 0);
            let result = retried(|| {
                made += 1;
                std::future::ready(Err::<(), _>(error.clone()))
            });
            assert_eq!(result.await.unwrap_err().retry_after(), error.retry_after());
            assert_eq!(made, attempts, "{error}");
            assert!(
                seconds.contains(&start.elapsed().as_secs_f64()),
                "{error}: {:?}",
                start.elapsed()
            );
        }
    }
}
