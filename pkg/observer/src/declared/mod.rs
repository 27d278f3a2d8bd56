//! The controller of ConfigObserver resources.
//!
//! The manager's own rights serve only for the resource, its status and events, the existence of
//! its ServiceAccount, and the key for checksums. All else is done as that ServiceAccount.

mod checksum_key;
mod claims;
mod decide;
mod json_path;
mod obstacle;
mod pace;
mod read;
mod reference;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::jiff::Timestamp;
use kube::api::Patch;
use kube::core::PartialObjectMeta;
use machinist_api::conditions::{self, READY, RECONCILING, STALLED, State, Verdict};
use machinist_api::observer::ConfigObserver;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Index, Informer, Key, OnDemand, Recorder,
    Requeue, SyncContext, Syncer, Writer,
};
use parking_lot::Mutex;
use prometheus::{IntGaugeVec, Opts};
use serde_json::json;
use tokio::sync::OnceCell;

use self::checksum_key::ChecksumKey;
use self::decide::{Sources, decide};
pub use self::json_path::JsonPath;
use self::obstacle::{Obstacle, Reason};
use self::pace::{Pace, is_written_by_an_observer};
use self::read::Reading;
use self::watch::{Watch, Watcher};
use crate::COMPONENT;
use crate::engine::{Plan, is_outdated};

const FIELD_MANAGER: &str = "machinist-config-observer";
/// A sync mostly waits for the server.
const DEFAULT_WORKERS: usize = 8;

pub(crate) fn controller(
    context: &ControllerContext,
    workers: Option<usize>,
) -> anyhow::Result<Controller> {
    // Nothing awaits this cache, so a manager with no right to the kind runs its other controllers.
    let observers = context.factories().custom.on_demand::<ConfigObserver>(&());
    count_on_scrape(context, &observers)?;
    let syncer = DeclaredObservers {
        by_account: observers.index(|observer| vec![account_of(observer).to_string()]),
        by_config_map: observers.index(|observer| config_map_of(observer).into_iter().collect()),
        observers,
        watches: Mutex::default(),
        paces: Mutex::default(),
        checksum_key: OnceCell::new(),
        manager: context.writer(COMPONENT),
        recorder: context.recorder(COMPONENT),
        context: context.clone(),
    };
    // An observer that changes or goes may free a path that a peer waits for.
    let by_config_map = syncer.by_config_map.clone();
    let with_peers = move |observer: &ConfigObserver| -> Vec<Key> {
        let peers = peers_of(&by_config_map, observer);
        peers.iter().map(|peer| Key::of(&**peer)).chain([Key::of(observer)]).collect()
    };
    // A resync passes, and notices a right that was revoked. A write of the status does not.
    let is_relevant = |old: &ConfigObserver, new: &ConfigObserver| {
        old.metadata.generation != new.metadata.generation || old.status == new.status
    };
    let filter = Filter::all().on_update(is_relevant).to_keys(with_peers);
    Ok(crate::controller_builder(context, "config-observer-declared")
        .workers(workers.unwrap_or(DEFAULT_WORKERS))
        .informer_skip_sync(&syncer.observers, filter)
        .build(syncer))
}

struct DeclaredObservers {
    observers: OnDemand<ConfigObserver>,
    by_account: Index<ConfigObserver>,
    by_config_map: Index<ConfigObserver>,
    /// By observer. Removing an entry ends the watches that no other observer shares.
    watches: Mutex<HashMap<Key, Vec<Arc<Watch>>>>,
    /// Of the observers that read what an observer writes.
    paces: Mutex<HashMap<Key, Pace>>,
    checksum_key: OnceCell<ChecksumKey>,
    manager: Writer,
    recorder: Recorder,
    context: ControllerContext,
}

