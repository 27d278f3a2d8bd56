//! What follows from a node's two objects and its pool's rollout.

use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::is_terminating;
use machinist_api::node::{
    Action, Attempt, AttemptState, Cause, Failure, HostImage, MachineOSNodeSpec,
    MachineOSNodeStatus, Step, Target,
};

use crate::marks::Mark;
use crate::objects::Node;
use crate::pool::{Rollout, Want};
use crate::words::cause;

const BOOTC_OPERATOR_LABEL: &str = "bootc.dev/managed";
/// machinist writes the Go daemon's other annotations, but never these.
const DAEMON_ONLY_ANNOTATIONS: [&str; 2] = [
    "machineconfiguration.openshift.io/desiredDrain",
    "machineconfiguration.openshift.io/lastAppliedDrain",
];

/// The annotation that shows that the Go daemon manages a node.
pub(crate) fn daemon_annotation(node: &Node) -> Option<&'static str> {
    let shared = [keys::NODE_STATE, keys::NODE_CURRENT_CONFIG];
    let is_ours = Mark::of(node).is_some();
    let mut signs =
        DAEMON_ONLY_ANNOTATIONS.into_iter().chain(shared.into_iter().filter(|_| !is_ours));
    signs.find(|key| node.annotations().contains_key(*key))
}

/// Why machinist must not touch a node that `pools` select.
pub(crate) fn other_claim(node: &Node, pools: &[&str]) -> Option<String> {
    if node.labels().contains_key(BOOTC_OPERATOR_LABEL) {
        Some(format!("bootc-operator manages it (label {BOOTC_OPERATOR_LABEL})"))
    } else if let Some(key) = daemon_annotation(node) {
        Some(format!("the machine-config-daemon manages it (annotation {key})"))
    } else if let [first, second, ..] = pools {
        Some(format!("the pools {first} and {second} both select it"))
    } else {
        None
    }
}

pub(crate) fn action(spec: &MachineOSNodeSpec) -> Option<Action> {
    spec.request.as_ref().map(|request| request.action)
}

pub(crate) fn holds_slot(spec: &MachineOSNodeSpec) -> bool {
    spec.slot.is_some_and(|slot| slot.is_held)
}

/// What the agent has reported of the present request.
pub(crate) fn attempt<'a>(
    spec: &MachineOSNodeSpec,
    status: Option<&'a MachineOSNodeStatus>,
) -> Option<&'a Attempt> {
    let request = spec.request.as_ref()?;
    status?.attempt.as_ref().filter(|attempt| attempt.id == request.id)
}

pub(crate) fn is_same(a: &Target, b: &Target) -> bool {
    a.digest() == b.digest()
}

/// A host's image, by digest.
pub(crate) fn target_of(image: &HostImage) -> Target {
    if image.reference.contains('@') {
        return Target { reference: image.reference.clone(), ..Target::default() };
    }
    let tagged = image.reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let name = tagged.map_or(&*image.reference, |(name, _)| name);
    Target { reference: format!("{name}@{}", image.digest), ..Target::default() }
}

/// A node that machinist updates.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub(crate) node: &'a Node,
    pub(crate) spec: &'a MachineOSNodeSpec,
    pub(crate) status: Option<&'a MachineOSNodeStatus>,
    pub(crate) rollout: &'a Rollout,
}

