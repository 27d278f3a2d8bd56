//! What has passed through the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Call;

pub(crate) struct Ledger {
    began: Instant,
    pub(crate) counts: Counts,
    /// The managers' watches, by resource.
    pub(crate) watched: BTreeMap<String, Watched>,
    pub(crate) created: Vec<Created>,
    /// The time of the last request or event, except for the Lease. A delayed event counts when it
    /// is due.
    pub(crate) last_activity: Instant,
    /// What that was, for the report of a failure.
    last_label: String,
    /// By resource: the time of the last write.
    last_writes: BTreeMap<String, Instant>,
    /// Requests that a server has yet to answer.
    pub(crate) unanswered: usize,
    /// By label: the calls that faults aim at, and that have not ended.
    under_way: BTreeMap<String, usize>,
    history: Vec<String>,
}

/// What has happened since the faults of a run began.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    /// By label: the writes that succeeded.
    pub(crate) writes: BTreeMap<String, usize>,
    /// The same for reads from the registry.
    pub(crate) downloads: BTreeMap<String, usize>,
    /// The resources whose watches had events.
    pub(crate) eventful: BTreeSet<String>,
}

/// An object that a manager has created.
#[derive(Clone)]
pub(crate) struct Created {
    pub(crate) resource: String,
    pub(crate) path: String,
    pub(crate) uid: String,
}

/// What a watch selects.
#[derive(Clone)]
pub(crate) struct Watched {
    pub(crate) path: String,
    pub(crate) name: Option<String>,
    pub(crate) labels: String,
}

impl Ledger {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            began: now,
            counts: Counts::default(),
            watched: BTreeMap::new(),
            created: Vec::new(),
            last_activity: now,
            last_label: String::new(),
            last_writes: BTreeMap::new(),
            unanswered: 0,
            under_way: BTreeMap::new(),
            history: Vec::new(),
        }
    }

    /// Notes the start of a call that faults can target. Returns its position among the calls with
    /// its label, assuming that all calls under way succeed.
    pub(super) fn note_start(&mut self, call: &Call) -> Option<usize> {
        let succeeded = *self.count_of(call)?;
        let under_way = self.under_way.entry(call.label.clone()).or_default();
        *under_way += 1;
        Some(succeeded + *under_way)
    }

    /// Notes the end of a call that faults can target. If it succeeded, returns its position among
    /// the successful calls with its label.
    pub(super) fn note_end(&mut self, call: &Call, has_succeeded: bool) -> Option<usize> {
        let count = self.count_of(call)?;
        *count += usize::from(has_succeeded);
        let position = has_succeeded.then_some(*count);
        *self.under_way.get_mut(&call.label).unwrap() -= 1;
        position
    }

    fn count_of(&mut self, call: &Call) -> Option<&mut usize> {
        let counts = match call.is_write() {
            true if !call.is_for_lease() => &mut self.counts.writes,
            false if call.is_for_registry() && call.head.method == "GET" => {
                &mut self.counts.downloads
            }
            _ => return None,
        };
        Some(counts.entry(call.label.clone()).or_default())
    }

    pub(super) fn note_activity(&mut self, call: &Call, delay: Duration) {
        if !call.is_for_lease() {
            self.last_activity = self.last_activity.max(Instant::now() + delay);
            self.last_label = format!("{} {}", call.label, call.head.uri);
            if call.is_write() {
                self.last_writes.insert(call.resource.clone(), Instant::now());
            }
        }
    }

    pub(super) fn note_creation(&mut self, call: &Call, metadata: &Value) {
        let (Some(name), Some(uid)) = (metadata["name"].as_str(), metadata["uid"].as_str()) else {
            return;
        };
        // An apply names the object, and a POST only the collection.
        let collection = call.head.uri.path().trim_end_matches(&format!("/{name}"));
        let path = format!("{collection}/{name}");
        self.created.push(Created { resource: call.resource.clone(), path, uid: uid.into() });
    }

    pub(super) fn note_watch(&mut self, call: &Call) {
        if call.manager().is_none() {
            return;
        }
        let name = call.parameter("fieldSelector");
        self.watched.entry(call.resource.clone()).or_insert(Watched {
            path: call.head.uri.path().into(),
            name: name.and_then(|field| Some(field.strip_prefix("metadata.name=")?.into())),
            labels: call.parameter("labelSelector").unwrap_or_default(),
        });
    }

    pub(crate) fn note(&mut self, line: &str) {
        self.history.push(format!("{:8.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    /// The latest writes and faults, for the report of a failure.
    pub(crate) fn history(&self) -> String {
        let lines = self.history[self.history.len().saturating_sub(70)..].join("\n");
        let Self { last_label, unanswered, .. } = self;
        let time = (self.last_activity - self.began).as_secs_f64();
        format!("{lines}\n{time:8.3} the last activity: {last_label}; {unanswered} unanswered")
    }

    /// The time of the last write to a resource that `counts`.
    pub(crate) fn last_write(&self, counts: impl Fn(&str) -> bool) -> Option<Instant> {
        self.last_writes.iter().filter(|(resource, _)| counts(resource)).map(|(_, at)| *at).max()
    }

    /// For how long nothing has happened.
    pub(crate) fn idle_for(&self) -> Duration {
        if self.unanswered > 0 { Duration::ZERO } else { self.last_activity.elapsed() }
    }
}
