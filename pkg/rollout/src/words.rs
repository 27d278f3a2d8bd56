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
const LONGEST_REASON: usize = 64;

pub(crate) fn cause(reason: &str, message: impl AsRef<str>) -> Cause {
    let reason = reason[..reason.floor_char_boundary(LONGEST_REASON)].to_owned();
    Cause { reason, message: clipped(message.as_ref()).to_owned() }
}

pub(crate) fn clipped(message: &str) -> &str {
    &message[..message.floor_char_boundary(LONGEST_MESSAGE)]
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
