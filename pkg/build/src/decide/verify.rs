//! Confirms that the registry has all of a finished build's image before the config is `Ready`.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::os_build::MachineOSBuild;

use super::wanted::pending_seed;
use super::{Action, Decision, Step, View, result_of, signatures};
use crate::registry::{Task, TaskResult, Work};
use crate::status::{IMAGE_BUILT, SIGNATURE_REFUSED};

pub(super) fn confirm_image(view: &View, build: &Arc<MachineOSBuild>) -> Step<Verdict> {
    let (snapshot, name) = (view.snapshot, build.name_any());
    let message = build.state_condition().map_or("", |(_, condition)| &condition.message);
    // The first release put the warnings into this message. They have their own condition now.
    let message = message.split(crate::transition::WARNINGS_IN_MESSAGE).next().unwrap_or_default();
    let ready = Verdict::ready(IMAGE_BUILT, format!("MachineOSBuild {name}: {message}"));

    let is_current = snapshot.is_current(build);
    // A pre-built image is trusted, since the manager may have no login for its registry.
    let is_trusted = match build.labels().contains_key(keys::PRE_BUILT) {
        true => is_current || pending_seed(view.config).is_some() || view.config.image().is_none(),
        false => is_current && !snapshot.notes.is_check_due,
    };
    if is_trusted || snapshot.notes.confirmed_build == build.metadata.uid {
        return Ok(ready);
    }
    let is_complete = is_complete(view, build).map_err(|waiting| {
        // No answer is no proof of absence. A refused signature is known to be missing.
        let is_unsigned = waiting.verdict.as_ref().is_some_and(|it| it.reason == SIGNATURE_REFUSED);
        if is_current && !is_unsigned {
            Decision { verdict: Some(ready), ..waiting }
        } else {
            waiting
        }
    })?;
    if is_complete {
        return Err(
            Action::ConfirmImage { build: build.clone(), becomes_current: !is_current }.into()
        );
    }
    let lost = snapshot.history().filter(|other| other.image() == build.image());
    let why = "the registry has lost its image, or a part of it";
    let actions = lost.map(|build| Action::DeleteBuild(build.clone(), why)).collect();
    Err(Decision { actions, ..Decision::default() })
}

fn is_complete(view: &View, build: &MachineOSBuild) -> Step<bool> {
    let Some(image) = signatures::signable(view, build) else { return Ok(false) };
    let work = Work::CheckImage { image: Box::new(image), build: build.uid() };
    let task = Task { work, access: view.snapshot.push_access.clone()? };
    let activity = format!("Looking for the image of MachineOSBuild {}", build.name_any());
    Ok(matches!(result_of(view.snapshot, task, activity)?, TaskResult::Complete))
}
