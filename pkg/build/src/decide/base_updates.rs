//! Reports a newer digest of the base's tag and, if the policy says so, adopts it.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_api::conditions::{self, State, Verdict};
use machinist_api::os_build::BASE_UPDATE_AVAILABLE;
use machinist_api::policy::FollowPolicy;
use machinist_image::{Digest, ErrorKind, Reference};
use machinist_runtime::TaskStatus;

use super::{Action, View, wanted};
use crate::base_polls::{PollAnswer, PollRequest, PollTarget};
use crate::registry::{Task, TaskResult, Work};
use crate::snapshot::Snapshot;
use crate::state::{BaseRecord, BuildRecord, NewerBase, NewerBases};
use crate::status::{BUILDING, ConditionValue, REGISTRY_UNAVAILABLE, WAITING_FOR_MINIMUM_AGE};

const DEFAULT_FOLLOW_INTERVAL: Duration = Duration::from_secs(3600);
/// For a tag that moves many times within the minimum age.
const MAX_NEWER_BASES: usize = 32;
const CHECK_FAILED: &str = "BaseCheckFailed";

/// The config's condition `BaseUpdateAvailable`, and what to do once that is written.
#[derive(Default)]
pub(crate) struct BaseUpdate {
    pub(crate) condition: Option<ConditionValue>,
    pub(crate) actions: Vec<Action>,
}

/// A config whose base is given by tag, and whose tag is polled.
struct Tracked<'a> {
    view: &'a View<'a>,
    tag: Reference,
    interval: Duration,
    follow: Option<&'a FollowPolicy>,
}

fn follow_policy(snapshot: &Snapshot) -> Option<&FollowPolicy> {
    snapshot.policy.as_ref()?.spec.follow()
}

impl<'a> Tracked<'a> {
    fn new(view: &'a View<'a>) -> Option<Self> {
        let tag = view.base.image.parse::<Reference>().ok().filter(|it| it.digest().is_none())?;
        let follow = follow_policy(view.snapshot);
        let interval = match follow {
            Some(follow) => follow.interval.map_or(DEFAULT_FOLLOW_INTERVAL, |period| period.0),
            None => view.snapshot.options.base_poll_interval,
        };
        (follow.is_some() || !interval.is_zero()).then_some(Self { view, tag, interval, follow })
    }

    /// When a digest may be adopted. `None` if the pool does not follow.
    fn adoption_time(&self, base: &NewerBase) -> Option<Timestamp> {
        let age = self.follow?.minimum_age.unwrap_or_default().0;
        Some(base.first_seen.checked_add(age).unwrap_or(Timestamp::MAX))
    }

    /// Age counts up to a poll's answer, so the tag is asked for once more before an adoption.
    fn is_old_enough(&self, base: &NewerBase, answer: &PollAnswer) -> bool {
        self.adoption_time(base).is_some_and(|time| time <= answer.answered)
    }

    /// Notes that the tag names `digest`.
    fn note(&self, newer: &mut Vec<NewerBase>, digest: &Digest, answer: &PollAnswer) {
        // A tag that goes back withdraws the digests that it named in between.
        if digest.as_str() == self.view.base.digest {
            return newer.clear();
        }
        match newer.iter().position(|base| base.digest == *digest) {
            Some(position) => newer.truncate(position + 1),
            None => newer.push(NewerBase { digest: digest.clone(), first_seen: answer.answered }),
        }
        if self.follow.is_none() {
            newer.drain(..newer.len() - 1);
        } else if newer.len() > MAX_NEWER_BASES {
            // Some digest must stay long enough to reach its age, however fast the tag moves.
            let needless = if self.is_old_enough(&newer[1], answer) { 0 } else { newer.len() - 2 };
            newer.remove(needless);
        }
    }

