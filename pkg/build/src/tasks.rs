//! Registry work, which runs beside the workers so that a slow registry holds up nothing else.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::report::Problem;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most that a registry's `Retry-After` can delay us.
const LONGEST_REQUESTED_PAUSE: Duration = Duration::from_secs(900);

/// A failed attempt, to be made again.
#[derive(Debug)]
pub(crate) struct Setback {
    pub(crate) problem: Problem,
    pub(crate) retry_after: Option<Duration>,
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self { problem, retry_after: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status<T> {
    Running,
    /// Still running, after this went wrong.
    Retrying(Problem),
    Done(T),
}

struct Task<T> {
    inputs: String,
    status: Arc<Mutex<Status<T>>>,
    wanted: bool,
    _handle: AbortOnDropHandle<()>,
}

/// The background work of one MachineOSConfig.
///
/// A sync never waits for a task. It says which it wants and sees how they stand, and is woken
/// when that changes. Nothing here needs to survive a restart.
pub(crate) struct Tasks<T> {
    by_slot: HashMap<String, Task<T>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl<T: Clone + Send + 'static> Tasks<T> {
    pub(crate) fn new(wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self { by_slot: HashMap::new(), wake }
    }

    /// How the task in `slot` stands, if there is one with these `inputs`.
    pub(crate) fn poll(&mut self, slot: &str, inputs: &str) -> Option<Status<T>> {
        let task = self.by_slot.get_mut(slot).filter(|task| task.inputs == inputs)?;
        task.wanted = true;
        Some(task.status.lock().clone())
    }

    /// Puts a task into `slot`, in place of any other, that repeats `attempt` until it succeeds.
    pub(crate) fn start(
        &mut self,
        slot: &str,
        inputs: String,
        attempt: impl Fn() -> BoxFuture<'static, Result<T, Setback>> + Send + 'static,
    ) -> Status<T> {
        let status = Arc::new(Mutex::new(Status::Running));
        let run = tokio::spawn(run(Box::new(attempt), status.clone(), self.wake.clone()));
        let task = Task { inputs, status, wanted: true, _handle: AbortOnDropHandle::new(run) };
        self.by_slot.insert(slot.to_owned(), task);
        Status::Running
    }

    pub(crate) fn forget(&mut self, slot: &str) {
        self.by_slot.remove(slot);
    }

    /// Ends the tasks that have not been polled since the last call.
    pub(crate) fn end_unwanted(&mut self) {
        self.by_slot.retain(|_, task| std::mem::take(&mut task.wanted));
    }
}

async fn run<T>(
    attempt: Box<dyn Fn() -> BoxFuture<'static, Result<T, Setback>> + Send>,
    status: Arc<Mutex<Status<T>>>,
    wake: Arc<dyn Fn() + Send + Sync>,
) {
    let mut pause = FIRST_PAUSE;
    loop {
        let outcome = AssertUnwindSafe(attempt()).catch_unwind().await.unwrap_or_else(|_| {
            Err(Problem::new("InternalError", "the work panicked; see the manager's log").into())
        });
        match outcome {
            Ok(value) => {
                *status.lock() = Status::Done(value);
                return wake();
            }
            Err(Setback { problem, retry_after }) => {
                tracing::warn!(cause = problem.message, "registry work will be tried again");
                *status.lock() = Status::Retrying(problem);
                wake();
                let requested = retry_after.unwrap_or_default().min(LONGEST_REQUESTED_PAUSE);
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
    fn poll(tasks: &mut Tasks<u32>, inputs: &str, attempts: &Arc<AtomicU32>) -> Status<u32> {
        let attempts = attempts.clone();
        if let Some(status) = tasks.poll("slot", inputs) {
            return status;
        }
        tasks.start("slot", inputs.into(), move || {
            let attempt = attempts.fetch_add(1, SeqCst) + 1;
            Box::pin(async move {
                assert_ne!(attempt, 2, "a bug");
                if attempt < 3 { Err(Problem::new("Down", "down").into()) } else { Ok(attempt) }
            })
        })
    }

    #[tokio::test(start_paused = true)]
    async fn work_is_retried_through_errors_and_panics_and_wakes_the_sync() {
        let (attempts, wakes) = (Arc::default(), Arc::new(AtomicU32::new(0)));
        let woken = wakes.clone();
        let mut tasks = Tasks::new(Arc::new(move || _ = woken.fetch_add(1, SeqCst)));
        assert_eq!(poll(&mut tasks, "a", &attempts), Status::Running);
        sleep(FIRST_PAUSE / 2).await;
        assert_eq!(
            poll(&mut tasks, "a", &attempts),
            Status::Retrying(Problem::new("Down", "down"))
        );
        sleep(LONGEST_PAUSE).await;
        assert_eq!(poll(&mut tasks, "a", &attempts), Status::Done(3));
        assert_eq!(wakes.load(SeqCst), 3);
        assert_eq!(poll(&mut tasks, "b", &attempts), Status::Running);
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
