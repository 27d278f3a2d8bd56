//! The build controller, whose key is the name of a MachineOSConfig.
//!
//! `watches` says what wakes it. A sync takes a [`Snapshot`], alternates between [`decide`] and the
//! executor until there is a verdict, writes the status, and cleans up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Context;
use machinist_api::conditions::Verdict;
use machinist_api::os_build::MachineOSConfig;
use machinist_image::Images;
use machinist_runtime::{
    ApiErrorExt, Controller, Key, Manager, Queue, Recorder, Requeue, SyncContext, Syncer, Tasks,
    Writer,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::base_polls::BasePolls;
use crate::decide::{base_update, check_pin, cleanup, decide, wanted_build};
use crate::execute::{Executor, OtherConditions};
use crate::image_check::ImageCheck;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::registry::{Login, TaskKey, TaskResult};
use crate::signing::Keyrings;
use crate::snapshot::{Notes, Snapshot};
use crate::status::API_UNAVAILABLE;
use crate::watches::{Caches, EVERY_CONFIG};

/// Workers only talk to the API server, so this many keep it busy enough.
const DEFAULT_WORKERS: usize = 8;
/// Bounds the decisions in one sync. Only something that undoes the sync's writes could reach it.
const MAX_DECISIONS: usize = 20;

/// Adds the build controller to the manager.
pub fn register(manager: &mut Manager, options: Options) -> anyhow::Result<ImageCheck> {
    let context = &manager.context().clone();
    let workers = options.workers.unwrap_or(DEFAULT_WORKERS);
    let caches = Caches::new(context);
    let builder = caches.add_watches(Controller::builder(context, "build"));
    let leadership = context.leadership().clone();
    let images = Images::fenced(move || leadership.is_leading());
    let builds = Arc::new(Builds {
        caches,
        options: Arc::new(options),
        client: context.clients().client("build"),
        writer: context.writer("build"),
        events: context.recorder("machineosbuilder"),
        base_polls: BasePolls::new(images.clone(), builder.queue()),
        images,
        metrics: Metrics::new(context.metrics())?,
        keyrings: Keyrings::default(),
        queue: builder.queue(),
        states: Mutex::default(),
        in_doubt: Mutex::default(),
    });
    if !builds.options.registry_ca.is_empty() {
        let access = builds.access(Login::default(), Login::default());
        builds.images.client(access.settings).context("cannot use the registries' CA file")?;
    }
    manager.add(builder.workers(workers).recorder(builds.events.clone()).build(builds.clone()));
    Ok(ImageCheck(builds))
}

/// The caches, clients and state that all syncs share.
pub(crate) struct Builds {
    pub(crate) caches: Caches,
    pub(crate) options: Arc<Options>,
    pub(crate) client: kube::Client,
    pub(crate) writer: Writer,
    pub(crate) events: Recorder,
    pub(crate) images: Images,
    pub(crate) base_polls: BasePolls,
    pub(crate) metrics: Metrics,
    pub(crate) keyrings: Keyrings,
    queue: Queue,
    /// Each config's state. A sync removes it while it runs, so cancelling the sync ends its tasks.
    states: Mutex<HashMap<Key, ConfigState>>,
    /// The configs whose image an [`ImageCheck`] did not find.
    in_doubt: Mutex<HashSet<Key>>,
}

/// What is kept in memory between the syncs of a config.
pub(crate) struct ConfigState {
    pub(crate) tasks: Tasks<TaskKey, TaskResult>,
    /// When the current image was last known to be in the registry, or else first seen.
    pub(crate) last_check: Instant,
    /// The config as the last sync saw it, to report its deletion.
    pub(crate) last_seen: Option<Arc<MachineOSConfig>>,
    notes: Notes,
}

impl Syncer for Builds {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (key, configs) = (&context.key, self.caches.configs.list());
        self.metrics.configs.set(configs.len() as i64);
        if *key == EVERY_CONFIG {
            configs.iter().for_each(|config| self.queue.add(Key::of(&**config)));
            return Ok(());
        }
        // A config that cannot be read must not be taken for one that was deleted.
        let config = self.caches.configs.get(key)?;
        let mut snapshot = self.snapshot(key, config).await?;
        let state = self.take_state(key, &mut snapshot);

        let mut executor = Executor::new(self, key, snapshot, state);
        let outcome = reconcile(&mut executor, &context).await;
        let (snapshot, state) = executor.finish().await;
        if snapshot.config.is_some() {
            self.states.lock().insert(key.clone(), ConfigState { notes: snapshot.notes, ..state });
        }
        outcome
    }
}

