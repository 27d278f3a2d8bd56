//! The buildah Job that makes a foundation: its objects, and what its status means. All pure.

mod containerfile;
mod manifest;
pub(crate) mod progress;
mod storage;

pub(crate) use self::containerfile::Steps;
pub(crate) use self::manifest::{
    Blueprint, Confinement, Input, InputKind, extras, input_names, pull_settings,
};

/// How often a Job is tried, unless one of its steps fails.
pub(crate) const ATTEMPTS: u32 = 4;
/// What `build.sh` exits with when a step fails. Another attempt would fail in the same way.
const STEP_FAILED: i32 = 65;
/// The exit code when the pod's confinement stops buildah. The log's last line names the remedy.
const CONFINED: i32 = 66;
