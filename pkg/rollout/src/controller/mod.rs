//! What wakes the rollout controller, and what its syncers share.
//!
//! Informers feed the [`Fleet`], which says what to look at again. `pools.rs` stores each pool's
//! images and status, `slots.rs` grants slots, and `nodes.rs` takes each node's steps.

mod metrics;
mod nodes;
mod pods;
mod pools;
mod slots;
pub(crate) mod writes;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use machinist_api::node::MachineOSNode;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig, digest_of};
use machinist_runtime::{
    Controller, ControllerBuilder, Event, Filter, Informer, Key, Manager, Object, Queue,
    Subscription, Writer,
};
use parking_lot::Mutex;

use self::metrics::Metrics;
pub(crate) use self::slots::LEDGER;
use crate::changes::{Changes, Confirm};
use crate::fleet::{Entry, Fleet};
use crate::objects::{Budget, Node};
use crate::pool::{Pool, Rollout};
use crate::secrets::{self, Sources};

/// Workers only talk to the API server, so this many keep it busy enough.
const DEFAULT_WORKERS: usize = 8;
/// The changes of many nodes give one look at their pool.
const POOL_DELAY: Duration = Duration::from_millis(50);

/// Adds the controllers that update the nodes of each pool whose policy has `rollout`.
pub fn register(
    manager: &mut Manager,
    confirm: Confirm,
    workers: Option<usize>,
) -> anyhow::Result<()> {
    let context = &manager.context().clone();
    let (factories, writer) = (context.factories(), context.writer("rollout"));
    let changes = Changes::new(context, writer.clone(), confirm);
    let (nodes, objects) = (factories.kube.informer(), factories.custom.informer());
    let budgets = factories.kube.informer();
    let sources = Sources::new(context);
    manager.add(secrets::controller(context, sources.clone())?);
    let builder = |name| -> ControllerBuilder {
        Controller::builder(context, name)
            .informer_skip_events(&nodes)
            .informer_skip_events(&objects)
            .informer_skip_events(&budgets)
            .informer_skip_events(&sources.secrets)
            .informer_skip_events(&changes.pools)
            .informer_skip_events(&changes.configs)
            .informer_skip_events(&changes.builds)
            .optional_informer(&changes.policies, Filter::none().to_keys(|_| Vec::new()))
            .recorder(context.recorder("machinist-rollout"))
    };
    let of_config = |it: &MachineOSConfig| vec![Key::cluster(&it.spec.machine_config_pool.name)];
    let of_build = |it: &MachineOSBuild| vec![Key::cluster(&it.spec.machine_os_config.name)];
    let pools = builder("rollout")
        .informer(&changes.configs, Filter::all().to_keys(of_config))
        .informer(&changes.builds, Filter::all().to_keys(of_build));
    let slots = builder("rollout-slots").initial_event(Key::default());
    // A new target queues every node. Those that others wait for must not stand in that queue.
    let (waiting, urgent) = (builder("rollout-nodes"), builder("rollout-active-nodes"));

    let shared = Arc::new(Shared {
        fleet: Mutex::default(),
        queues: Queues {
            pools: pools.queue(),
            slots: slots.queue(),
            waiting: waiting.queue(),
            urgent: urgent.queue(),
        },
        changes,
        nodes,
        objects,
        budgets,
        secrets: sources,
        have_budgets_changed: AtomicBool::new(false),
        watching_since: Mutex::default(),
        watermarks: Mutex::default(),
        namespace: context.namespace().to_owned(),
        client: context.clients().client("rollout"),
        writer,
        metrics: Metrics::new(context.metrics())?,
        subscriptions: Mutex::default(),
    });
    *shared.subscriptions.lock() = subscribe(&shared);
    let (scraped, leadership) = (shared.clone(), context.leadership().clone());
    context.metrics().on_scrape(move || {
        scraped.metrics.show(Some(&*scraped.fleet.lock()).filter(|_| leadership.is_leading()));
    });

    let workers = workers.unwrap_or(DEFAULT_WORKERS);
    let node_syncer = |is_urgent| nodes::Nodes { shared: shared.clone(), is_urgent };
    manager.add(pools.workers(2).build(pools::Pools::new(shared.clone())));
    manager.add(slots.build(slots::Slots::new(shared.clone())));
    manager.add(waiting.workers(workers.div_ceil(2)).build(node_syncer(false)));
    manager.add(urgent.workers(workers).build(node_syncer(true)));
    Ok(())
}

struct Queues {
    pools: Queue,
    slots: Queue,
    waiting: Queue,
    urgent: Queue,
}

