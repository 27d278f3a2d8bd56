//! Waiting for conditions, with the last observation in the failure.

use std::fmt::{Debug, Display};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::system::setting;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How long a wait lasts before it fails.
pub fn timeout() -> Duration {
    Duration::from_secs(setting("MACHINIST_TEST_TIMEOUT").unwrap_or(90))
}

/// Repeats `probe` until it gives `Ok`. On timeout, panics with `what` and the last `Err`.
pub async fn eventually<T, E: Display>(what: &str, probe: impl AsyncFnMut() -> Result<T, E>) -> T {
    eventually_within(timeout(), what, probe).await
}

/// [`eventually`] with another time limit.
pub async fn eventually_within<T, E: Display>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let mut patience = Patience::new(limit);
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(last) => patience.pause(what, &last.to_string()).await,
        }
    }
}

/// The growing pauses of one wait.
pub(crate) struct Patience {
    start: Instant,
    limit: Duration,
    pause: Duration,
}

impl Patience {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { start: Instant::now(), limit, pause: FIRST_PAUSE }
    }

    /// Panics if the time is up.
    pub(crate) async fn pause(&mut self, what: &str, last: &str) {
        assert!(
            self.start.elapsed() < self.limit,
            "waited {:?} in vain until {what}; last seen: {last}",
            self.limit
        );
        sleep(self.pause).await;
        self.pause = (self.pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Repeats `probe` until it gives `expected`.
pub async fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    expected: U,
    mut probe: impl AsyncFnMut() -> T,
) {
    eventually(&format!("{what} is {expected:?}"), async || {
        let seen = probe().await;
        if seen == expected { Ok(()) } else { Err(format!("{seen:#?}")) }
    })
    .await;
}

/// Repeats `probe` for `period`, and panics at its first `Err`.
pub async fn consistently<E: Display>(
    period: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<(), E>,
) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        if let Err(seen) = probe().await {
            panic!("after {elapsed:?} it is no longer true that {what}: {seen}");
        }
        if elapsed >= period {
            return;
        }
        sleep(LONGEST_PAUSE / 2).await;
    }
}
