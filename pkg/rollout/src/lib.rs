//! Brings a pool's image to its nodes: by the rollout controller and its agents, or by handing it to
//! bootc-operator's BootcNodePools.
//!
//! The rollout's decisions are pure. `step` has the next step of one node, `fleet` the choice of
//! nodes, and `record` and `status` what a pool stores and says. `controller` does the I/O.

#![warn(missing_docs)]

mod changes;
mod cleanup;
mod controller;
mod drain;
mod finished;
#[cfg(test)]
mod fixtures;
mod fleet;
mod follow;
mod handed_over;
#[cfg(test)]
mod histories;
mod marks;
mod member;
mod objects;
mod pool;
mod record;
mod secrets;
mod status;
mod step;
mod words;

use machinist_runtime::Manager;

pub use self::changes::Confirm;
pub use self::cleanup::cleanup;
pub use self::controller::register;

/// Adds the controller that hands each MachineOSConfig's image to the BootcNodePools that follow it.
pub fn register_hand_over(manager: &mut Manager, confirm: Confirm) {
    let controller = follow::controller(manager.context(), confirm);
    manager.add(controller);
}
