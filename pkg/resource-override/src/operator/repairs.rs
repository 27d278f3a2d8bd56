//! Slows the repair of an object that another controller keeps changing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::objects::FIELD_MANAGER;
use super::parts::{Part, REGISTRATION};

/// A person's edits, or a single run of a tool, stay below this and are undone at once.
const PROMPT_REPAIRS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// An object that needs no repair for this long starts afresh.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The operator's latest writes.
#[derive(Default)]
pub(super) struct Repairs(HashMap<Part, LastWrite>);

struct LastWrite {
    manifest: Value,
    at: Instant,
    /// How many repairs have followed each other closely.
    repairs: u32,
    /// The field manager whose edit was last undone.
    rival: Option<String>,
}

/// A write that the operator is about to make.
pub(super) struct PlannedWrite<'a> {
    pub(super) part: Part,
    pub(super) manifest: &'a Value,
    pub(super) stored: Option<&'a Value>,
    pub(super) now: Instant,
}

/// A repair that has to wait.
pub(super) struct Postponed {
    pub(super) until: Instant,
    pub(super) message: String,
}

impl Repairs {
    /// Holds back a repair that comes too soon. A change of the operator's own never waits.
    pub(super) fn postpone(&self, write: &PlannedWrite) -> Option<Postponed> {
        let last = self.repeated_by(write)?;
        let doublings = last.repairs.checked_sub(PROMPT_REPAIRS)?;
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings));
        let until = last.at + pause.min(LONGEST_PAUSE);
        let rival = last.rival.as_deref().unwrap_or("another client");
        let message = format!(
            "{rival} keeps changing {}, so it is repaired at pauses that grow to 5 minutes",
            write.part
        );
        (write.now < until).then_some(Postponed { until, message })
    }

    /// Whether `write` undoes someone else's change.
    pub(super) fn is_repair(&self, write: &PlannedWrite) -> bool {
        self.repeated_by(write).is_some()
    }

    pub(super) fn record(&mut self, write: &PlannedWrite) {
        let recent = self.0.get(&write.part).filter(|last| write.now - last.at < FORGET_AFTER);
        let (mut repairs, mut rival) =
            recent.map_or((0, None), |it| (it.repairs, it.rival.clone()));
        if self.is_repair(write) {
            (repairs, rival) = (repairs + 1, write.stored.and_then(latest_editor));
        }
        let last = LastWrite { manifest: write.manifest.clone(), at: write.now, repairs, rival };
        self.0.insert(write.part, last);
    }

    fn repeated_by(&self, write: &PlannedWrite) -> Option<&LastWrite> {
        let last = self.0.get(&write.part)?;
        // A deleted registration comes back on trial, so its manifest differs from the last.
        let is_deleted = write.part == REGISTRATION && write.stored.is_none();
        (last.manifest == *write.manifest || is_deleted).then_some(last)
    }
}

fn latest_editor(stored: &Value) -> Option<String> {
    let entries = stored["metadata"]["managedFields"].as_array()?.iter();
    let others = entries.filter(|it| it["manager"] != FIELD_MANAGER && it["subresource"].is_null());
    Some(others.max_by_key(|entry| entry["time"].as_str())?["manager"].as_str()?.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn repeated_repairs_wait_ever_longer_but_our_own_changes_do_not() {
        let (manifest, other) = (json!(1), json!(2));
        let stored = json!({"metadata": {"managedFields": [
            {"manager": "enforcer", "time": "2026-01-02T00:00:00Z"},
            {"manager": "kubectl", "time": "2026-01-01T00:00:00Z"},
            {"manager": FIELD_MANAGER, "time": "2026-01-03T00:00:00Z"},
        ]}});
        let write = |manifest, now| PlannedWrite {
            part: REGISTRATION,
            manifest,
            stored: Some(&stored),
            now,
        };
        let (mut repairs, mut now, mut pauses) = (Repairs::default(), Instant::now(), Vec::new());
        for _ in 0..18 {
            let until = repairs.postpone(&write(&manifest, now)).map_or(now, |it| it.until);
            pauses.push((until - now).as_millis());
            now = until;
            assert!(repairs.postpone(&write(&manifest, now)).is_none());
            repairs.record(&write(&manifest, now));
        }
        assert_eq!(pauses[..9], [0, 0, 0, 0, 0, 0, 500, 1000, 2000]);
        assert_eq!(pauses[15..], [256_000, 300_000, 300_000]);
        let postponed = repairs.postpone(&write(&manifest, now)).unwrap();
        assert!(postponed.message.starts_with("enforcer keeps changing MutatingWebhook"));

        assert!(repairs.postpone(&write(&other, now)).is_none());
        assert!(repairs.postpone(&PlannedWrite { stored: None, ..write(&other, now) }).is_some());

        now += FORGET_AFTER;
        repairs.record(&write(&manifest, now));
        assert!(repairs.postpone(&write(&manifest, now)).is_none());
    }
}
