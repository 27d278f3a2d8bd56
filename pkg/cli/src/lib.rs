//! The commands with which administrators preview, explain and ship a change.
//!
//! Each command is a struct of its options with a `run` method, which prints the result. They render
//! and build through the controllers' own code. None writes to a cluster, except that `prune`
//! deletes the images of OpenShift's internal registry through their ImageStreamTags.

#![warn(missing_docs)]

mod bases;
mod blame;
mod build;
mod check;
mod cluster;
mod convert;
mod diff;
mod entries;
mod finding;
mod history;
mod input;
mod pin;
mod pool_images;
mod pool_registry;
mod pools;
mod preview;
mod progress;
mod prune;
mod registry;
mod render;
mod secrets;
mod signing;
mod status;
mod target;
mod terminal;

pub use blame::Blame;
pub use build::{Build, Output};
pub use check::{Check, CheckFormat};
pub use cluster::Connection;
pub use convert::Convert;
pub use diff::{Comparison, Diff, DiffFormat};
pub use finding::print_error;
pub use history::History;
pub use input::Files;
pub use pin::{Pin, PinChoice};
pub use preview::Preview;
pub use prune::Prune;
pub use registry::RegistryOptions;
pub use render::Render;
pub use secrets::Secrets;
pub use status::{Controller, Status};
pub use terminal::Format;
