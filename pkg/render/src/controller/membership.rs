//! Finds a pool's MachineConfigs, and a MachineConfig's pools, without looking at all the others.

use std::sync::Arc;

use kube::api::ObjectMeta;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_runtime::{Index, Informer, Key, Undecodable};

use crate::select::{rendered_for, selector, selects};

/// The index entry of pools that require no label to have a value, and so may select anything.
const ANY_LABELS: &str = "";

#[derive(Clone)]
pub(super) struct Membership {
    machine_configs: Informer<MachineConfig>,
    machine_configs_by_label: Index<MachineConfig>,
    pools_by_label: Index<MachineConfigPool>,
}

impl Membership {
    pub(super) fn new(
        pools: &Informer<MachineConfigPool>,
        machine_configs: &Informer<MachineConfig>,
    ) -> Self {
        Self {
            machine_configs: machine_configs.clone(),
            machine_configs_by_label: machine_configs.index(|c| labels(&c.metadata).collect()),
            pools_by_label: pools.index(|pool| {
                requirements(pool).next().unwrap_or_else(|| vec![ANY_LABELS.to_owned()])
            }),
        }
    }

    /// The pools that select a MachineConfig, or whose render it is.
    pub(super) fn pools_of(&self, machine_config: &ObjectMeta) -> Vec<Key> {
        let entries = labels(machine_config).chain([ANY_LABELS.to_owned()]);
        entries
            .flat_map(|entry| self.pools_by_label.get(&entry))
            .filter(|pool| selector(pool).is_ok_and(|selector| selects(&selector, machine_config)))
            .map(|pool| Key::of(&*pool))
            .chain(rendered_for(machine_config).map(Key::cluster))
            .collect()
    }

    /// The MachineConfigs that a pool selects, and those among them that do not decode.
    pub(super) fn inputs_of(
        &self,
        pool: &MachineConfigPool,
    ) -> (Vec<Arc<MachineConfig>>, Vec<Undecodable>) {
        let Ok(selector) = selector(pool) else { return Default::default() };
        let mut undecodable = self.machine_configs.undecodable();
        let meeting = |any_of: Vec<String>| -> Vec<_> {
            any_of.iter().flat_map(|label| self.machine_configs_by_label.get(label)).collect()
        };
        let fewest = requirements(pool).map(meeting).min_by_key(Vec::len);
        let mut inputs = fewest.unwrap_or_else(|| self.machine_configs.list());
        // The cache keeps the last good version of an undecodable object, with its old labels.
        let is_outdated = |input: &MachineConfig| {
            undecodable.iter().any(|object| object.metadata.name == input.metadata.name)
        };
        inputs.retain(|input| selects(&selector, &input.metadata) && !is_outdated(input));
        // One that was relabelled between two look-ups is found twice.
        inputs.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        inputs.dedup_by(|a, b| a.metadata.name == b.metadata.name);
        undecodable.retain(|object| selects(&selector, &object.metadata));
        (inputs, undecodable)
    }
}

fn entry(key: &str, value: &str) -> String {
    format!("{key}={value}")
}

fn labels(object: &ObjectMeta) -> impl Iterator<Item = String> {
    object.labels.iter().flatten().map(|(key, value)| entry(key, value))
}

/// Lists of labels such that every input of the pool has one label of each.
fn requirements(pool: &MachineConfigPool) -> impl Iterator<Item = Vec<String>> {
    pool.spec.machine_config_selector.iter().flat_map(|selector| {
        let equal = selector.match_labels.iter().flatten();
        let among = selector.match_expressions.iter().flatten().filter(|e| e.operator == "In");
        equal.map(|(key, value)| vec![entry(key, value)]).chain(among.map(|expression| {
            expression.values.iter().flatten().map(|value| entry(&expression.key, value)).collect()
        }))
    })
}