impl<'a> Member<'a> {
    pub(crate) fn running(self) -> Option<&'a HostImage> {
        self.status?.in_effect()
    }

    pub(crate) fn runs(self, image: &Target) -> bool {
        self.running().is_some_and(|running| image.is(running))
    }

    pub(crate) fn runs_target(self) -> bool {
        self.spec.target.as_ref().is_some_and(|target| self.runs(target))
    }

    /// Whether a user has asked for another try since the node last failed.
    pub(crate) fn is_forgiven(self) -> bool {
        self.spec.round < self.rollout.record.round
    }

    pub(crate) fn failure(self) -> Option<&'a Failure> {
        self.spec.failure.as_ref().filter(|_| !self.is_forgiven())
    }

    /// A failure whose image the pool has yet to mark bad. An image that every node has run stays
    /// good, or one odd new node would send the whole pool back.
    pub(crate) fn unrecorded_failure(self) -> Option<&'a Failure> {
        let record = &self.rollout.record;
        self.failure().filter(|failure| {
            record.find_bad(&failure.image).is_none()
                && !record.last_good.as_ref().is_some_and(|good| is_same(good, &failure.image))
        })
    }

    /// Whether the node has missed the deadline of a request that may still take effect.
    pub(crate) fn is_overdue(self) -> bool {
        self.spec.step == Step::Failed && action(self.spec).is_some_and(|it| it != Action::Prepare)
    }

    pub(crate) fn has_given_up(self) -> bool {
        self.spec.backoff.as_ref().is_some_and(|backoff| backoff.until.is_none())
    }

    pub(crate) fn refuses(self, image: &Target) -> bool {
        self.rollout.record.find_bad(image).is_some()
            || self.failure().is_some_and(|failure| is_same(&failure.image, image))
    }

    pub(crate) fn runs_refused_image(self) -> bool {
        self.runs_own_failure() || self.running().is_some_and(|it| self.rollout.record.is_bad(it))
    }

    fn runs_own_failure(self) -> bool {
        self.failure().is_some_and(|failure| self.runs(&failure.image))
    }

    fn is_repair(self) -> bool {
        self.runs_own_failure() || (self.runs_refused_image() && !self.node.is_ready())
    }

    /// The image that the node should get, and whether that is a return from a failed one. `None`
    /// leaves it on what it runs.
    pub(crate) fn destination(self) -> Option<(&'a Target, bool)> {
        let record = &self.rollout.record;
        let usable = |image: &'a Option<Target>| image.as_ref().filter(|it| !self.refuses(it));
        if let Some(target) = usable(&record.target) {
            return Some((target, false));
        }
        let way_back = usable(&self.spec.previous).or(usable(&record.last_good))?;
        let is_behind = self.has_fallen_behind() && usable(&self.spec.previous).is_some();
        (self.runs_refused_image() || is_behind).then_some((way_back, true))
    }

    /// Whether the node has lost a live change, while the pool has no later image to offer. The
    /// timer and a loss of power both return to the booted image.
    fn has_fallen_behind(self) -> bool {
        let booted = self.spec.previous_booted.as_ref();
        self.running().is_some_and(|running| Some(&running.digest) == booted)
            && self.rollout.record.target.is_some()
            && !self.runs_target()
    }

    /// Whether the stored target is still the destination.
    pub(crate) fn is_on_course(self) -> bool {
        self.destination().zip(self.spec.target.as_ref()).is_some_and(
            |((image, returns), target)| {
                is_same(image, target) && returns == self.spec.is_returning
            },
        )
    }

    /// What keeps this one node from beginning an update.
    pub(crate) fn impediment(self) -> Option<Cause> {
        if let Some(unsupported) = self.status.and_then(|status| status.unsupported.as_ref()) {
            Some(cause("Unsupported", &unsupported.message))
        } else if is_terminating(self.node) {
            Some(cause("NodeNotReady", "The Node is being deleted"))
        } else if !self.node.is_ready() && !self.is_repair() {
            Some(cause("NodeNotReady", "The Node is not Ready"))
        } else {
            // A node that returns from a bad image may not need the registry.
            self.rollout.secrets.impediment(self.spec).filter(|_| !self.spec.is_returning)
        }
    }

    /// What the node needs to reach its target, once its agent has prepared for it.
    pub(crate) fn want(self) -> Option<Want> {
        let prepared = attempt(self.spec, self.status)
            .filter(|it| it.action == Action::Prepare && it.state == AttemptState::Succeeded)?;
        Some(Want {
            is_repair: self.is_repair(),
            is_returning: self.spec.is_returning,
            is_canary: self.spec.slot.is_some_and(|slot| slot.is_canary),
            is_unavailable: !self.node.is_available(),
            is_live: prepared.plan.as_ref().is_some_and(|plan| plan.is_live),
        })
    }
}
