//! What the rollout controller or an agent would refuse of a policy's `rollout`, beyond its schema.

use kube::ResourceExt;
use machinist_osconfig::Schedule;

use crate::finding::Report;
use crate::input::Kind;
use crate::pools::Pools;
use crate::target::Target;

/// Adds warnings, since none of this keeps an image from being built.
pub(super) fn check(pools: &Pools, target: &Target, report: &mut Report) {
    let name = target.pool.name_any();
    let rollout = target.policy.as_ref().and_then(|policy| policy.spec.rollout.as_ref());
    let (Some(rollout), Some(policy)) = (rollout, pools.manifests.get(Kind::Policy, &name)) else {
        return;
    };
    // These errors begin with their field.
    let split =
        |error: &str| error.split_once(": ").map(|(field, it)| (field.to_owned(), it.to_owned()));
    if let Some((field, cause)) = Schedule::parse(&rollout.windows).err().as_deref().and_then(split)
    {
        report.warnings.push(policy.finding(&field, cause));
    }
    for (index, entry) in rollout.secrets.iter().enumerate() {
        let is_above = |other: &&String| entry.path.starts_with(&format!("{other}/"));
        if let Some(file) = rollout.secrets.iter().map(|it| &it.path).find(is_above) {
            let cause = format!("another entry makes {file} a file");
            report
                .warnings
                .push(policy.finding(&format!("spec.rollout.secrets[{index}].path"), cause));
        }
    }
    let Some(pool) = pools.manifests.get(Kind::Pool, &name) else { return };
    if let Some((field, cause)) =
        target.pool.spec.max_unavailable(1).err().as_deref().and_then(split)
    {
        report.warnings.push(pool.finding(&field, cause));
    }
    if target.pool.spec.rollout_selector().is_none() {
        let cause = "is missing, empty or invalid, so the pool's rollout updates no node";
        report.warnings.push(pool.finding("spec.nodeSelector", cause));
    }
}
