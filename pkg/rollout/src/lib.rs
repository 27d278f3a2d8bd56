//! Brings a pool's image to its nodes, by handing it to bootc-operator's BootcNodePools.

#![warn(missing_docs)]

mod follow;

use machinist_runtime::Manager;

/// Adds the controller that hands each MachineOSConfig's image to the BootcNodePools that follow it.
pub fn register(manager: &mut Manager) {
    let controller = follow::controller(manager.context());
    manager.add(controller);
}
