//! Translates Butane's `openshift` variant into a MachineConfig.
//!
//! This crate expands what Butane adds to Ignition, and renames the keys. It reports only what it
//! cannot expand. The rest is checked as any MachineConfig is, and [`Translation::line_of`] leads
//! from those errors back to the Butane file. Files are read through [`LocalFiles`].

#![warn(missing_docs)]

mod config;
mod contents;
mod local;
mod mounts;
mod sections;
#[cfg(test)]
mod tests;
mod translator;
mod trees;

pub use config::{is_butane, is_openshift, translate};
pub use local::{LocalFiles, TreeEntry, TreeEntryKind};
pub use translator::{SourceError, Translation};
