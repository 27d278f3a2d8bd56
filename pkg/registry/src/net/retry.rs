//! The one policy for trying again within a call.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A server that asks for more gets it from the caller, through [`Error::retry_after`].
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// The failures of one operation so far.
#[derive(Default)]
pub struct Retry {
    spent: u32,
}

impl Retry {
    /// Waits until the next attempt is due, or gives `error` back if there is to be none.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let backoff = (FIRST_PAUSE * 3_u32.pow(self.spent)).mul_f64(1.0 + fastrand::f64() / 2.0);
        let pause = error.retry_after.map_or(backoff, |asked| asked.max(backoff));
        // Waiting out a deadline is slow, so it counts double.
        self.spent += if error.timed_out { 2 } else { 1 };
        if error.kind() != ErrorKind::Unavailable || self.spent >= ATTEMPTS || pause > LONGEST_PAUSE
        {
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
    use tokio::time::Instant;

    use super::*;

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
