//! Indexes that find a pool's MachineConfigs, and a MachineConfig's pools.

use std::sync::Arc;

use kube::api::ObjectMeta;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_osconfig::{rendered_for, selector, selects};
use machinist_runtime::{Informer, Key, LabelIndex, SelectorIndex, Undecodable};

#[derive(Clone)]
pub(crate) struct Membership {
    machine_configs: Informer<MachineConfig>,
    machine_configs_by_label: LabelIndex<MachineConfig>,
    pools_by_selector: SelectorIndex<MachineConfigPool>,
}

impl Membership {
    pub(crate) fn new(
        pools: &Informer<MachineConfigPool>,
        machine_configs: &Informer<MachineConfig>,
    ) -> Self {
        Self {
            machine_configs: machine_configs.clone(),
            machine_configs_by_label: LabelIndex::new(machine_configs),
            pools_by_selector: SelectorIndex::new(pools, |pool| {
                pool.spec.machine_config_selector.as_ref()
            }),
        }
    }

    /// The pools that select a MachineConfig.
    pub(crate) fn selecting(&self, machine_config: &ObjectMeta) -> Vec<Arc<MachineConfigPool>> {
        let mut pools = self.pools_by_selector.candidates(machine_config);
        pools
            .retain(|pool| selector(pool).is_ok_and(|selector| selects(&selector, machine_config)));
        pools
    }

    /// The pools that select a MachineConfig, or whose render it is.
    pub(crate) fn pools_of(&self, machine_config: &ObjectMeta) -> Vec<Key> {
        let selecting = self.selecting(machine_config).into_iter().map(|pool| Key::of(&*pool));
        selecting.chain(rendered_for(machine_config).map(Key::cluster)).collect()
    }

    /// The MachineConfigs that a pool selects, and those among them that do not decode.
    pub(crate) fn inputs_of(
        &self,
        pool: &MachineConfigPool,
    ) -> (Vec<Arc<MachineConfig>>, Vec<Undecodable>) {
        let (Some(written), Ok(selector)) = (&pool.spec.machine_config_selector, selector(pool))
        else {
            return Default::default();
        };
        let mut undecodable = self.machine_configs.undecodable();
        let mut inputs = self.machine_configs_by_label.candidates(written);
        // The cache keeps the last good version of an undecodable object, with its old labels.
        let is_outdated = |input: &MachineConfig| {
            undecodable.iter().any(|object| object.metadata.name == input.metadata.name)
        };
        inputs.retain(|input| selects(&selector, &input.metadata) && !is_outdated(input));
        // A MachineConfig that was relabelled between two index lookups is found twice.
        inputs.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        inputs.dedup_by(|a, b| a.metadata.name == b.metadata.name);
        undecodable.retain(|object| selects(&selector, &object.metadata));
        (inputs, undecodable)
    }
}
