//! What this process has seen of the Lease, and when. No wall clock is read.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

#[derive(PartialEq)]
enum LeaseState {
    NeverSeen,
    Present {
        version: Option<String>,
        holder: String,
        duration: Duration,
    },
    /// The holder may have renewed the Lease just before its deletion, so it counts as held for one
    /// more duration.
    Vanished {
        duration: Duration,
    },
}

pub(super) struct ObservedLease {
    state: LeaseState,
    changed_at: Instant,
    own_duration: Duration,
}

impl ObservedLease {
    pub(super) fn new(own_duration: Duration) -> Self {
        Self { state: LeaseState::NeverSeen, changed_at: Instant::now(), own_duration }
    }

    pub(super) fn see(&mut self, lease: Option<&Lease>) {
        let state = match (lease, &self.state) {
            (Some(lease), _) => {
                let spec = lease.spec.clone().unwrap_or_default();
                let seconds =
                    spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
                LeaseState::Present {
                    version: lease.metadata.resource_version.clone(),
                    holder: spec.holder_identity.unwrap_or_default(),
                    duration: seconds.map_or(self.own_duration, Duration::from_secs),
                }
            }
            (None, LeaseState::Present { duration, .. }) => {
                LeaseState::Vanished { duration: self.own_duration.max(*duration) }
            }
            (None, _) => return,
        };
        if state != self.state {
            self.state = state;
            self.changed_at = Instant::now();
        }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.state == LeaseState::NeverSeen
    }

    pub(super) fn presume_deleted(&mut self) {
        if self.is_unknown() {
            self.state = LeaseState::Vanished { duration: self.own_duration };
            self.changed_at = Instant::now();
        }
    }

    /// From when a candidate may take the lease.
    pub(super) fn free_at(&self) -> Instant {
        match &self.state {
            LeaseState::NeverSeen => self.changed_at,
            LeaseState::Present { holder, .. } if holder.is_empty() => self.changed_at,
            LeaseState::Present { duration, .. } | LeaseState::Vanished { duration } => {
                self.changed_at + *duration
            }
        }
    }

    pub(super) fn is_free(&self) -> bool {
        self.free_at() <= Instant::now()
    }

    pub(super) fn holder(&self) -> Option<&str> {
        match &self.state {
            LeaseState::Present { holder, .. } => Some(holder),
            _ => None,
        }
    }
}
