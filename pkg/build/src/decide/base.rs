//! Keeps one base digest for each pool. It changes only on a rebuild request, on a followed update,
//! or with another declared base.

use machinist_api::conditions::Verdict;
use machinist_api::os_build::MachineOSConfig;
use machinist_image::Reference;

use super::{Action, Step, View, result_of};
use crate::desired::Desired;
use crate::registry::{Task, TaskResult, Work};
use crate::snapshot::Snapshot;
use crate::state::{BaseRecord, BuildRecord};
use crate::status::BUILD_FAILED;

/// The base record that the config should have. Its digest is empty if the registry must be asked.
pub(super) fn wanted_record(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    desired: &Desired,
) -> BaseRecord {
    let (mut record, foundation) = (snapshot.base_record(config), &desired.foundation);
    if let Some(rebuild) = record.rebuild.requested(config) {
        record = BaseRecord { rebuild, digest: String::new(), ..record };
    }
    if record.image != foundation.base {
        // If an edit of the base is undone before it gave an image, return to the nodes' digest.
        let current = snapshot.current().and_then(|build| BuildRecord::of(build));
        let current =
            current.filter(|it| it.base == foundation.base && it.rebuild == record.rebuild);
        record.digest = current.map(|it| it.base_digest).unwrap_or_default();
        record.image.clone_from(&foundation.base);
    }
    if let Some(digest) = record.image.parse::<Reference>().ok().as_ref().and_then(|it| it.digest())
    {
        record.digest = digest.to_string();
    }
    if !foundation.architecture.is_empty() {
        record.architecture.clone_from(&foundation.architecture);
    }
    record
}

/// Stores the record before anything is built on it.
pub(super) fn record(view: &View) -> Step<()> {
    match BaseRecord::stored(view.config) {
        Some(stored) if stored == view.base => Ok(()),
        _ => Err(Action::RecordBase(view.base.clone()).into()),
    }
}

/// Resolves the base's tag, unless the record has a digest. An invalid reference passes here, and
/// fails its build.
pub(super) fn resolve(view: &View) -> Step<()> {
    let (Ok(base), "") = (view.base.image.parse::<Reference>(), view.base.digest.as_str()) else {
        return Ok(());
    };
    let activity = format!("Looking up the base image {base}");
    let work = Work::ResolveBase {
        base,
        render: view.desired.render.clone(),
        rebuild: view.base.rebuild.id.clone(),
    };
    let task = Task { work, access: view.snapshot.access.clone()? };
    Err(match result_of(view.snapshot, task.clone(), activity)? {
        TaskResult::Resolved(digest) => {
            Action::RecordBase(BaseRecord { digest: digest.to_string(), ..view.base.clone() })
                .into()
        }
        // The task is kept, or each sync would start it again.
        failure => super::Decision::from(Verdict::stalled(BUILD_FAILED, failure.cause()))
            .and(Action::RunTask(Box::new(task))),
    })
}
