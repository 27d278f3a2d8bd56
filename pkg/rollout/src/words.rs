//! The reasons that one part of the controller stores and another reads, and how times and images
//! are written.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use machinist_api::node::{Cause, Target};

pub(crate) const WAITING_FOR_AGENT: &str = "WaitingForAgent";
pub(crate) const AGENT_MISSING: &str = "AgentMissing";
pub(crate) const STAGING_TURN: &str = "StagingTurn";
/// The agent's reason for a failed pull.
pub(crate) const STAGING_FAILED: &str = "StagingFailed";
pub(crate) const SLOT: &str = "Slot";
pub(crate) const EVICTING: &str = "Evicting";
pub(crate) const DRAIN_BLOCKED: &str = "DrainBlocked";
pub(crate) const PAUSED: &str = "Paused";
pub(crate) const OUTSIDE_WINDOW: &str = "OutsideWindow";

/// Messages quote agents and servers, and thousands of objects may hold one.
const LONGEST_MESSAGE: usize = 1000;

pub(crate) fn cause(reason: &str, message: impl Into<String>) -> Cause {
    let mut message = message.into();
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    Cause { reason: reason.to_owned(), message }
}

/// The first digits of an image's digest.
pub(crate) fn short(image: &Target) -> &str {
    let digits = image.digest().rsplit(':').next().unwrap_or_default();
    digits.get(..12).unwrap_or(digits)
}

pub(crate) fn later(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Objects hold whole seconds. Rounding up never cuts a soak or a timeout short.
pub(crate) fn stored(time: Timestamp) -> Time {
    let second = time.as_second() + i64::from(time.subsec_nanosecond() > 0);
    Time(Timestamp::from_second(second).unwrap_or(time))
}

pub(crate) fn until(time: Timestamp, now: Timestamp) -> Duration {
    time.duration_since(now).try_into().unwrap_or_default()
}
