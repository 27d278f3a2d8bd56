//! Builds an OS image from a pool's rendered MachineConfig.
//!
//! An image is a foundation with one config layer on top. The controller writes that layer itself,
//! and runs a buildah Job only for a foundation that needs programs to run and that no earlier
//! image has. [`FoundationInputs`](machinist_osconfig::FoundationInputs) says when that is.

mod access;
mod assemble;
mod controller;
#[cfg(test)]
mod fixtures;
mod foundation;
mod job;
mod metrics;
mod names;
mod objects;
mod options;
mod plan;
mod report;
mod retention;
mod state;
mod suspects;

pub use controller::register;
pub use options::{JobOptions, Options};
