//! The custom resources, from which the CRDs are generated, and the rules for reading and writing
//! them that several crates share.

#![warn(missing_docs)]

pub mod autoscaling;
pub mod bootc;
pub mod conditions;
pub mod config;
mod crds;
mod decoders;
pub mod keys;
pub mod machineconfiguration;
pub mod meta;
pub mod node;
pub mod observer;
pub mod originals;
pub mod os_build;
pub mod period;
pub mod policy;
pub mod rollout;
mod schema;

pub use self::crds::{crds, derive_crds};
pub use self::decoders::DECODERS;
