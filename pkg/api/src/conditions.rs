//! Sets conditions, so that an unchanged state gives an unchanged status.
//!
//! ```
//! use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
//! use k8s_openapi::jiff::Timestamp;
//! use machinist_api::conditions::{self, STALLED, Verdict};
//!
//! let mut list: Vec<Condition> = Vec::new();
//! let verdict = Verdict::stalled("BuildFailed", "step 2 failed");
//! assert!(conditions::set_verdict(&mut list, &verdict, Some(1), Timestamp::now()));
//! assert!(conditions::is_true(&list, STALLED));
//! assert!(!conditions::set_verdict(&mut list, &verdict, Some(1), Timestamp::now()));
//! ```

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::autoscaling::OverrideCondition;
use crate::config::OperatorCondition;
use crate::machineconfiguration;

/// True when the object's spec is in effect.
pub const READY: &str = "Ready";
/// True while the controller works towards the spec, or waits for something that needs no user.
pub const RECONCILING: &str = "Reconciling";
/// True when the controller cannot go on until somebody changes something.
pub const STALLED: &str = "Stalled";

/// What a condition should say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Update<'a> {
    /// The condition's type.
    pub type_: &'a str,
    /// Whether its status is `True`, or else `False`.
    pub is_true: bool,
    /// The cause, for programs.
    pub reason: &'a str,
    /// The cause, for people.
    pub message: &'a str,
    /// The generation that the condition describes, for the kinds whose conditions record it.
    pub observed_generation: Option<i64>,
}

impl Update<'_> {
    fn status(&self) -> &'static str {
        if self.is_true { "True" } else { "False" }
    }

    /// Whether `condition` already has this status, reason and message.
    pub fn repeats(&self, condition: &impl AnyCondition) -> bool {
        condition.status() == self.status() && condition.cause() == (self.reason, self.message)
    }
}

/// A condition of any of our kinds. The kinds use several slightly different structs.
pub trait AnyCondition: PartialEq + Sized {
    /// Whether `lastTransitionTime` also moves when only the reason or the message changes.
    const TIME_FOLLOWS_CAUSE: bool = false;

    /// Builds the condition that `update` describes. Its transition time is that of `unchanged`, or
    /// else `now`.
    fn new(update: &Update, unchanged: Option<&Self>, now: Timestamp) -> Self;
    /// Its type.
    fn type_(&self) -> &str;
    /// `True`, `False` or `Unknown`.
    fn status(&self) -> &str;
    /// Its reason and message.
    fn cause(&self) -> (&str, &str);
}

/// The condition of this type.
pub fn find<'a, C: AnyCondition>(conditions: &'a [C], type_: &str) -> Option<&'a C> {
    conditions.iter().find(|condition| condition.type_() == type_)
}

/// Whether the condition of this type is there and `True`.
pub fn is_true(conditions: &[impl AnyCondition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(|condition| condition.status() == "True")
}

/// Sets a condition, and says whether that changed the list.
pub fn set<C: AnyCondition>(conditions: &mut Vec<C>, update: Update, now: Timestamp) -> bool {
    let Some(old) = conditions.iter_mut().find(|old| old.type_() == update.type_) else {
        conditions.push(C::new(&update, None, now));
        return true;
    };
    let keeps_time =
        if C::TIME_FOLLOWS_CAUSE { update.repeats(old) } else { old.status() == update.status() };
    let new = C::new(&update, keeps_time.then_some(old), now);
    std::mem::replace(old, new) != *old
}

/// Removes a condition, and says whether it was there.
pub fn remove(conditions: &mut Vec<impl AnyCondition>, type_: &str) -> bool {
    let count = conditions.len();
    conditions.retain(|condition| condition.type_() != type_);
    conditions.len() < count
}

/// Which of the three conditions that kstatus reads is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// See [`READY`].
    Ready,
    /// See [`RECONCILING`].
    Reconciling,
    /// See [`STALLED`].
    Stalled,
}

/// The state of an object, as Helm, Flux and other users of kstatus should see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Which condition is true.
    pub state: State,
    /// The cause, in one CamelCase word.
    pub reason: &'static str,
    /// The cause, for people.
    pub message: String,
}

impl Verdict {
    /// The spec is in effect.
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        Self { state: State::Ready, reason, message: message.into() }
    }

    /// The spec will take effect without anybody's help.
    pub fn reconciling(reason: &'static str, message: impl Into<String>) -> Self {
        Self { state: State::Reconciling, reason, message: message.into() }
    }

    /// The spec cannot take effect until somebody changes something.
    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self { state: State::Stalled, reason, message: message.into() }
    }
}