struct Shared {
    fleet: Mutex<Fleet>,
    queues: Queues,
    changes: Changes,
    nodes: Informer<Node>,
    objects: Informer<MachineOSNode>,
    budgets: Informer<Budget>,
    secrets: Sources,
    /// Whether budgets select other pods than when nodes were surveyed.
    have_budgets_changed: AtomicBool,
    watching_since: Mutex<Option<Timestamp>>,
    /// Of the nodes that are being drained.
    watermarks: Mutex<HashMap<String, pods::Watermark>>,
    namespace: String,
    client: Client,
    writer: Writer,
    metrics: Metrics,
    subscriptions: Mutex<Vec<Subscription>>,
}

/// The name of the object that an event is about, and the version that the cache now has.
fn latest<K: Object>(event: &Event<K>) -> Option<(String, Option<Arc<K>>)> {
    match event {
        Event::Existing(new) | Event::Added(new) | Event::Updated { new, .. } => {
            Some((new.name_any(), Some(new.clone())))
        }
        Event::Deleted(old) => Some((old.name_any(), None)),
        _ => None,
    }
}

fn subscribe(shared: &Arc<Shared>) -> Vec<Subscription> {
    let [a, b, c, d, e, f] = [(); 6].map(|()| shared.clone());
    let on_pool = |shared: &Shared, name: String| {
        shared.refresh_pool(&name);
        shared.queues.pools.add(Key::cluster(name));
    };
    vec![
        shared.nodes.subscribe(move |event| {
            if let Some((name, node)) = latest(event) {
                a.change(|fleet| fleet.set_node(&name, node));
            }
        }),
        shared.objects.subscribe(move |event| {
            if let Some((name, object)) = latest(event) {
                b.change(|fleet| fleet.set_object(&name, object));
            }
        }),
        shared.changes.pools.subscribe(move |event| {
            latest(event).into_iter().for_each(|(name, _)| on_pool(&c, name));
        }),
        shared.changes.policies.subscribe(move |event| {
            latest(event).into_iter().for_each(|(name, _)| on_pool(&d, name));
        }),
        shared.secrets.secrets.subscribe(move |_| {
            f.secrets.pools().into_iter().for_each(|name| on_pool(&f, name));
        }),
        shared.budgets.subscribe(move |event| {
            match event {
                Event::Resynced(_) => return,
                Event::Updated { old, new } if old.spec == new.spec => {
                    if old.status == new.status {
                        return;
                    }
                }
                _ => e.have_budgets_changed.store(true, Ordering::Relaxed),
            }
            e.queues.slots.add(Key::default());
        }),
    ]
}

impl Shared {
    /// Changes the fleet, and queues whatever that concerns.
    fn change(&self, change: impl FnOnce(&mut Fleet)) {
        let mut fleet = self.fleet.lock();
        change(&mut fleet);
        self.wake(&mut fleet);
    }

    fn wake(&self, fleet: &mut Fleet) {
        let (wakeups, queues) = (fleet.take_wakeups(), &self.queues);
        for name in wakeups.nodes {
            let is_urgent = fleet.entry(&name).is_some_and(Entry::is_urgent);
            if is_urgent { &queues.urgent } else { &queues.waiting }.add(Key::cluster(name));
        }
        for pool in wakeups.pools {
            queues.pools.add_when_quiet(Key::cluster(pool), POOL_DELAY, POOL_DELAY);
        }
        if wakeups.slots {
            queues.slots.add(Key::default());
        }
    }

    /// Gives the fleet the cached pool and policy, and the present state of the windows.
    fn refresh_pool(&self, name: &str) {
        let (key, changes) = (Key::cluster(name), &self.changes);
        self.change(|fleet| {
            let (pool, policy) = (changes.pools.last_good(&key), changes.policies.last_good(&key));
            let pool = pool.map(|pool| {
                Pool::new(&pool, policy.as_deref(), Timestamp::now())
                    .with_secrets(self.secrets.readiness(policy.as_deref()))
            });
            fleet.set_pool(name, pool);
        });
    }

    /// Old clusters may have several for one pool. The one of the pool's name comes first.
    fn config_of(&self, pool: &str) -> Option<Arc<MachineOSConfig>> {
        let configs = self.changes.configs_by_pool.get(pool);
        configs.into_iter().min_by_key(|config| config.name_any() != pool)
    }

    /// Whether a newer image is about to replace the target, so that nodes would reboot twice.
    fn is_superseded(&self, rollout: &Rollout) -> bool {
        let config = self.config_of(&rollout.name);
        let change = config.and_then(|it| self.changes.cached(&it, |declared| declared.change()));
        let target = rollout.record.target.as_ref();
        change
            .zip(target)
            .is_some_and(|(change, target)| digest_of(&change.image) != target.digest())
    }

    fn are_caches_current(&self) -> bool {
        self.nodes.is_current() && self.objects.is_current()
    }

    fn watching_since(&self, now: Timestamp) -> Timestamp {
        let mut since = self.watching_since.lock();
        if !self.are_caches_current() {
            *since = None;
            return now;
        }
        *since.get_or_insert(now)
    }
}