impl Syncer for DeclaredObservers {
    async fn sync(&self, sync: SyncContext) -> anyhow::Result<()> {
        // A new leader's cache may hold an older spec than its predecessor acted on.
        let observer: Option<ConfigObserver> = self.manager.get(&sync.key).await?;
        let previous = self.watches.lock().remove(&sync.key).unwrap_or_default();
        let Some(observer) = observer else {
            self.paces.lock().remove(&sync.key);
            return Ok(());
        };

        let obstacles = match self.observe(&observer, &sync, previous).await {
            Ok((plan, writer, mut obstacles)) => {
                obstacles.extend(self.execute(&observer, plan, &writer).await?);
                obstacles
            }
            Err(obstacle) => vec![obstacle],
        };
        let needs_retry = obstacles.iter().any(|obstacle| obstacle.reason.needs_retry());
        self.report(&observer, obstacle::verdict(obstacles)).await?;
        // The status tells the observer's owner. It is no error of the manager's.
        if needs_retry { Err(Requeue.into()) } else { Ok(()) }
    }
}

impl DeclaredObservers {
    /// Reads and decides. The writer has the rights of the observer's ServiceAccount.
    async fn observe(
        &self,
        observer: &ConfigObserver,
        sync: &SyncContext,
        previous: Vec<Arc<Watch>>,
    ) -> Result<(Plan, Writer, Vec<Obstacle>), Obstacle> {
        let account = account_of(observer);
        let user = (self.context.clients().impersonating(COMPONENT, &account))
            .map_err(|error| Obstacle::new(Reason::ImpersonationForbidden, error.to_string()))?;
        let watcher = Watcher {
            observer: &sync.key,
            account: &account.name,
            is_account_shared: self.by_account.get(&account.to_string()).len() > 1,
            client: &user.client,
            factory: self.context.factories().kube.acting_as(&user),
            queue: &sync.queue,
            previous,
        };
        let Reading { snapshot, mut obstacles, watches } =
            Reading::take(&observer.spec, &watcher).await;
        // After the reads, so that nothing is used that was read once the account had gone.
        self.require_account(&account).await?;
        self.watches.lock().insert(sync.key.clone(), watches);

        if observer.spec.roll_on.iter().any(|name| snapshot.sources.contains_key(name)) {
            let load = || ChecksumKey::load(&self.manager, self.context.namespace());
            self.checksum_key.get_or_try_init(load).await?;
        }
        let peers = peers_of(&self.by_config_map, observer);
        let (mut plan, found) = decide(observer, &snapshot, &peers, self.checksum_key.get());
        obstacles.extend(found);
        if let Err(obstacle) = self.check_pace(sync, &snapshot.sources, &plan) {
            obstacles.push(obstacle);
            plan = Plan::default();
        }
        Ok((plan, Writer::new(user.client.clone(), FIELD_MANAGER), obstacles))
    }

    /// Refuses a plan that must wait, and queues the sync that will make it again.
    fn check_pace(
        &self,
        sync: &SyncContext,
        sources: &Sources,
        plan: &Plan,
    ) -> Result<(), Obstacle> {
        let mut paces = self.paces.lock();
        let Some((source, _)) = sources.values().find(|it| is_written_by_an_observer(&it.1)) else {
            paces.remove(&sync.key);
            return Ok(());
        };
        let wait = paces.entry(sync.key.clone()).or_insert_with(Pace::new).wait();
        if wait.is_zero() || plan.is_empty() {
            return Ok(());
        }
        sync.queue.add_after(sync.key.clone(), wait);
        let message = format!(
            "the next write waits: an observer writes {source}, and may itself follow this one"
        );
        Err(Obstacle::new(Reason::ChangingTooOften, message))
    }

    /// The server lets a deleted ServiceAccount be impersonated, with the rights still bound to its name.
    async fn require_account(&self, account: &Key) -> Result<(), Obstacle> {
        let name = &account.name;
        match self.manager.get::<PartialObjectMeta<ServiceAccount>>(account).await {
            Ok(None) => {
                let message = format!("ServiceAccount {name} does not exist");
                Err(Obstacle::new(Reason::ServiceAccountNotFound, message))
            }
            Err(error) if error.code() != Some(403) => {
                Err(Obstacle::of_request(format_args!("read ServiceAccount {name}"), &error))
            }
            // If the namespace has not opted in at all, the reads have said so.
            _ => Ok(()),
        }
    }

