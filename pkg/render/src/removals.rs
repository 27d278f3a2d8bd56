//! Notices when a stalled pool loses a MachineConfig.
//!
//! A rollback often only deletes the faulty MachineConfig. Helm then has nothing to wait for, and
//! fails if the pool is still `Stalled`. So the pool reports `Reconciling` at once, without the
//! pause that precedes a render.

use std::collections::HashSet;
use std::sync::Arc;

use machinist_api::conditions::STALLED;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_runtime::{Event, Informer, Key, Queue, Subscription};
use parking_lot::Mutex;

use crate::membership::Membership;

pub(crate) struct Removals {
    pools: Arc<Mutex<HashSet<Key>>>,
    _subscription: Subscription,
}

impl Removals {
    pub(crate) fn watch(
        machine_configs: &Informer<MachineConfig>,
        membership: Membership,
        queue: Queue,
    ) -> Self {
        let pools = Arc::new(Mutex::new(HashSet::new()));
        let noted = pools.clone();
        let subscription = machine_configs.subscribe(move |event: &Event<MachineConfig>| {
            let removed = match event {
                Event::Deleted(old) => old,
                Event::Updated { old, new } if old.metadata.labels != new.metadata.labels => old,
                _ => return,
            };
            for pool in membership.selecting(&removed.metadata) {
                // A rollout stalls the pool too, when it finds an image bad.
                if pool.condition(STALLED).is_some_and(|it| it.is_true()) {
                    noted.lock().insert(Key::of(&*pool));
                    queue.add(Key::of(&*pool));
                }
            }
        });
        Self { pools, _subscription: subscription }
    }

    /// Whether the pool has lost a MachineConfig, while stalled, since the last call.
    pub(crate) fn take(&self, pool: &Key) -> bool {
        self.pools.lock().remove(pool)
    }
}
