//! The build controller, whose key is the name of a MachineOSConfig.
//!
//! Each sync is one [`Pass`]: it takes the wanted build as far as it can go without waiting
//! (`target`, `run`, `job`, `verify`), says how things stand (`status`), and removes what is no longer
//! wanted (`tidy`, `prune`). All that a later pass needs is on the objects.

mod caches;
mod image_streams;
mod job;
mod pass;
mod prune;
mod run;
mod status;
mod target;
mod tidy;
mod verify;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use kube::Client;
use machinist_image::Images;
use machinist_runtime::{
    ApiErrorExt, Controller, Key, Manager, Queue, Recorder, SyncContext, Syncer, Undecodable,
    Writer,
};
use parking_lot::Mutex;

use self::caches::{Caches, EVERY_CONFIG};
use self::pass::{Memory, Pass};
use crate::access::{Access, Login};
use crate::metrics::Metrics;
use crate::options::Options;
use crate::report::{Problem, Progress};
use crate::suspects::Suspects;

/// Workers only talk to the API server, so this many keep it busy enough.
const DEFAULT_WORKERS: usize = 8;

/// Adds the build controller.
pub fn register(manager: &mut Manager, options: Options) -> anyhow::Result<()> {
    let context = &manager.context().clone();
    let workers = options.workers.unwrap_or(DEFAULT_WORKERS);
    let caches = Caches::new(context);
    let builder = caches.wake(Controller::builder(context, "build"));
    let leadership = context.leadership().clone();
    let shared = Shared {
        caches,
        options,
        namespace: context.namespace().to_owned(),
        client: context.clients().client("build"),
        writer: context.writer("build"),
        events: context.recorder("machineosbuilder"),
        images: Images::fenced(move || leadership.is_leading()),
        metrics: Metrics::new(context.metrics())?,
        queue: builder.queue(),
        suspects: Suspects::default(),
    };
    if !shared.options.registry_ca.is_empty() {
        let access = Access::new(Login::default(), Login::default(), &shared.options, None);
        shared.images.client(access.settings).context("cannot use the registries' CA file")?;
    }
    let builds = Builds { shared: Arc::new(shared), memories: Mutex::default() };
    let recorder = builds.shared.events.clone();
    manager.add(builder.workers(workers).recorder(recorder).build(builds));
    Ok(())
}

/// What passes and their background tasks work with.
struct Shared {
    caches: Caches,
    options: Options,
    namespace: String,
    client: Client,
    writer: Writer,
    events: Recorder,
    images: Images,
    metrics: Metrics,
    queue: Queue,
    suspects: Suspects,
}

impl Shared {
    fn key(&self, name: &str) -> Key {
        Key::namespaced(&self.namespace, name)
    }
}

struct Builds {
    shared: Arc<Shared>,
    /// A pass takes its config's memory out, so one that is cancelled also ends its tasks.
    memories: Mutex<HashMap<Key, Memory>>,
}

impl Syncer for Builds {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (shared, key) = (&self.shared, context.key);
        let configs = shared.caches.configs.list();
        shared.metrics.configs.set(configs.len() as i64);
        if key == EVERY_CONFIG {
            configs.iter().for_each(|config| shared.queue.add(Key::of(&**config)));
            return Ok(());
        }

        // A config that cannot be read must not be taken for one that was deleted.
        shared.caches.configs.get(&key)?;
        let memory = self.memories.lock().remove(&key);
        let mut pass = Pass::new(shared, &key, memory.unwrap_or_else(|| Memory::new(shared, &key)));
        let outcome = pass.sync().await;
        if let Some(memory) = pass.finish().await {
            self.memories.lock().insert(key, memory);
        }
        outcome
    }
}

impl Pass<'_> {
    async fn sync(&mut self) -> anyhow::Result<()> {
        let (progress, refusal) = match self.pursue_target().await {
            Ok(progress) => (progress, Ok(())),
            // A retry alone will not mend these, so the user must hear of them.
            Err(error) if error.is_permanent() => {
                (Some(Progress::Blocked(Problem::new("WriteRefused", error.message()))), Err(error))
            }
            Err(error) if error.is::<Undecodable>() => {
                (Some(Progress::Blocked(Problem::new("InvalidObject", &error))), Ok(()))
            }
            Err(error) => return Err(error),
        };
        self.report(progress.as_ref()).await?;
        self.tidy().await?;
        self.memory.work.end_unwanted();
        self.memory.chores.end_unwanted();
        refusal
    }
}