    fn check(&self, digest: &Digest) -> Option<Task> {
        let desired = self.view.desired;
        let architectures = match desired.foundation.needs_job() {
            true => BTreeSet::from([desired.foundation.architecture.clone()]),
            false => desired.architectures.clone(),
        };
        let (base, render) = (self.tag.with_digest(digest.clone()), desired.render.clone());
        let access = self.view.snapshot.access.clone().ok()?;
        Some(Task { work: Work::CheckBase { base, render, architectures }, access })
    }

    /// Finds the newest digest that is old enough and that the pool can build on. Takes those that
    /// the registry has dropped out of `newer`.
    fn choose(
        &self,
        newer: &mut Vec<NewerBase>,
        answer: &PollAnswer,
        actions: &mut Vec<Action>,
    ) -> Choice {
        let mut refusal = None;
        for position in (0..newer.len()).rev() {
            let digest = newer[position].digest.clone();
            if !self.is_old_enough(&newer[position], answer) {
                continue;
            }
            let Some(task) = self.check(&digest) else { return Choice::Undecided };
            let status = self.view.snapshot.tasks.get(&task.key());
            actions.push(Action::RunTask(Box::new(task)));
            let (reason, cause) = match status {
                Some(TaskStatus::Done(TaskResult::Described { .. })) => {
                    return Choice::Adopt(digest);
                }
                Some(TaskStatus::Done(failure)) => ("BaseUnusable", failure.clone().cause()),
                Some(TaskStatus::Retrying(error)) => match error.reason {
                    REGISTRY_UNAVAILABLE => return Choice::Undecided,
                    "ImageNotFound" if position + 1 < newer.len() => {
                        newer.remove(position);
                        continue;
                    }
                    reason => (reason, error.message.clone()),
                },
                Some(TaskStatus::Running) | None => return Choice::Undecided,
            };
            let message = format!("{digest} of {} is not adopted: {cause}", self.tag);
            refusal = refusal.or(Some(ConditionValue::holds(reason, message)));
        }
        refusal.map_or(Choice::Wait, Choice::Refuse)
    }

    /// The condition while the tag names `newest`, and `next` is the oldest digest that waits.
    fn available(&self, newest: &NewerBase, next: &NewerBase) -> ConditionValue {
        let answer = self.view.snapshot.base_answer.as_ref();
        let fact = format!("{} now names {}", self.tag, newest.digest);
        match self.adoption_time(next) {
            None => {
                ConditionValue::holds("NewerBase", format!("{fact}. To take it, ask for a rebuild"))
            }
            Some(_) if answer.is_some_and(|answer| self.is_old_enough(next, answer)) => {
                ConditionValue::holds(
                    "Adopting",
                    format!("{fact}. The pool's next build is on a newer base"),
                )
            }
            Some(time) => ConditionValue::holds(
                WAITING_FOR_MINIMUM_AGE,
                format!("{fact}. The next update is due at {time:.0}"),
            ),
        }
    }
}

enum Choice {
    Adopt(Digest),
    /// No digest is old enough.
    Wait,
    /// No digest that is old enough can be used. The condition says why, for the newest.
    Refuse(ConditionValue),
    /// The registry has not answered yet.
    Undecided,
}

/// The poll that the config needs, if it needs one.
pub(crate) fn wanted_poll(snapshot: &Snapshot) -> Option<(PollTarget, PollRequest)> {
    let view = View::new(snapshot, snapshot.live_config()?).ok()?;
    let tracked = Tracked::new(&view)?;
    if view.base.digest.is_empty() {
        return None;
    }
    let access = snapshot.access.as_ref().ok()?;
    let base = access.base(tracked.tag.clone(), &view.desired.render.spec).ok()?;
    let newer = NewerBases::of(view.config, &view.base);
    let request = PollRequest {
        interval: tracked.interval,
        recorded: view.base.digest.clone(),
        adoption_times: newer.iter().filter_map(|base| tracked.adoption_time(base)).collect(),
    };
    Some((PollTarget { base, settings: access.settings.clone() }, request))
}

