//! Slow work, which runs beside a controller's workers so that it holds up no other key.

use std::collections::HashMap;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most that a server's `Retry-After` can delay a task.
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(900);

/// The error of an attempt that will be retried. A final failure belongs in the task's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryableError {
    /// The cause, in one CamelCase word.
    pub reason: &'static str,
    /// The cause, for people.
    pub message: String,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
}

impl RetryableError {
    /// An error after which the usual backoff applies.
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), retry_after: None }
    }
}

/// The state of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskStatus<T> {
    /// Its first attempt has not ended.
    Running,
    /// It is still running, after an attempt failed with this error.
    Retrying(RetryableError),
    /// It has ended with this result.
    Done(T),
}

struct Task<T> {
    status: Arc<Mutex<TaskStatus<T>>>,
    wanted: bool,
    _handle: AbortOnDropHandle<()>,
}

/// The background work for one object, with results of type `T`.
///
/// A sync never waits for a task. It starts the tasks that it wants and reads their status, and is
/// woken when a status changes. The key `K` should hold all of a task's inputs, so that new inputs
/// mean a new task. Dropping this value ends every task.
pub struct Tasks<K, T> {
    by_key: HashMap<K, Task<T>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl<K: Eq + Hash, T: Clone + Send + 'static> Tasks<K, T> {
    /// No tasks yet. `wake` is called after each attempt.
    pub fn new(wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self { by_key: HashMap::new(), wake }
    }

    /// The status of a task, if it has been started. Marks the task as wanted.
    pub fn poll(&mut self, key: &K) -> Option<TaskStatus<T>> {
        let task = self.by_key.get_mut(key)?;
        task.wanted = true;
        Some(task.status.lock().clone())
    }

    /// The status of every task. Marks none as wanted.
    pub fn statuses(&self) -> impl Iterator<Item = (&K, TaskStatus<T>)> {
        self.by_key.iter().map(|(key, task)| (key, task.status.lock().clone()))
    }

    /// Starts a task that repeats `attempt` until it succeeds. Ends any other task with this key.
    pub fn start(
        &mut self,
        key: K,
        attempt: impl Fn() -> BoxFuture<'static, Result<T, RetryableError>> + Send + 'static,
    ) -> TaskStatus<T> {
        let status = Arc::new(Mutex::new(TaskStatus::Running));
        let run = tokio::spawn(run(Box::new(attempt), status.clone(), self.wake.clone()));
        self.by_key
            .insert(key, Task { status, wanted: true, _handle: AbortOnDropHandle::new(run) });
        TaskStatus::Running
    }

    /// Ends the tasks whose keys `keep` rejects, and forgets their results.
    pub fn retain(&mut self, mut keep: impl FnMut(&K) -> bool) {
        self.by_key.retain(|key, _| keep(key));
    }

    /// Ends the tasks that have been neither started nor polled since the last call.
    pub fn end_unwanted(&mut self) {
        self.by_key.retain(|_, task| std::mem::take(&mut task.wanted));
    }
}

async fn run<T>(
    attempt: Box<dyn Fn() -> BoxFuture<'static, Result<T, RetryableError>> + Send>,
    status: Arc<Mutex<TaskStatus<T>>>,
    wake: Arc<dyn Fn() + Send + Sync>,
) {
    let mut pause = FIRST_PAUSE;
    loop {
        let outcome = AssertUnwindSafe(attempt()).catch_unwind().await.unwrap_or_else(|_| {
            Err(RetryableError::new("InternalError", "the work panicked; see the manager's log"))
        });
        match outcome {
            Ok(value) => {
                *status.lock() = TaskStatus::Done(value);
                return wake();
            }
            Err(error) => {
                tracing::warn!(cause = error.message, "background work will be tried again");
                let requested = error.retry_after.unwrap_or_default().min(LONGEST_REQUESTED_PAUSE);
                *status.lock() = TaskStatus::Retrying(error);
                wake();
                tokio::time::sleep(pause.max(requested)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use tokio::time::sleep;

    use super::*;

    /// Polls a task that succeeds at its third attempt.
    fn poll(
        tasks: &mut Tasks<&'static str, u32>,
        key: &'static str,
        attempts: &Arc<AtomicU32>,
    ) -> TaskStatus<u32> {
        let attempts = attempts.clone();
        if let Some(status) = tasks.poll(&key) {
            return status;
        }
        tasks.start(key, move || {
            let attempt = attempts.fetch_add(1, SeqCst) + 1;
            Box::pin(async move {
                assert_ne!(attempt, 2, "a bug");
                if attempt < 3 { Err(RetryableError::new("Down", "down")) } else { Ok(attempt) }
            })
        })
    }

    #[tokio::test(start_paused = true)]
    async fn work_is_retried_through_errors_and_panics_and_wakes_the_sync() {
        let (attempts, wakes) = (Arc::default(), Arc::new(AtomicU32::new(0)));
        let woken = wakes.clone();
        let mut tasks = Tasks::new(Arc::new(move || _ = woken.fetch_add(1, SeqCst)));
        assert_eq!(poll(&mut tasks, "a", &attempts), TaskStatus::Running);
        sleep(FIRST_PAUSE / 2).await;
        assert_eq!(
            poll(&mut tasks, "a", &attempts),
            TaskStatus::Retrying(RetryableError::new("Down", "down"))
        );
        sleep(LONGEST_PAUSE).await;
        assert_eq!(poll(&mut tasks, "a", &attempts), TaskStatus::Done(3));
        assert_eq!(wakes.load(SeqCst), 3);
        assert_eq!(poll(&mut tasks, "b", &attempts), TaskStatus::Running);
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_is_no_longer_wanted_ends() {
        let (attempts, mut tasks) = (Arc::default(), Tasks::new(Arc::new(|| ())));
        poll(&mut tasks, "a", &attempts);
        tasks.end_unwanted();
        sleep(FIRST_PAUSE / 2).await;
        tasks.end_unwanted();
        sleep(LONGEST_PAUSE).await;
        assert_eq!(attempts.load(SeqCst), 1);
    }
}
