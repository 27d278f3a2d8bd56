//! The rules for a pool's OS configuration: which MachineConfigs it takes, how they merge, which
//! architecture it has, what its image's foundation is made from, and what its builds are called.
//!
//! All of these are pure functions, so a command with no cluster gets what a controller gets.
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
//! let rendered = machinist_osconfig::render(&pool, [&quiet], &Default::default())?;
//! assert_eq!(rendered.machine_config.spec.kernel_arguments, ["quiet"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod architecture;
pub mod build_names;
mod containerfile;
mod diagnostic;
mod doubtful_modes;
mod foundation;
mod input;
mod irreconcilable;
mod job_inputs;
mod provenance;
mod render;
pub mod schema;
mod select;
mod spec_hashes;
#[cfg(test)]
mod tests;
mod windows;

pub use architecture::{node_architecture, selected_architecture};
pub use containerfile::check_containerfile;
pub use diagnostic::{Diagnostic, RenderError, summary};
pub use foundation::{FoundationInputs, JobReason, ignored_containerfiles};
pub use input::validate;
pub use irreconcilable::refused_changes;
pub use job_inputs::JobFiles;
pub use machinist_ignition::{FieldPath, Segment};
pub use render::{Defaults, MAX_RENDERED_BYTES, Rendered, render};
pub use select::{is_render, parse_selector, rendered_for, select, selector, selects};
pub use spec_hashes::spec_hashes;
pub use windows::{Opening, Schedule};
