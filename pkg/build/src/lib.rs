//! Builds an OS image from a pool's rendered MachineConfig.
//!
//! An image is a foundation with one config layer on top. The controller writes that layer itself,
//! and runs a buildah Job only for a foundation that needs programs to run and that no earlier
//! image has. It never deletes a finished image, and never moves its tag.
//!
//! Start reading at `controller.rs`: each sync takes a snapshot, asks the pure functions of
//! `decide` what to do, executes that, and writes the status.

#![warn(missing_docs)]

mod base_polls;
mod controller;
mod decide;
mod desired;
mod execute;
#[cfg(test)]
mod fixtures;
mod image_check;
mod job;
mod metrics;
mod objects;
mod observe;
mod options;
mod registry;
mod signing;
mod snapshot;
mod state;
mod status;
mod transition;
mod watches;

pub use controller::register;
pub use image_check::ImageCheck;
pub use options::{JobOptions, Options};
