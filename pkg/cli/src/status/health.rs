//! How a pool or a component stands, and why.

use machinist_api::machineconfiguration::Condition;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) enum State {
    Ready,
    Progressing,
    Degraded,
    /// The objects that would give it work do not exist.
    Idle,
    /// Its objects could not be read.
    Unknown,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Health {
    pub(super) state: State,
    pub(super) causes: Vec<String>,
}

pub(super) fn cause(condition: &Condition) -> String {
    let parts = [&condition.message, &condition.reason];
    parts.into_iter().find(|part| !part.is_empty()).unwrap_or(&condition.type_).clone()
}
