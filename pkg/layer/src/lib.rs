//! The config layer: a rendered MachineConfig as one reproducible image layer.
//!
//! [`write()`] applies the config to a tree that lies over the indexed foundation, step by step, and
//! packs what changed. It does no I/O: bytes from elsewhere come through [`Supplied`].

#![warn(missing_docs)]

mod accounts;
mod archive;
mod check;
mod contents;
mod credentials;
mod delivery;
mod enablement;
mod fips;
pub mod index;
mod install;
mod job;
pub mod kargs;
pub mod live;
mod mounts;
mod rollback;
mod ssh;
mod storage;
mod stored;
mod subject;
mod sysusers;
#[cfg(test)]
mod tests;
mod tree;
mod trust;
mod units;
mod unsupported;

use std::collections::BTreeSet;
use std::fmt::Display;

use bytes::Bytes;
use machinist_ignition::{Config, Selection};

pub use check::{CheckOutcome, check};
pub use contents::{Supplied, remote_sources};
pub use subject::{Effect, Remark, Subject};
pub use trust::Trust;

use crate::index::{BaseFile, Filesystem};
use tree::{Changes, Tree};

/// The limit on a config layer's uncompressed size.
pub const MAX_CONTENT_BYTES: u64 = 256 << 20;

/// What goes into a config layer.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// The Ignition config, with `ignition.config.merge` and `replace` already resolved.
    pub config: &'a Config,
    /// The MachineConfig's `kernelArguments`. One item may hold several.
    pub kernel_arguments: &'a [String],
    /// The image's architecture, such as `amd64`. A provisional layer does not depend on it.
    pub architecture: &'a str,
    /// The rendered MachineConfig's name.
    pub name: &'a str,
    /// Its `spec`, which is stored in the layer without its credentials.
    pub spec: &'a serde_json::Value,
    /// Whether a build Job runs on this layer, ran before it, or is not involved.
    pub stage: Stage<'a>,
    /// The signatures that the host must require. A provisional layer leaves them out.
    pub trust: Option<&'a Trust>,
    /// The paths that may hold a private key or a login. Any other that does is refused.
    pub allowed_secrets: Option<&'a Selection>,
}

/// Where the layer stands in relation to a build Job.
#[derive(Clone, Copy, Debug)]
pub enum Stage<'a> {
    /// The layer on which a Job will run. It has only the config's files and units, and skips the
    /// owners and units that the base lacks.
    Provisional,
    /// The image's top layer, over a foundation that was not built on a provisional layer.
    Final,
    /// For [`check()`] only: the top layer over a foundation that is unknown, or that a Job has yet
    /// to add to. It skips whatever the rest of the foundation could make right.
    Incomplete,
    /// The image's top layer, over a base and the layers that a Job put on a provisional layer.
    AfterJob {
        /// How many of the filesystem's layers, from the top, are the Job's.
        job_layers: usize,
        /// The paths where the Job's version wins, from [`ConfigLayer::overridden_by`].
        overridden: &'a BTreeSet<String>,
    },
}

/// The result of [`write()`].
pub enum WriteOutcome {
    /// The layer is complete.
    Written(ConfigLayer),
    /// The contents of these files are needed. Add them to the [`Supplied`] and try again.
    Needs(Vec<BaseFile>),
}

/// A finished layer.
#[derive(Clone)]
pub struct ConfigLayer {
    /// A tar archive, compressed with gzip.
    pub blob: Bytes,
    /// `sha256:…` of the blob.
    pub digest: String,
    /// `sha256:…` of the archive.
    pub diff_id: String,
    /// The parts of the config that will not have the effect that their author may expect.
    pub warnings: Vec<String>,
    changes: Changes,
}

/// Why a config cannot be applied to a filesystem. Trying again does not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} {}: {cause}", without_controls(name))]
pub struct LayerError {
    kind: &'static str,
    name: String,
    cause: String,
}

impl LayerError {
    fn subject(&self) -> Subject {
        let name = self.name.clone();
        match self.kind {
            "unit" => Subject::Unit(name),
            "user" => Subject::user(&name, "name"),
            "group" => Subject::group(&name, "name"),
            "field" => Subject::Field(name),
            "config" => Subject::Field(format!("config.{name}")),
            _ => Subject::Path(name),
        }
    }
}

fn without_controls(name: &str) -> String {
    name.chars()
        .map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.into() })
        .collect()
}

/// The result of one step of writing a layer. The error is only the cause: [`about`] adds the part
/// of the config that failed.
type StepResult<T = ()> = Result<T, String>;

/// Turns a step's failure into an error about the `kind` of item called `name`.
fn about(kind: &'static str, name: impl Display) -> impl FnOnce(String) -> LayerError {
    move |cause| LayerError { kind, name: name.to_string(), cause }
}

/// Writes the layer that applies `inputs` to `filesystem`. Equal arguments give equal bytes.
pub fn write(
    filesystem: &Filesystem,
    inputs: &Inputs,
    supplied: &Supplied,
) -> Result<WriteOutcome, LayerError> {
    let mut tree = Tree::new(filesystem, inputs.stage, supplied);
    let applied = apply(&mut tree, inputs, supplied);
    // Missing files were read as empty, so an error counts only once all have been supplied.
    let needs = tree.take_needs();
    if !needs.is_empty() {
        return Ok(WriteOutcome::Needs(needs));
    }
    applied?;
    let mut warnings = Vec::from_iter(tree.take_remarks().into_iter().map(|it| it.message));
    warnings.dedup();
    let changes = tree.finish();
    let packed =
        archive::pack(&changes, filesystem).map_err(|e| about("config", "layer")(e.to_string()))?;
    let archive::Packed { blob, digest, diff_id } = packed;
    Ok(WriteOutcome::Written(ConfigLayer { blob, digest, diff_id, warnings, changes }))
}

fn apply(tree: &mut Tree, inputs: &Inputs, supplied: &Supplied) -> Result<(), LayerError> {
    let config = inputs.config;
    let mut accounts = accounts::Accounts::new(&config.passwd);
    let listed = storage::apply(tree, config, supplied, &mut accounts)?;
    units::apply(tree, &config.systemd.units)?;
    credentials::refuse(tree, inputs)?;
    mounts::make_optional(tree, &config.storage)?;
    let homes = sysusers::make_homes(tree, &mut accounts)?;
    unsupported::warn(tree, inputs);
    // The rest acts only on a booted host, and a Job must not come to depend on it.
    if tree.is_provisional() {
        return Ok(());
    }
    sysusers::write(tree, &mut accounts, &listed)?;
    let sshd_config = live::sshd_config(tree);
    ssh::write(tree, &mut accounts)?;
    trust::write(tree, inputs.trust)?;
    delivery::write(tree, &mut accounts, &listed, &homes)?;
    rollback::write(tree)?;
    fips::check(tree, inputs)?;
    kargs::write(tree, inputs)?;
    stored::write(tree, inputs.name, inputs.spec)?;
    live::write(tree, &listed, sshd_config)
}
