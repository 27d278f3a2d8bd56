//! What keeps an observer from being ready, and the verdict that it gives.

use std::fmt::Display;

use machinist_api::conditions::{State, Verdict};
use machinist_runtime::ApiErrorExt;

const MOST_LINES: usize = 10;
const LONGEST_LINE: usize = 1024;

/// In the order in which they decide a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    ImpersonationForbidden,
    ServiceAccountNotFound,
    Forbidden,
    InvalidSource,
    InvalidPath,
    PathConflict,
    InvalidDocument,
    ValueTooLarge,
    RequestRefused,
    ChangingTooOften,
    KindNotServed,
    SourceNotFound,
    FieldNotFound,
    ConfigMapNotFound,
    WorkloadNotFound,
    RequestFailed,
}

impl Reason {
    fn name_and_state(self) -> (&'static str, State) {
        use State::{Reconciling, Stalled};
        match self {
            Self::ImpersonationForbidden => ("ImpersonationForbidden", Stalled),
            Self::ServiceAccountNotFound => ("ServiceAccountNotFound", Stalled),
            Self::Forbidden => ("Forbidden", Stalled),
            Self::InvalidSource => ("InvalidSource", Stalled),
            Self::InvalidPath => ("InvalidPath", Stalled),
            Self::PathConflict => ("PathConflict", Stalled),
            Self::InvalidDocument => ("InvalidDocument", Stalled),
            Self::ValueTooLarge => ("ValueTooLarge", Stalled),
            Self::RequestRefused => ("RequestRefused", Stalled),
            Self::ChangingTooOften => ("ChangingTooOften", Reconciling),
            Self::KindNotServed => ("KindNotServed", Reconciling),
            Self::SourceNotFound => ("SourceNotFound", Reconciling),
            Self::FieldNotFound => ("FieldNotFound", Reconciling),
            Self::ConfigMapNotFound => ("ConfigMapNotFound", Reconciling),
            Self::WorkloadNotFound => ("WorkloadNotFound", Reconciling),
            Self::RequestFailed => ("RequestFailed", Reconciling),
        }
    }

    /// Whether it can pass without an event on any watch.
    pub(super) fn needs_retry(self) -> bool {
        matches!(
            self,
            Self::ImpersonationForbidden
                | Self::ServiceAccountNotFound
                | Self::Forbidden
                | Self::RequestRefused
                | Self::KindNotServed
                | Self::RequestFailed
        )
    }
}

/// Its message goes into the status and an event. It may hold only what the spec says, and what
/// the server told the observer's ServiceAccount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Obstacle {
    pub(super) reason: Reason,
    pub(super) message: String,
}

impl Obstacle {
    pub(super) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// A request failed. `attempt` completes "cannot …".
    pub(super) fn of_request(attempt: impl Display, error: &kube::Error) -> Self {
        let cause = error.message();
        let reason = match error.code() {
            Some(403) if cause.contains("cannot impersonate") => {
                let message = format!("the namespace has not opted in with a RoleBinding: {cause}");
                return Self::new(Reason::ImpersonationForbidden, message);
            }
            Some(403) => Reason::Forbidden,
            // An aggregated API may have no watches.
            Some(405) => Reason::RequestRefused,
            _ if error.is_permanent() => Reason::RequestRefused,
            _ => Reason::RequestFailed,
        };
        Self::new(reason, format!("cannot {attempt}: {cause}"))
    }
}

/// The gravest obstacle gives the reason, and each gives a line of the message.
pub(super) fn verdict(mut obstacles: Vec<Obstacle>) -> Verdict {
    obstacles.sort();
    obstacles.dedup();
    let Some(gravest) = obstacles.first() else {
        return Verdict::ready("UpToDate", "the values and the checksums are up to date");
    };
    let (reason, state) = gravest.reason.name_and_state();
    let line = |Obstacle { message, .. }: &Obstacle| {
        message[..message.floor_char_boundary(LONGEST_LINE)].replace('\n', " ")
    };
    let mut lines: Vec<_> = obstacles.iter().take(MOST_LINES).map(line).collect();
    if obstacles.len() > MOST_LINES {
        lines.push(format!("and {} more", obstacles.len() - MOST_LINES));
    }
    Verdict { state, reason, message: lines.join("\n") }
}
