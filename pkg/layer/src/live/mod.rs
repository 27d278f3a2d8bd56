//! Live changes: how a running host can follow another image of the same foundation.
//!
//! Each config layer carries an [`Inventory`] of itself. From two of them and the pool's rules,
//! [`plan`] says which units must restart, or why a reboot is needed. [`Steps`] are what the script
//! `host/live` then does to the files.

mod estimate;
mod inventory;
mod plan;
mod read;
mod steps;
mod units;
mod write;

pub use estimate::estimate;
pub use inventory::{Delivered, Entry, Inventory, Kind};
pub use plan::{Plan, Reboot, Rule, names, plan};
pub use read::read_layer;
pub use steps::{Source, Steps};
pub use units::{UnitAction, is_disruptive};
pub(crate) use write::{sshd_config, write};

/// The limit on the contents that differ from the booted image's. A host keeps them in memory.
pub const MAX_BYTES: u64 = 16 << 20;
/// The limit on the paths of one change. A host takes a few processes and two syncs for each.
pub const MAX_PATHS: usize = 1000;
