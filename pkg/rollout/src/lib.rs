//! Brings a pool's image to its nodes, by handing it to bootc-operator's BootcNodePools.

#![warn(missing_docs)]

mod finished;
mod follow;
mod handed_over;

use std::sync::Arc;

use futures::future::BoxFuture;
use machinist_api::os_build::MachineOSConfig;
use machinist_runtime::Manager;

/// Adds the controller that hands each MachineOSConfig's image to the BootcNodePools that follow it.
///
/// `confirm` succeeds if the registry has all of an image, which is the config's or its pool's pin.
pub fn register(
    manager: &mut Manager,
    confirm: impl Fn(Arc<MachineOSConfig>, String) -> BoxFuture<'static, anyhow::Result<()>>
    + Send
    + Sync
    + 'static,
) {
    let controller = follow::controller(manager.context(), Arc::new(confirm));
    manager.add(controller);
}
