//! A deduplicating work queue with delays, retries and two priorities.

mod limiter;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use self::limiter::{Backoff, RateLimiter};
pub(crate) use self::schedule::Priority;
use self::schedule::Schedule;
use crate::{Key, Metrics};

/// Longer delays would overflow the clock.
const LONGEST_DELAY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

struct Retries {
    limiter: Box<dyn RateLimiter>,
    failures: HashMap<Key, u32>,
}

struct Shared {
    schedule: Mutex<Schedule>,
    retries: Mutex<Retries>,
    changed: Notify,
    delayed_adds: IntCounter,
    queue_duration: Histogram,
    work_duration: Histogram,
}

/// A controller's queue, as its syncs see it: they can add keys, but never finish or forget one.
///
/// A key is queued at most once, and never runs on two workers. If a key is added while it runs, it
/// runs again.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

impl Queue {
    pub(crate) fn new(name: &str, metrics: &Metrics) -> Self {
        let labels = [name, name];
        let queue = Self(Arc::new(Shared {
            schedule: Mutex::default(),
            retries: Mutex::new(Retries {
                limiter: Box::<Backoff>::default(),
                failures: HashMap::new(),
            }),
            changed: Notify::new(),
            delayed_adds: metrics.builtin.queue_retries.with_label_values(&labels),
            queue_duration: metrics.builtin.queue_duration.with_label_values(&labels),
            work_duration: metrics.builtin.work_duration.with_label_values(&labels),
        }));
        queue.report_on_scrape(name, metrics);
        queue
    }

    /// Queues a key now, without backoff.
    pub fn add(&self, key: Key) {
        self.add_with(key, Priority::Edit);
    }

    /// Queues a key later. If it already waits for a delay, the earlier one wins.
    pub fn add_after(&self, key: Key, delay: Duration) {
        self.add_after_with(key, Priority::Edit, delay);
    }

    /// Counts a failure against a key, and queues it when the rate limiter allows.
    pub fn add_rate_limited(&self, key: Key) {
        self.add_rate_limited_with(key, Priority::Edit);
    }

    /// Debounces a key: queues it `quiet` after the last such call, or at most `longest` after the
    /// first.
    pub fn add_when_quiet(&self, key: Key, quiet: Duration, longest: Duration) {
        self.change(|schedule, now| schedule.add_when_quiet(key, quiet, longest, now));
    }

    pub(crate) fn add_with(&self, key: Key, priority: Priority) {
        self.change(|schedule, now| schedule.add(key, priority, now));
    }

    pub(crate) fn add_rate_limited_with(&self, key: Key, priority: Priority) {
        let delay = {
            let Retries { limiter, failures } = &mut *self.0.retries.lock();
            let failures = failures.entry(key.clone()).or_default();
            *failures = failures.saturating_add(1);
            limiter.delay(*failures - 1)
        };
        self.add_after_with(key, priority, delay);
    }

    pub(crate) fn set_limiter(&self, limiter: Box<dyn RateLimiter>) {
        self.0.retries.lock().limiter = limiter;
    }

    pub(crate) fn failures(&self, key: &Key) -> u32 {
        self.0.retries.lock().failures.get(key).copied().unwrap_or(0)
    }

    pub(crate) fn forget(&self, key: &Key) {
        self.0.retries.lock().failures.remove(key);
    }

    /// Waits for a key. Dropping the future loses nothing.
    pub(crate) async fn next(&self) -> Work {
        loop {
            let changed = self.0.changed.notified();
            let due = {
                let mut schedule = self.0.schedule.lock();
                if let Some(started) = schedule.start_next(Instant::now()) {
                    self.0.queue_duration.observe(started.waited.as_secs_f64());
                    return Work {
                        key: started.key,
                        priority: started.priority,
                        queue: self.clone(),
                        done: false,
                    };
                }
                schedule.next_due()
            };
            match due {
                Some(due) => drop(timeout_at(due, changed).await),
                None => changed.await,
            }
        }
    }

    fn add_after_with(&self, key: Key, priority: Priority, delay: Duration) {
        self.0.delayed_adds.inc();
        self.change(|schedule, now| {
            schedule.add_at(key, priority, now + delay.min(LONGEST_DELAY), now)
        });
    }

    fn change(&self, change: impl FnOnce(&mut Schedule, Instant)) {
        change(&mut self.0.schedule.lock(), Instant::now());
        self.0.changed.notify_waiters();
    }

    fn report_on_scrape(&self, name: &str, metrics: &Metrics) {
        let builtin = &metrics.builtin;
        // The label values are controller-runtime's priorities.
        let depths =
            [(Priority::Edit, "0"), (Priority::Resync, "-100")].map(|(priority, label)| {
                (priority, builtin.queue_depth.with_label_values(&[name, name, label]))
            });
        let adds = builtin.queue_adds.with_label_values(&[name, name]);
        let unfinished = builtin.unfinished_work.with_label_values(&[name, name]);
        let longest = builtin.longest_running.with_label_values(&[name, name]);
        let shared = Arc::clone(&self.0);
        metrics.on_scrape(move || {
            let mut schedule = shared.schedule.lock();
            schedule.fire_timers(Instant::now());
            depths.iter().for_each(|(priority, depth)| depth.set(schedule.depth(*priority) as i64));
            adds.inc_by(std::mem::take(&mut schedule.adds));
            let ages = || schedule.running.values().map(Instant::elapsed);
            unfinished.set(ages().sum::<Duration>().as_secs_f64());
            longest.set(ages().max().unwrap_or_default().as_secs_f64());
        });
    }
}

/// A key that a worker is processing. If this is dropped before `done`, the key is queued again.
pub(crate) struct Work {
    pub(crate) key: Key,
    pub(crate) priority: Priority,
    queue: Queue,
    done: bool,
}

impl Work {
    pub(crate) fn done(mut self) {
        self.done = true;
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.queue.change(|schedule, now| {
            if !self.done {
                schedule.add(self.key.clone(), self.priority, now);
            }
            if let Some(began) = schedule.finish(&self.key) {
                self.queue.0.work_duration.observe((now - began).as_secs_f64());
            }
        });
    }
}
