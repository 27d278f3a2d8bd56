//! The MachineConfigs whose status may be out of date, so that an edit costs no more CPU in a
//! cluster of many pools.

use std::collections::BTreeSet;
use std::sync::Arc;

use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_runtime::{Informer, Key};
use parking_lot::Mutex;

use crate::membership::Membership;

/// Clones share the set.
#[derive(Clone)]
pub(crate) struct Unchecked {
    keys: Arc<Mutex<BTreeSet<Key>>>,
    machine_configs: Informer<MachineConfig>,
    membership: Membership,
}

impl Unchecked {
    pub(crate) fn new(machine_configs: &Informer<MachineConfig>, membership: &Membership) -> Self {
        Self {
            keys: Arc::default(),
            machine_configs: machine_configs.clone(),
            membership: membership.clone(),
        }
    }

    /// Adds a MachineConfig, or drops it if it is gone, since a standby never empties the set.
    pub(crate) fn add(&self, key: Key) {
        let mut keys = self.keys.lock();
        if self.machine_configs.last_good(&key).is_some() {
            keys.insert(key);
        } else {
            keys.remove(&key);
        }
    }

    pub(crate) fn add_inputs_of(&self, pool: &MachineConfigPool) {
        let (inputs, _) = self.membership.inputs_of(pool);
        self.keys.lock().extend(inputs.iter().map(|input| Key::of(&**input)));
    }

    /// Empties the set. An object that does not decode is left out, since the cache has only its
    /// last good version.
    pub(crate) fn take(&self) -> Vec<Arc<MachineConfig>> {
        let keys = std::mem::take(&mut *self.keys.lock());
        keys.iter().filter_map(|key| self.machine_configs.get(key).ok().flatten()).collect()
    }
}
