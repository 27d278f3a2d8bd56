//! What the controller writes on a Node. All of it follows from the node's stored spec.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::annotation;
use machinist_api::node::{Action, MachineOSNode, Slot, Step, Target};
use serde_json::{Map, Value, json};

use crate::member::{action, attempt, daemon_annotation, holds_slot, target_of};
use crate::objects::Node;
use crate::words::SLOT;

/// Keeps evicted pods off the nodes that would evict them again.
const TAINT: &str = "UpdateInProgress";
const DAEMON_ANNOTATIONS: [&str; 6] = [
    keys::NODE_CURRENT_IMAGE,
    keys::NODE_CURRENT_CONFIG,
    keys::NODE_DESIRED_IMAGE,
    keys::NODE_DESIRED_CONFIG,
    keys::NODE_STATE,
    keys::NODE_REASON,
];

/// The annotation [`keys::SLOT`]. It changes in the same write as the cordon, so no crash can leave
/// it unclear whose cordon that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) id: i64,
    pub(crate) is_held: bool,
    /// Whether the controller cordoned the node, and not an administrator before it.
    pub(crate) is_our_cordon: bool,
}

impl Mark {
    pub(crate) fn of(node: &Node) -> Option<Self> {
        let text = annotation(node, keys::SLOT)?;
        let (id, state) = text.split_once(' ').unwrap_or_default();
        let is_our_cordon = state == "cordoned";
        Some(Self {
            id: id.parse().unwrap_or(0),
            is_held: is_our_cordon || state == "held",
            is_our_cordon,
        })
    }

    fn text(self) -> String {
        let state = match self {
            Self { is_our_cordon: true, .. } => "cordoned",
            Self { is_held: true, .. } => "held",
            _ => "released",
        };
        format!("{} {state}", self.id)
    }

    /// Whether the Node has seen more than this slot knows of. A backup or a stale cache does that.
    pub(crate) fn is_ahead_of(self, slot: Slot) -> bool {
        self.id > slot.id || (self.id == slot.id && slot.is_held && !self.is_held)
    }
}

pub(crate) fn is_marked(node: &Node) -> bool {
    Mark::of(node).is_some() || node.labels().contains_key(keys::ROLLOUT_POOL)
}

pub(crate) fn is_held(node: &Node) -> bool {
    Mark::of(node).is_some_and(|mark| mark.is_held)
}

/// Whether the cordon that this slot asks for is in place.
pub(crate) fn is_cordoned_for(node: &Node, slot: Slot) -> bool {
    node.spec.unschedulable && Mark::of(node).is_some_and(|it| it.id == slot.id && it.is_held)
}

/// The merge patch that makes a Node agree with its MachineOSNode. Without one, it removes all that
/// the controller wrote.
pub(crate) fn patch(node: &Node, object: Option<&MachineOSNode>) -> Option<Value> {
    if object.is_none() && !is_marked(node) {
        return None;
    }
    let (old, slot) = (Mark::of(node), object.and_then(|it| it.spec.slot).unwrap_or_default());
    let was_our_cordon = old.is_some_and(|mark| mark.is_our_cordon);
    let cordons = slot.is_held && slot.cordons;
    let is_our_cordon = cordons && (was_our_cordon || !node.spec.unschedulable);

    let mut spec = Map::new();
    if (cordons || was_our_cordon) && node.spec.unschedulable != cordons {
        spec.insert("unschedulable".into(), json!(cordons.then_some(true)));
    }
    let is_foreign = daemon_annotation(node).is_some();
    let wants_taint = cordons || object.is_some_and(is_next_to_drain);
    let has_taint = node.spec.taints.iter().any(|taint| taint.key == TAINT);
    if has_taint != wants_taint && (wants_taint || old.is_some()) {
        let mut taints = node.spec.taints.clone();
        taints.retain(|taint| taint.key != TAINT);
        let taint =
            Taint { key: TAINT.into(), effect: "PreferNoSchedule".into(), ..Taint::default() };
        taints.extend(wants_taint.then_some(taint));
        spec.insert("taints".into(), json!(taints));
    }

    let mark = Mark { id: slot.id, is_held: slot.is_held, is_our_cordon };
    let mut wanted = vec![(keys::SLOT, object.map(|_| mark.text()))];
    if !is_foreign && (object.is_some() || old.is_some()) {
        let values = object.map_or(Some(Default::default()), |it| daemon_values(node, it));
        wanted.extend(DAEMON_ANNOTATIONS.into_iter().zip(values.into_iter().flatten()));
    }
    wanted.retain(|(key, value)| annotation(node, key) != value.as_deref());
    let annotations = Map::from_iter(wanted.into_iter().map(|(key, it)| (key.into(), json!(it))));

    let pool = object.map(|object| label_value(&object.spec.pool));
    let has_label = node.labels().get(keys::ROLLOUT_POOL).map(String::as_str) == pool;
    (!has_label || !spec.is_empty() || !annotations.is_empty()).then(|| {
        let (version, labels) = (node.resource_version(), json!({keys::ROLLOUT_POOL: pool}));
        json!({
            "metadata": {"resourceVersion": version, "labels": labels, "annotations": annotations},
            "spec": spec,
        })
    })
}

/// A pool's name may be longer than a label's value.
fn label_value(pool: &str) -> &str {
    pool.get(..63).unwrap_or(pool).trim_end_matches(['-', '.'])
}

/// While only canaries may go, the taint would send every new pod to an image that is on trial.
fn is_next_to_drain(object: &MachineOSNode) -> bool {
    let plan = attempt(&object.spec, object.status.as_ref()).and_then(|it| it.plan.as_ref());
    object.spec.waiting_for.as_ref().is_some_and(|cause| cause.reason == SLOT)
        && !plan.is_some_and(|plan| plan.is_live)
}

/// The values of [`DAEMON_ANNOTATIONS`]. `None` leaves them as they are.
fn daemon_values(node: &Node, object: &MachineOSNode) -> Option<[Option<String>; 6]> {
    let spec = &object.spec;
    let running = object.status.as_ref()?.in_effect()?;
    if action(spec) == Some(Action::Release) {
        return None;
    }
    let words = |image: &Target| [Some(image.reference.clone()), image.render.clone()];
    let known = spec.target.iter().chain(&spec.previous).find(|image| image.is(running));
    let settled = known.map_or_else(|| words(&target_of(running)), words);
    let ([image, config], [desired_image, desired_config]) = match &spec.target {
        // As in OpenShift, the current image changes once the update is over.
        Some(target) if holds_slot(spec) => {
            let kept = [keys::NODE_CURRENT_IMAGE, keys::NODE_CURRENT_CONFIG];
            (kept.map(|key| annotation(node, key).map(str::to_owned)), words(target))
        }
        _ => (settled.clone(), settled),
    };
    let (state, reason) = match spec.step {
        Step::Failed => ("Degraded", spec.waiting_for.as_ref().map(|it| it.message.clone())),
        _ if holds_slot(spec) => ("Working", None),
        _ => ("Done", None),
    };
    Some([image, config, desired_image, desired_config, Some(state.into()), reason])
}
