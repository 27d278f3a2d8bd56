//! Only a leader writes, and only within its term.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Check;
use crate::proxy::{Call, Sender};

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(4);
pub(crate) const RENEW_DEADLINE: Duration = Duration::from_secs(3);
/// How long a write may take from its start to the proxy, on a machine that is not overloaded.
const TRANSIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Election {
    pub(crate) leader: Option<usize>,
    /// The managers that have read the Lease.
    pub(crate) candidates: HashSet<usize>,
    /// By manager: when it began a read of the Lease that no write has followed yet.
    read_at: HashMap<usize, Instant>,
    /// By manager: when its last successful renewal began.
    renewed_at: HashMap<usize, Instant>,
    /// The longest that this process has lately had to wait for a core.
    stall: Duration,
}

impl Election {
    pub(super) fn note_stall(&mut self, stall: Duration) {
        self.stall = self.stall.mul_f64(0.99).max(stall);
    }

    pub(super) fn check_term(&mut self, call: &Call) -> Check {
        let Call { sender: Sender::Manager(manager), label, arrived, .. } = call else {
            return Ok(());
        };
        if label == "get-leases" {
            self.candidates.insert(*manager);
            self.read_at.insert(*manager, *arrived);
        }
        if !call.is_write() || call.is_for_lease() {
            return Ok(());
        }
        match self.renewed_at.get(manager).map(|renewed| *arrived - *renewed) {
            Some(age) if age <= RENEW_DEADLINE + TRANSIT + self.stall * 3 => Ok(()),
            Some(age) => Err(format!(
                "manager {manager} started {label} {:?} after its renew deadline",
                age - RENEW_DEADLINE
            )),
            None => Err(format!("manager {manager} never led, and started {label}")),
        }
    }

    pub(super) fn check_claim(&mut self, claim: &Call) -> Check {
        let manager = claim.manager().expect("only managers write the Lease");
        // A renewal begins with a read, if it needs one.
        let read_at = self.read_at.remove(&manager).unwrap_or(claim.arrived);
        self.renewed_at.insert(manager, read_at.min(claim.arrived));

        let earlier = self.leader.replace(manager).filter(|old| *old != manager);
        match earlier.map(|earlier| (earlier, self.renewed_at[&earlier].elapsed())) {
            Some((earlier, age)) if age < LEASE_DURATION => Err(format!(
                "manager {manager} took the Lease {age:?} after manager {earlier} renewed it"
            )),
            _ => Ok(()),
        }
    }
}
