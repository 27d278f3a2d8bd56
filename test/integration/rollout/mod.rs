//! The rollout controller, through the real binary and API server, with simulated agents.

mod cleanup;
mod drains;
mod failures;
mod leaving;
mod secrets;
pub(crate) mod site;
mod updates;
