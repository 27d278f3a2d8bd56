//! The commands with which administrators preview, explain and ship a change.
//!
//! Each command is a struct of its options with a `run` method, which prints the result. They render
//! and build through the controllers' own code, and none writes to a cluster.

mod blame;
mod build;
mod cluster;
mod diff;
mod entries;
mod input;
mod problem;
mod progress;
mod render;
mod secrets;
mod status;
mod target;
mod terminal;

pub use blame::Blame;
pub use build::{Build, Output};
pub use cluster::Connection;
pub use diff::{Comparison, Diff};
pub use input::Files;
pub use render::Render;
pub use status::{Controller, Status};
pub use terminal::{Format, print_error};
