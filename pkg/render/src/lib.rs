//! Merges a pool's MachineConfigs into one.
//!
//! [`render`] is a pure function, so a command with no cluster gets what the controller gets.
//!
//! ```
//! use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
//! use serde_json::{from_value, json};
//!
//! let pool: MachineConfigPool = from_value(json!({
//!     "metadata": {"name": "edge"},
//!     "spec": {"machineConfigSelector": {"matchLabels": {"site": "edge"}}},
//! }))?;
//! let quiet: MachineConfig = from_value(json!({
//!     "metadata": {"name": "50-quiet", "labels": {"site": "edge"}},
//!     "spec": {"kernelArguments": ["quiet"]},
//! }))?;
//! let rendered = machinist_render::render(&pool, [&quiet], &Default::default())?;
//! assert_eq!(rendered.machine_config.spec.kernel_arguments, ["quiet"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod controller;
mod input;
mod irreconcilable;
mod problem;
mod provenance;
mod render;
mod select;
#[cfg(test)]
mod tests;

pub use controller::{Options, register};
pub use input::validate;
pub use machinist_ignition::{FieldPath, Segment};
pub use problem::{Failure, Problem};
pub use render::{Defaults, MAX_RENDERED_BYTES, Rendered, render};
pub use select::{is_render, select};