async fn reconcile(executor: &mut Executor<'_>, context: &SyncContext) -> anyhow::Result<()> {
    let pursued = pursue(executor, context).await;
    let wanted = wanted_build(&executor.snapshot).cloned();
    let is_in_place = wanted.as_ref().is_some_and(|build| executor.snapshot.is_current(build));
    let verdict = match &pursued {
        Ok(verdict) => verdict.clone(),
        Err(error) if error.is_permanent() => {
            Some(Verdict::stalled("WriteRefused", error.message()))
        }
        // After a conflict the snapshot is stale, so write no status. The retry takes a new one.
        Err(error) if error.is_conflict() || error.is::<Requeue>() || is_in_place => {
            return pursued.map(drop);
        }
        Err(error) => Some(Verdict::reconciling(API_UNAVAILABLE, error.message())),
    };
    executor.poll_base();
    let update = verdict.as_ref().map(|it| base_update(&executor.snapshot, it)).unwrap_or_default();
    let pin = check_pin(&executor.snapshot);
    if let Some(action) = pin.action {
        executor.execute(action).await?;
    }
    let others = OtherConditions { base_update: update.condition, pin: pin.condition };
    executor.report(wanted.as_deref(), verdict, &others).await?;
    for action in cleanup(&executor.snapshot, wanted.as_deref()).into_iter().chain(update.actions) {
        executor.execute(action).await?;
    }
    // After an error the tasks' results are kept for the retry.
    pursued.map(|_| executor.state.tasks.end_unwanted())
}

/// Takes the wanted build as far as it can go without waiting. Gives `None` if there is no config.
async fn pursue(
    executor: &mut Executor<'_>,
    context: &SyncContext,
) -> anyhow::Result<Option<Verdict>> {
    for _ in 0..MAX_DECISIONS {
        let Some(config) = executor.snapshot.live_config() else { return Ok(None) };
        let decision = decide(&executor.snapshot, config);
        for action in decision.actions {
            executor.execute(action).await?;
        }
        decision.wake_after.into_iter().for_each(|delay| context.requeue_after(delay));
        if decision.verdict.is_some() {
            return Ok(decision.verdict);
        }
    }
    anyhow::bail!("the API server does not store what is written; does a webhook change it?")
}

impl Builds {
    /// Removes a config's state from the map, and copies its tasks and notes into the snapshot.
    fn take_state(&self, key: &Key, snapshot: &mut Snapshot) -> ConfigState {
        let state = self.states.lock().remove(key).unwrap_or_else(|| {
            let (queue, key) = (self.queue.clone(), key.clone());
            let tasks = Tasks::new(Arc::new(move || queue.add(key.clone())));
            ConfigState {
                tasks,
                last_check: Instant::now(),
                last_seen: None,
                notes: Notes::default(),
            }
        });
        snapshot.tasks =
            state.tasks.statuses().map(|(key, status)| (key.clone(), status)).collect();
        snapshot.notes = state.notes.clone();
        // Each resync brings a sync, so the check needs no timer of its own.
        let period = self.options.recheck_period;
        snapshot.notes.is_check_due |= self.in_doubt.lock().remove(key)
            || !period.is_zero() && state.last_check.elapsed() >= period;
        state
    }

    /// Queues a sync that checks whether the registry still has the config's image.
    pub(crate) fn doubt_image(&self, config: Key) {
        self.in_doubt.lock().insert(config.clone());
        self.queue.add(config);
    }
}
