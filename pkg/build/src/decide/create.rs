//! Creates the next build, when no existing build matches what is declared.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::machineconfiguration::{
    Configuration, MachineConfig, MachineConfigPool, NODE_DEGRADED, RENDER_DEGRADED,
};
use machinist_api::meta::annotation;
use machinist_api::os_build::{EarlierArguments, MachineOSBuild};
use machinist_image::{Reference, kargs};
use machinist_osconfig::build_names::{self, sha256};
use machinist_osconfig::{FoundationInputs, JobReason};
use serde_json::json;

use super::wanted::pending_seed;
use super::{Action, Decision, Step, View, base};
use crate::desired::foundation_inputs;
use crate::state::BuildRecord;
use crate::status::{self, POOL_DEGRADED};

/// Pool conditions under which no build is created.
const HOLDING_CONDITIONS: [&str; 4] =
    [RENDER_DEGRADED, NODE_DEGRADED, "PinnedImageSetsDegraded", "PoolSynchronizerDegraded"];

pub(super) fn next_build(view: &View) -> Step<Decision> {
    let View { snapshot, config, desired, .. } = view;
    if let Some(hold) = snapshot.pool.as_ref().and_then(|pool| pool_hold(pool)) {
        return Err(hold.into());
    }
    let taken = snapshot.history().filter_map(|build| desired.number(&build.name_any())).max();
    // After a restore, or a deletion, the current build comes back under its own name and tag.
    let own = annotation(*config, keys::CURRENT_BUILD).and_then(|name| desired.number(name));
    let number = taken.unwrap_or(0).saturating_add(1).max(own.unwrap_or(1));
    let mut build = build_names::further(&desired.first, number);

    if let Some(seed) = pending_seed(config) {
        snapshot.push_access.clone()?;
        if !seed.parse::<Reference>().is_ok_and(|image| image.digest().is_some()) {
            let message = format!("{}: {seed:?} is not a reference by digest", keys::PRE_BUILT);
            return Err(Verdict::stalled("InvalidPreBuiltImage", message).into());
        }
        build.spec.rendered_image_push_spec.clone_from(&config.spec.rendered_image_push_spec);
        build.labels_mut().insert(keys::PRE_BUILT.into(), "true".into());
        build.annotations_mut().insert(keys::PRE_BUILT.into(), seed.into());
        view.unnamed_inputs().store_on(&mut build);
    } else {
        check_kernel_arguments(view)?;
        base::resolve(view)?;
        record(view).store_on(&mut build);
    }
    let name = build.name_any();
    Ok(match snapshot.build(&name) {
        Some(_) => {
            status::building(format!("Waiting for the earlier MachineOSBuild {name} to go")).into()
        }
        None => Action::CreateBuild(Box::new(build)).into(),
    })
}

fn pool_hold(pool: &MachineConfigPool) -> Option<Verdict> {
    let held = HOLDING_CONDITIONS
        .iter()
        // A node that our own rollout has degraded needs the next image.
        .filter(|type_| **type_ != NODE_DEGRADED || !pool.has_rollout_status())
        .filter_map(|type_| pool.condition(type_))
        .find(|it| it.is_true())?;
    let message = format!("Pool {} is {}: {}", pool.name_any(), held.type_, held.message);
    Some(Verdict::stalled(POOL_DEGRADED, message))
}

/// Refuses arguments that a host would get wrong when it updates from an image of the history.
pub(super) fn check_kernel_arguments(view: &View) -> Step<()> {
    let snapshot = view.snapshot;
    let of_image = |build: &Arc<MachineOSBuild>| {
        Some((format!("MachineOSBuild {}", build.name_any()), snapshot.kernel_arguments(build)?))
    };
    let builds = snapshot.history().filter_map(of_image);
    let history: Vec<_> = builds.chain(EarlierArguments::history(view.config)).collect();
    kargs::check_updates(&history, &view.desired.render.spec.kernel_arguments)
        .map_err(|refusal| Verdict::stalled("KernelArgumentsRefused", refusal.to_string()).into())
}

