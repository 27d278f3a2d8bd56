//! Starts everything in order, and stops it in order.

mod rival;
mod runnable;
mod serving;
mod signals;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::rival::Rival;
use self::rival::Yielding;
use self::runnable::{Group, Task};
pub use self::runnable::{Runnable, Stage};
pub use self::serving::SecureMetrics;
pub use self::signals::shutdown_signal;
use crate::election::Elector;
use crate::informer::CacheStatus;
use crate::{ControllerContext, ElectionOptions, Key};

const CACHE_SYNC_LIMIT: Duration = Duration::from_secs(2 * 60);
const STOP_LIMIT: Duration = Duration::from_secs(30);
const EVENT_FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Settings of a [`Manager`]. The default serves nothing and leads without an election.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ManagerOptions {
    /// Where to serve `/healthz` and `/readyz`.
    pub health_address: Option<String>,
    /// Where to serve `/metrics`.
    pub metrics_address: Option<String>,
    /// Puts `/metrics` behind TLS and the cluster's authorization.
    pub secure_metrics: Option<SecureMetrics>,
    /// The election to win before leader runnables start.
    pub election: Option<ElectionOptions>,
}

/// Runs a process's controllers, webhooks and endpoints.
///
/// It starts, in this order: health and metrics, webhooks, the caches (which must sync within 2
/// minutes), the warm-up, the election, and the leader's runnables.
///
/// It stops within 30 s: first the leader's runnables, then the lease is released, and then the
/// webhooks, caches and endpoints. So a webhook that is draining still has fresh caches, and does
/// not delay the next leader.
pub struct Manager {
    context: ControllerContext,
    options: ManagerOptions,
    runnables: Vec<Arc<dyn Runnable>>,
}

impl Manager {
    /// A manager with nothing to run yet.
    pub fn new(context: &ControllerContext, options: ManagerOptions) -> Self {
        Self { context: context.clone(), options, runnables: Vec::new() }
    }

    /// The context that this manager runs.
    pub fn context(&self) -> &ControllerContext {
        &self.context
    }

    /// Adds a controller, or any other runnable.
    pub fn add(&mut self, runnable: impl Runnable) {
        self.runnables.push(Arc::new(runnable));
    }

    /// Calls `register`. The leader runnables that it adds are idle while `rival`'s Lease is held,
    /// and must be able to run again after they have stopped, as controllers can.
    pub async fn yielding_to(
        &mut self,
        rival: &Rival,
        register: impl AsyncFnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let first = self.runnables.len();
        register(self).await?;
        // Ignore our own Lease: this process may be configured to use the rival's.
        let own = self.options.election.as_ref().map(|election| &election.lease);
        let watched =
            rival.namespaces.iter().map(|namespace| Key::namespaced(namespace, &rival.lease));
        let watched: Vec<_> = watched.filter(|key| Some(key) != own).collect();
        let added = self.runnables.iter_mut().skip(first);
        for runnable in added.filter(|runnable| runnable.stage() == Stage::Leader) {
            *runnable = Arc::new(Yielding {
                inner: Arc::clone(runnable),
                watched: watched.clone(),
                durations: rival.durations,
                leases: self.context.factories().kube.named(&rival.lease).informer(),
                recorder: self.context.recorder(&self.context.process.options.program),
            });
        }
        Ok(())
    }

    /// Adds a task, which is given the token that tells it to stop.
    pub fn add_task<F>(
        &mut self,
        name: &str,
        stage: Stage,
        start: impl FnOnce(CancellationToken) -> F + Send + 'static,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let start = Mutex::new(Some(Box::new(move |stop| start(stop).boxed()) as _));
        self.add(Task { name: name.to_owned(), stage, start });
    }