    /// Gives an obstacle for each failed write, or asks for a new sync if one was only outdated.
    async fn execute(
        &self,
        observer: &ConfigObserver,
        plan: Plan,
        writer: &Writer,
    ) -> Result<Vec<Obstacle>, Requeue> {
        let mut failures = Vec::new();
        match plan.execute(writer).await {
            Err(error) => failures.push(("write the ConfigMap".to_owned(), error)),
            Ok(executed) => {
                let has_rolled = executed.rolls.iter().any(|(.., written)| written.is_ok());
                if (has_rolled || executed.config_map.is_some())
                    && let Some(pace) = self.paces.lock().get_mut(&Key::of(observer))
                {
                    pace.count_write();
                }
                for (kind, key, written) in executed.rolls {
                    let workload = format!("{} {}", kind.as_str(), key.name);
                    match written {
                        Ok(rolled) => {
                            let generation = rolled.generation.unwrap_or_default();
                            let note = format!("Rolled {workload} to generation {generation}");
                            self.recorder.normal(observer, "Rolled", note);
                        }
                        Err(error) => failures.push((format!("roll {workload}"), error)),
                    }
                }
            }
        }
        if failures.iter().any(|(_, error)| is_outdated(error)) {
            return Err(Requeue);
        }
        Ok(failures.iter().map(|(attempt, error)| Obstacle::of_request(attempt, error)).collect())
    }

    async fn report(&self, observer: &ConfigObserver, verdict: Verdict) -> kube::Result<()> {
        let (old, generation) = (observer.status.as_ref(), observer.metadata.generation);
        let mut status = old.cloned().unwrap_or_default();
        conditions::set_verdict(&mut status.conditions, &verdict, generation, Timestamp::now());
        status.observed_generation = generation;
        if old == Some(&status) {
            return Ok(());
        }
        let version = &observer.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
        let key = Key::of(observer);
        match self.manager.patch_status::<ConfigObserver>(&key, Patch::Merge(&patch)).await {
            Err(error) if error.is_not_found() => return Ok(()),
            written => written?,
        };
        if verdict.state != State::Ready {
            self.recorder.warning(observer, verdict.reason, verdict.message);
        }
        Ok(())
    }
}

fn account_of(observer: &ConfigObserver) -> Key {
    Key { name: observer.spec.service_account_name.clone(), ..Key::of(observer) }
}

fn config_map_of(observer: &ConfigObserver) -> Option<String> {
    let name = observer.spec.config_map.as_ref()?.name.clone();
    Some(Key { name, ..Key::of(observer) }.to_string())
}

/// The observers that write the same ConfigMap.
fn peers_of(index: &Index<ConfigObserver>, observer: &ConfigObserver) -> Vec<Arc<ConfigObserver>> {
    config_map_of(observer).map(|config_map| index.get(&config_map)).unwrap_or_default()
}

fn count_on_scrape(
    context: &ControllerContext,
    observers: &Informer<ConfigObserver>,
) -> anyhow::Result<()> {
    let options =
        Opts::new("machinist_config_observers", "ConfigObservers, by their true condition");
    let gauge = context.metrics().register(IntGaugeVec::new(options, &["condition"])?)?;
    let observers = observers.clone();
    context.metrics().on_scrape(move || {
        let all = observers.list();
        for condition in [READY, RECONCILING, STALLED] {
            let statuses = all.iter().filter_map(|observer| observer.status.as_ref());
            let count =
                statuses.filter(|it| conditions::is_true(&it.conditions, condition)).count();
            gauge.with_label_values(&[condition]).set(count as i64);
        }
    });
    Ok(())
}
