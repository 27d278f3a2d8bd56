//! Which key runs next. Pure state: the caller supplies the time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use crate::Key;

/// While both edits and resyncs are queued, one resync runs after this many edits.
const EDITS_PER_RESYNC: u32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Resync,
    Edit,
}

/// A key can have a retry timer and a debounce timer at once, and neither changes the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum TimerKind {
    Delay,
    Quiet,
}

struct Timer {
    due: Instant,
    set_at: Instant,
    priority: Priority,
}

struct Waiting {
    priority: Priority,
    turn: u64,
    since: Instant,
}

pub(super) struct Started {
    pub(super) key: Key,
    pub(super) priority: Priority,
    pub(super) waited: Duration,
}

#[derive(Default)]
pub(super) struct Schedule {
    waiting: HashMap<Key, Waiting>,
    /// For each priority, the waiting keys that are not running, by turn.
    lines: [BTreeMap<u64, Key>; 2],
    pub(super) running: HashMap<Key, Instant>,
    timers: HashMap<(Key, TimerKind), Timer>,
    by_due: BTreeSet<(Instant, Key, TimerKind)>,
    edits_in_a_row: u32,
    turns: u64,
    pub(super) adds: u64,
}

impl Schedule {
    pub(super) fn add(&mut self, key: Key, priority: Priority, now: Instant) {
        let since = match self.waiting.get(&key) {
            Some(waiting) if waiting.priority >= priority => return,
            Some(waiting) => {
                self.lines[waiting.priority as usize].remove(&waiting.turn);
                waiting.since
            }
            None => {
                self.adds += 1;
                now
            }
        };
        self.turns += 1;
        if !self.running.contains_key(&key) {
            self.lines[priority as usize].insert(self.turns, key.clone());
        }
        self.waiting.insert(key, Waiting { priority, turn: self.turns, since });
    }

    /// Queues a key at `due`. If it already has a delay, the earlier time and higher priority win.
    pub(super) fn add_at(&mut self, key: Key, priority: Priority, due: Instant, now: Instant) {
        let timer = match self.take_timer(&key, TimerKind::Delay) {
            Some(old) => {
                Timer { due: old.due.min(due), priority: old.priority.max(priority), ..old }
            }
            None => Timer { due, set_at: now, priority },
        };
        self.set_timer(key, TimerKind::Delay, timer);
    }

    pub(super) fn add_when_quiet(
        &mut self,
        key: Key,
        quiet: Duration,
        longest: Duration,
        now: Instant,
    ) {
        let set_at = self.take_timer(&key, TimerKind::Quiet).map_or(now, |timer| timer.set_at);
        let due = (now + quiet).min(set_at + longest);
        self.set_timer(key, TimerKind::Quiet, Timer { due, set_at, priority: Priority::Edit });
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, ..)| *due)
    }

    pub(super) fn fire_timers(&mut self, now: Instant) {
        while let Some((due, key, kind)) =
            self.by_due.first().filter(|(due, ..)| *due <= now).cloned()
        {
            if let Some(timer) = self.take_timer(&key, kind) {
                self.add(key, timer.priority, due);
            }
        }
    }

    pub(super) fn start_next(&mut self, now: Instant) -> Option<Started> {
        self.fire_timers(now);
        let [resyncs, edits] = &mut self.lines;
        let resync_turn =
            edits.is_empty() || (!resyncs.is_empty() && self.edits_in_a_row >= EDITS_PER_RESYNC);
        self.edits_in_a_row =
            if resync_turn || resyncs.is_empty() { 0 } else { self.edits_in_a_row + 1 };
        let (_, key) = if resync_turn { resyncs.pop_first() } else { edits.pop_first() }?;
        let Waiting { priority, since, .. } = self.waiting.remove(&key)?;
        self.running.insert(key.clone(), now);
        Some(Started { key, priority, waited: now - since })
    }

    /// Marks a key as finished, and returns the time at which it started.
    pub(super) fn finish(&mut self, key: &Key) -> Option<Instant> {
        if let Some(waiting) = self.waiting.get(key) {
            self.lines[waiting.priority as usize].insert(waiting.turn, key.clone());
        }
        self.running.remove(key)
    }

    pub(super) fn depth(&self, priority: Priority) -> usize {
        self.lines[priority as usize].len()
    }

    fn take_timer(&mut self, key: &Key, kind: TimerKind) -> Option<Timer> {
        let timer = self.timers.remove(&(key.clone(), kind))?;
        self.by_due.remove(&(timer.due, key.clone(), kind));
        Some(timer)
    }

    fn set_timer(&mut self, key: Key, kind: TimerKind, timer: Timer) {
        self.by_due.insert((timer.due, key.clone(), kind));
        self.timers.insert((key, kind), timer);
    }
}