fn record(view: &View) -> BuildRecord {
    let View { snapshot, config, desired, base } = view;
    let foundation = &desired.foundation;
    let mut record = BuildRecord {
        base: base.image.clone(),
        base_digest: base.digest.clone(),
        architecture: foundation.architecture.clone(),
        architectures: desired.architectures.clone(),
        hash: foundation.hash(&base.digest),
        config_hash: sha256(json!(config.spec).to_string()),
        rebuild: base.rebuild.clone(),
        job_files: Some(foundation.files.hash()),
        kernel_arguments: kargs::spell(&desired.render.spec.kernel_arguments).ok(),
        trust: desired.trust.clone(),
        secrets_in_image: desired.secrets_in_image.clone(),
        ..BuildRecord::default()
    };
    if !foundation.needs_job() && !snapshot.options.reuse_image_for_file_changes {
        return record;
    }
    let current = snapshot.current().and_then(|build| {
        let render = snapshot.renders.get(&build.spec.machine_config.name)?;
        let inputs = foundation_inputs(snapshot, config, render, &foundation.architecture).ok()?;
        Some(Current { build, render, record: BuildRecord::of(build), inputs })
    });
    if foundation.needs_job() {
        record.job_reason = job_reason(view, current.as_ref());
    }
    if snapshot.options.reuse_image_for_file_changes {
        let reusable = current.filter(|current| differs_only_in_files(view, &record, current));
        record.reused_image = reusable.and_then(|it| Some(it.build.image()?.to_owned()));
    }
    record
}

/// The build that made the config's image.
struct Current<'a> {
    build: &'a MachineOSBuild,
    render: &'a MachineConfig,
    record: Option<BuildRecord>,
    /// The foundation inputs of its render, under the present config and policy.
    inputs: FoundationInputs,
}

/// The text that completes "A Job runs for …". It is shown only if a Job does run.
fn job_reason(view: &View, current: Option<&Current>) -> String {
    let foundation = &view.desired.foundation;
    let list =
        |reasons: &[JobReason]| Vec::from_iter(reasons.iter().map(ToString::to_string)).join(", ");
    let needs = list(&foundation.job_reasons());
    let Some(Current { record: Some(record), inputs, .. }) = current else { return needs };

    let changes = foundation.job_reasons_after(inputs);
    if record.rebuild != view.base.rebuild {
        "a rebuild request".to_owned()
    } else if record.base == view.base.image && record.base_digest != view.base.digest {
        "an update of the base image".to_owned()
    } else if !changes.is_empty() {
        format!("a change of {}", list(&changes))
    } else if record.hash == foundation.hash(&view.base.digest)
        && record.job_files != Some(foundation.files.hash())
    {
        "a change of the MachineOSPolicy's jobInputs".to_owned()
    } else {
        needs
    }
}

/// Whether the wanted build differs from the current one only in files, units or keys that no Job
/// reads.
fn differs_only_in_files(view: &View, wanted: &BuildRecord, current: &Current) -> bool {
    let View { snapshot, config, desired, base } = view;
    let has_same_spec = match &current.record {
        Some(record) => {
            record.stands_on(base)
                && (&record.config_hash, &record.hash) == (&wanted.config_hash, &wanted.hash)
                && record.architectures == wanted.architectures
                && record.trust == wanted.trust
                && (record.job_files.is_none() || record.job_files == wanted.job_files)
        }
        // A seeded build, or one that the Go original made. Its name is a hash of its spec.
        None => {
            let rolled_out =
                snapshot.pool.iter().flat_map(|it| &it.status).map(|it| &it.configuration);
            let mut known = rolled_out.chain(snapshot.pool.iter().map(|it| &it.spec.configuration));
            view.unnamed_inputs().are_those_of(current.build)
                && wanted.trust.is_empty()
                && known.any(|Configuration { source, .. }| {
                    let then =
                        Configuration { name: current.render.name_any(), source: source.clone() };
                    build_names::target(config, &then, current.render).metadata.name
                        == current.build.metadata.name
                })
        }
    };
    has_same_spec
        && current.inputs == *desired.foundation
        && current.render.spec.kernel_arguments == desired.render.spec.kernel_arguments
}
