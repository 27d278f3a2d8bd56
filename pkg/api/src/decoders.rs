//! Keeps the binary small.

use serde::de::DeserializeOwned;

use crate::bootc::BootcNodePool;
use crate::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use crate::node::MachineOSNode;
use crate::os_build::{MachineOSBuild, MachineOSConfig};
use crate::policy::MachineOSPolicy;

/// Has this crate compile the decoders of the kinds that several crates read. In a build for size,
/// those crates then share one copy, where each would otherwise compile its own.
#[doc(hidden)]
pub static DECODERS: [fn(&str) -> bool; 8] = [
    decodes::<BootcNodePool>,
    decodes::<ControllerConfig>,
    decodes::<MachineConfig>,
    decodes::<MachineConfigPool>,
    decodes::<MachineOSBuild>,
    decodes::<MachineOSConfig>,
    decodes::<MachineOSNode>,
    decodes::<MachineOSPolicy>,
];

fn decodes<K: DeserializeOwned>(json: &str) -> bool {
    serde_json::from_str::<K>(json).is_ok()
}
