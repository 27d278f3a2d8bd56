//! Whether a change would reboot the nodes, by the plan that their agents make.

use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::policy::MachineOSPolicy;
use machinist_image::live::{self, Inventory, Plan, Reboot, Rule, UnitAction};
use machinist_image::{ImagePair, estimate_inventory};
use serde_json::{Value, json};

use crate::target::Target;

/// What a change does to the nodes that run the older image.
#[derive(Debug, PartialEq)]
pub(super) enum Disruption {
    Live(Plan),
    /// With what `diff` cannot tell.
    MaybeReboot(String),
    Reboot(String),
}

/// What is known of the pool's policy.
#[derive(Clone, Copy)]
pub(super) enum Policy<'a> {
    Unknown,
    Known(Option<&'a MachineOSPolicy>),
}

impl Disruption {
    pub(super) fn sentence(&self) -> String {
        match self {
            Self::Live(plan) => format!("No reboot: {plan}."),
            Self::MaybeReboot(doubt) => format!("A reboot may be needed: {doubt}."),
            Self::Reboot(cause) => format!("A reboot is needed: {cause}."),
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let none = Plan::default();
        let (needed, plan) = match self {
            Self::Live(plan) => ("no", plan),
            Self::MaybeReboot(_) => ("maybe", &none),
            Self::Reboot(_) => ("yes", &none),
        };
        let mut json = json!({"needed": needed, "message": self.sentence()});
        for action in UnitAction::ALL {
            json[action.verb()] = plan.units_to(action).into();
        }
        json
    }

    /// The worse of the two. For two live changes, all that either does.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Live(mut plan), Self::Live(more)) => {
                plan.units.extend(more.units);
                plan.reloads_sshd |= more.reloads_sshd;
                Self::Live(plan)
            }
            (Self::Live(_), worse) | (Self::MaybeReboot(_), worse @ Self::Reboot(_)) => worse,
            (first, _) => first,
        }
    }
}

fn judge(old: &Inventory, new: &Inventory, policy: Policy) -> Disruption {
    let rollout = match policy {
        Policy::Unknown => None,
        Policy::Known(policy) => policy.and_then(|policy| policy.spec.rollout.as_ref()),
    };
    let has_no_rollout = rollout.is_none() && matches!(policy, Policy::Known(_));
    let rules = rollout.into_iter().flat_map(|rollout| &rollout.live);
    let rules = rules.map(|it| Rule { path: &it.path, restart: &it.restart, reload: &it.reload });
    match live::plan(old, old, new, &Vec::from_iter(rules)) {
        Ok(_) | Err(Reboot::Uncovered(_)) if has_no_rollout => {
            Disruption::Reboot("the pool's policy has no rollout".into())
        }
        Ok(plan) if plan.doubts.is_empty() => Disruption::Live(plan),
        Ok(plan) => Disruption::MaybeReboot(plan.doubts.join(", and ")),
        Err(Reboot::Uncovered(paths)) if rollout.is_none() => Disruption::MaybeReboot(format!(
            "the pool's policy is not known here, and its rollout.live must cover {}",
            live::names(&paths)
        )),
        Err(cause) => Disruption::Reboot(cause.to_string()),
    }
}

/// For each architecture that both images have.
pub(super) fn between_images(pair: &ImagePair, policy: Policy) -> Option<Disruption> {
    let each = pair.inventories.iter().map(|(architecture, inventories)| {
        let disruption = match inventories {
            Ok([old, new]) => judge(old, new, policy),
            Err(cause) => Disruption::Reboot(cause.to_string()),
        };
        (architecture, disruption)
    });
    let each = Vec::from_iter(each);
    let is_uniform = each.windows(2).all(|pair| pair[0].1 == pair[1].1);
    let named = each.into_iter().map(|(architecture, disruption)| match disruption {
        Disruption::Reboot(cause) if !is_uniform => {
            Disruption::Reboot(format!("on {architecture}, {cause}"))
        }
        other => other,
    });
    named.reduce(Disruption::and)
}

/// `None` if the nodes would get no other image.
pub(super) fn between_renders(old: &Target, new: &Target, policy: Policy) -> Option<Disruption> {
    old.rendered.metadata.name.as_ref().and(new.rendered.metadata.name.as_ref())?;
    let pin = |target: &Target| target.policy.as_ref()?.spec.pin.clone();
    if pin(old) != pin(new) {
        return Some(Disruption::MaybeReboot("the pin changes, so compare its images".into()));
    } else if pin(new).is_some() {
        return None;
    }
    if old.rendered.spec.os_image_url != new.rendered.spec.os_image_url
        || new.job_reasons(Some(old)).is_some()
        || old.job_reasons(None).is_some() != new.job_reasons(None).is_some()
    {
        return Some(Disruption::Reboot(Reboot::Foundation.to_string()));
    }
    let doubt = doubt_about_settings(old, new).map(|doubt| Disruption::MaybeReboot(doubt.into()));
    if old.rendered.spec == new.rendered.spec {
        return doubt;
    }
    let estimates = [old, new].map(|target| estimate_inventory(&target.content()));
    let files = match estimates {
        [Some(old), Some(new)] => judge(&old, &new, policy),
        _ => Disruption::MaybeReboot("the config cannot be applied without its base".into()),
    };
    Some(doubt.into_iter().fold(files, Disruption::and))
}

/// A setting that changes the image in a way that only its build can tell.
fn doubt_about_settings(old: &Target, new: &Target) -> Option<&'static str> {
    let rebuild = |it: &Target| it.os_config.as_ref()?.annotations().get(keys::REBUILD).cloned();
    let trust = |it: &Target| {
        let signing = it.policy.as_ref()?.spec.signing.clone().filter(|signing| signing.trust)?;
        Some((signing, it.os_config.as_ref()?.spec.rendered_image_push_spec.clone()))
    };
    if rebuild(new).is_some() && rebuild(old) != rebuild(new) {
        Some("a rebuild may give another foundation")
    } else if trust(old) != trust(new) {
        Some("the signatures that nodes require change")
    } else if new.job_reasons(None).is_some() && old.architectures() != new.architectures() {
        Some("a Job may run for another architecture")
    } else {
        None
    }
}
