//! Runnables, and the groups in which the manager starts and stops them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// When a [`Runnable`] starts. They stop in the reverse order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// On every replica, before the caches, since the API server may need the webhook to answer a
    /// list.
    Webhook,
    /// Once this process is elected. It is never polled after the renew deadline.
    Leader,
}

/// Something that a [`Manager`](crate::Manager) runs.
pub trait Runnable: Send + Sync + 'static {
    /// The runnable's name, for errors.
    fn name(&self) -> &str;

    /// When it starts.
    fn stage(&self) -> Stage;

    /// Prepares for `run` without writing anything. Called on standbys too, once the caches have synced.
    fn warm_up(&self) {}

    /// Runs until `stop` fires. An error or a panic stops the manager.
    fn run(&self, stop: CancellationToken) -> BoxFuture<'_, anyhow::Result<()>>;
}

type Start = Box<dyn FnOnce(CancellationToken) -> BoxFuture<'static, anyhow::Result<()>> + Send>;

/// A closure as a runnable.
pub(super) struct Task {
    pub(super) name: String,
    pub(super) stage: Stage,
    pub(super) start: Mutex<Option<Start>>,
}

impl Runnable for Task {
    fn name(&self) -> &str {
        &self.name
    }

    fn stage(&self) -> Stage {
        self.stage
    }

    fn run(&self, stop: CancellationToken) -> BoxFuture<'_, anyhow::Result<()>> {
        let start = self.start.lock().take();
        start.map_or_else(|| async { Ok(()) }.boxed(), |start| start(stop))
    }
}

/// Tasks that stop together. Dropping the group aborts them.
pub(super) struct Group {
    pub(super) stop: CancellationToken,
    tasks: JoinSet<()>,
    failures: mpsc::UnboundedSender<anyhow::Error>,
}

impl Group {
    pub(super) fn new(failures: &mpsc::UnboundedSender<anyhow::Error>) -> Self {
        Self { stop: CancellationToken::new(), tasks: JoinSet::new(), failures: failures.clone() }
    }

    pub(super) fn spawn(
        &mut self,
        name: &str,
        task: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let (name, failures) = (name.to_owned(), self.failures.clone());
        self.tasks.spawn(async move {
            let outcome = AssertUnwindSafe(task)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Err(anyhow!("it panicked")));
            if let Err(error) = outcome {
                let _ = failures.send(error.context(format!("{name} failed")));
            }
        });
    }

    pub(super) fn task(
        &self,
        runnable: &Arc<dyn Runnable>,
    ) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let (runnable, stop) = (Arc::clone(runnable), self.stop.clone());
        async move { runnable.run(stop).await }
    }

    pub(super) async fn stop(&mut self) {
        self.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}