    /// Runs until `shutdown` fires, a runnable fails or the lease is lost. The last two are errors.
    ///
    /// A process that has lost its lease cannot lead again, and should exit.
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let elector = self
            .options
            .election
            .clone()
            .map(|options| Elector::new(&self.context, options))
            .transpose()?;
        let stopping = shutdown.child_token();
        let (failures, mut failed) = mpsc::unbounded_channel();
        let [mut http, mut webhooks, mut caches, mut leader] =
            [(); 4].map(|()| Group::new(&failures));

        serving::add_checks(&self.context, stopping.clone());
        serving::start(&self.context, &self.options, &mut http).await?;
        self.start(Stage::Webhook, &mut webhooks);
        self.start_caches(&mut caches);

        let life = async {
            let statuses = self.context.process.informers.statuses();
            match stopping
                .run_until_cancelled(CacheStatus::settle(&statuses, CACHE_SYNC_LIMIT))
                .await
            {
                Some(synced) => synced?,
                None => return Ok(()),
            }
            self.runnables.iter().for_each(|runnable| runnable.warm_up());
            self.campaign(elector.as_ref(), &stopping, &mut leader).await
        };
        let overdue = async {
            tokio::select! {
                () = stopping.cancelled() => {}
                Some(error) = failed.recv() => {
                    stopping.cancel();
                    // Requeue the error, to return it once everything has stopped.
                    tracing::error!(error = format!("{error:#}"), "stopping");
                    let _ = failures.send(error);
                }
            }
            tokio::time::sleep(STOP_LIMIT).await;
            anyhow!("did not stop within {STOP_LIMIT:?}")
        };
        let whole = async {
            life.await?;
            for group in [&mut webhooks, &mut caches, &mut http] {
                group.stop().await;
            }
            Ok(())
        };
        let outcome = tokio::select! {
            biased;
            outcome = whole => outcome,
            error = overdue => Err(error),
        };
        self.context.leadership().end();
        outcome.and_then(|()| failed.try_recv().map_or(Ok(()), Err))
    }

    /// Waits to be elected, leads until `stopping` fires, and releases the lease. If the lease is
    /// lost, it returns at once, without waiting for the runnables.
    async fn campaign(
        &self,
        elector: Option<&Elector>,
        stopping: &CancellationToken,
        leader: &mut Group,
    ) -> anyhow::Result<()> {
        let elected = match elector {
            Some(elector) => elector.acquire(stopping).await,
            None => {
                self.context.leadership().hold_without_election();
                !stopping.is_cancelled()
            }
        };
        let term = async {
            if elected {
                self.start(Stage::Leader, leader);
                stopping.cancelled().await;
            }
            leader.stop().await;
            let _ = timeout(EVENT_FLUSH_LIMIT, self.context.process.broadcaster.flush()).await;
        };
        let Some(elector) = elector else {
            term.await;
            return Ok(());
        };
        // Renewals go on while the workers finish.
        tokio::select! {
            biased;
            lost = elector.keep(), if elected => return Err(lost),
            () = term => elector.release().await,
        }
        Ok(())
    }

    fn start(&self, stage: Stage, group: &mut Group) {
        for runnable in self.runnables.iter().filter(|runnable| runnable.stage() == stage) {
            let (task, leadership) = (group.task(runnable), self.context.leadership().clone());
            match stage {
                // Ignore `NotLeading`: the election reports the lost Lease, with its cause.
                Stage::Leader => group.spawn(runnable.name(), async move {
                    leadership.guard(task).await.unwrap_or(Ok(()))
                }),
                Stage::Webhook => group.spawn(runnable.name(), task),
            }
        }
    }

    fn start_caches(&self, caches: &mut Group) {
        let (mut informers, stop) = (self.context.start_informers(), caches.stop.clone());
        caches.spawn("an informer", async move {
            // An informer ends only if a handler panics, and then its cache would go stale unnoticed.
            while let Some(Some(ended)) = stop.run_until_cancelled(informers.join_next()).await {
                ended?;
            }
            Ok(())
        });
    }
}