/// Sets `Ready`, `Reconciling` and `Stalled`, of which exactly one is true, and says whether that
/// changed the list. All three get the reason. `Ready` and the true one get the message.
///
/// The caller sets `status.observedGeneration` in the same write.
pub fn set_verdict(
    conditions: &mut Vec<impl AnyCondition>,
    verdict: &Verdict,
    observed_generation: Option<i64>,
    now: Timestamp,
) -> bool {
    let mut changed = false;
    for (type_, state) in
        [(READY, State::Ready), (RECONCILING, State::Reconciling), (STALLED, State::Stalled)]
    {
        let is_true = state == verdict.state;
        let message = if is_true || type_ == READY { &verdict.message } else { "" };
        let update =
            Update { type_, is_true, reason: verdict.reason, message, observed_generation };
        changed |= set(conditions, update, now);
    }
    changed
}

impl AnyCondition for Condition {
    fn new(update: &Update, unchanged: Option<&Self>, now: Timestamp) -> Self {
        Self {
            type_: update.type_.into(),
            status: update.status().into(),
            reason: update.reason.into(),
            message: update.message.into(),
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
            observed_generation: update.observed_generation,
        }
    }

    fn type_(&self) -> &str {
        &self.type_
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn cause(&self) -> (&str, &str) {
        (&self.reason, &self.message)
    }
}

impl AnyCondition for machineconfiguration::Condition {
    fn new(update: &Update, unchanged: Option<&Self>, now: Timestamp) -> Self {
        Self {
            type_: update.type_.into(),
            status: update.status().into(),
            reason: update.reason.into(),
            message: update.message.into(),
            last_transition_time: unchanged
                .map_or(Some(Time(now)), |old| old.last_transition_time.clone()),
        }
    }

    fn type_(&self) -> &str {
        &self.type_
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn cause(&self) -> (&str, &str) {
        (&self.reason, &self.message)
    }
}

impl AnyCondition for OperatorCondition {
    fn new(update: &Update, unchanged: Option<&Self>, now: Timestamp) -> Self {
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        Self {
            type_: update.type_.into(),
            status: update.status().into(),
            reason: update.reason.into(),
            message: update.message.into(),
            last_transition_time: Some(since.unwrap_or_else(|| format!("{now:.0}"))),
        }
    }

    fn type_(&self) -> &str {
        &self.type_
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn cause(&self) -> (&str, &str) {
        (&self.reason, &self.message)
    }
}

impl AnyCondition for OverrideCondition {
    // OpenShift's operator also updates the time when the reason or message changes.
    const TIME_FOLLOWS_CAUSE: bool = true;

    fn new(update: &Update, unchanged: Option<&Self>, now: Timestamp) -> Self {
        let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        Self {
            type_: update.type_.into(),
            status: update.status().into(),
            reason: unless_empty(update.reason),
            message: unless_empty(update.message),
            last_transition_time: Some(since.unwrap_or_else(|| format!("{now:.0}"))),
            observed_generation: update.observed_generation,
        }
    }

    fn type_(&self) -> &str {
        &self.type_
    }

    fn status(&self) -> &str {
        &self.status
    }

    fn cause(&self) -> (&str, &str) {
        (self.reason.as_deref().unwrap_or_default(), self.message.as_deref().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn exactly_one_of_the_three_is_true() {
        let mut list = Vec::<Condition>::new();
        for (verdict, expected) in [
            (Verdict::reconciling("Building", "soon"), [false, true, false]),
            (Verdict::stalled("Failed", "no"), [false, false, true]),
            (Verdict::ready("Built", "yes"), [true, false, false]),
        ] {
            assert!(set_verdict(&mut list, &verdict, Some(1), at(1)));
            assert_eq!([READY, RECONCILING, STALLED].map(|t| is_true(&list, t)), expected);
            assert_eq!(find(&list, READY).unwrap().cause(), (verdict.reason, &*verdict.message));
            assert!(!set_verdict(&mut list, &verdict, Some(1), at(2)));
            assert!(set_verdict(&mut list, &verdict, Some(2), at(2)));
        }
    }

    #[test]
    fn the_time_moves_with_the_status_and_for_overrides_with_the_cause() {
        let (mut standard, mut overrides) =
            (Vec::<Condition>::new(), Vec::<OverrideCondition>::new());
        for (now, is_true, message, expected) in [
            (1, true, "a", [1, 1]),
            (2, true, "a", [1, 1]),
            (3, true, "b", [1, 3]),
            (4, false, "b", [4, 4]),
        ] {
            let update = Update { type_: "T", is_true, message, ..Default::default() };
            set(&mut standard, update, at(now));
            set(&mut overrides, update, at(now));
            assert_eq!(standard[0].last_transition_time.0, at(expected[0]));
            assert_eq!(overrides[0].last_transition_time, Some(at(expected[1]).to_string()));
        }
    }
}