/// What the poll's latest answer means for a config that has this verdict.
pub(crate) fn base_update(snapshot: &Snapshot, verdict: &Verdict) -> BaseUpdate {
    let Some(config) = snapshot.live_config() else { return BaseUpdate::default() };
    let stored = config.status.as_ref().and_then(|status| {
        conditions::find(&status.conditions, BASE_UPDATE_AVAILABLE).map(ConditionValue::of)
    });
    let Ok(view) = View::new(snapshot, config) else {
        return BaseUpdate { condition: stored, actions: Vec::new() };
    };
    let mut update = BaseUpdate::default();
    let mut newer = Vec::new();
    if let Some(tracked) = Tracked::new(&view) {
        newer = NewerBases::of(config, &view.base);
        update.condition = track(&tracked, verdict, stored, &mut newer, &mut update.actions);
    } else if follow_policy(snapshot).is_some() {
        let message = "There is nothing to follow, since osImageURL does not give the base by tag";
        update.condition = Some(ConditionValue::denies("BaseHasNoTag", message));
    }
    if let Some(annotations) = NewerBases::change(config, &view.base, newer) {
        update.actions.insert(0, Action::AnnotateConfig(annotations));
    }
    update
}

/// Brings `newer` up to date, adds the actions that adopt a digest, and gives the condition.
fn track(
    tracked: &Tracked,
    verdict: &Verdict,
    stored: Option<ConditionValue>,
    newer: &mut Vec<NewerBase>,
    actions: &mut Vec<Action>,
) -> Option<ConditionValue> {
    let (view, tag) = (tracked.view, &tracked.tag);
    // The status takes the wanted build's image in the same write as this condition.
    let current = match verdict.state {
        State::Ready => wanted::find(view),
        _ => view.snapshot.current(),
    };
    let record = current.and_then(|build| BuildRecord::of(build));
    if current.is_some() && record.is_none() {
        let message = format!(
            "machinist did not build the current image, and cannot compare its base with {tag}. \
             To change that, ask for a rebuild"
        );
        return Some(ConditionValue::doubts("BaseUnknown", message));
    }
    if view.base.digest.is_empty() {
        return stored;
    }

    let (mut choice, mut failure) = (Choice::Undecided, None);
    let answer = view.snapshot.base_answer.as_ref();
    match answer.map(|answer| (answer, &answer.digest)) {
        Some((answer, Ok(digest))) => {
            tracked.note(newer, digest, answer);
            choice = tracked.choose(newer, answer, actions);
        }
        Some((_, Err(error))) if error.kind() != ErrorKind::Unavailable => {
            failure = Some(ConditionValue::doubts(CHECK_FAILED, error.to_string()));
        }
        // Neither an outage nor a restart changes what is known.
        _ => failure = stored.clone().filter(|stored| stored.reason == CHECK_FAILED),
    }
    // A running build finishes first. Otherwise a busy tag would never let a Job end.
    if let Choice::Adopt(digest) = &choice
        && verdict.reason != BUILDING
    {
        let record = BaseRecord { digest: digest.to_string(), ..view.base.clone() };
        actions.push(Action::RecordBase(record));
    }

    let digest = &view.base.digest;
    let Some((next, newest)) = newer.first().zip(newer.last()) else {
        let is_behind =
            record.is_some_and(|it| it.base == view.base.image && it.base_digest != *digest);
        return Some(if is_behind {
            let message = format!("{tag} now names {digest}. The image on it is not current yet");
            ConditionValue::holds("Adopting", message)
        } else {
            let message = format!("{tag} named {digest} when it was last looked up");
            failure.unwrap_or_else(|| ConditionValue::denies("UpToDate", message))
        });
    };
    Some(match choice {
        Choice::Refuse(refusal) => refusal,
        Choice::Wait | Choice::Adopt(_) => tracked.available(newest, next),
        Choice::Undecided => stored
            .filter(ConditionValue::is_true)
            .unwrap_or_else(|| tracked.available(newest, next)),
    })
}
