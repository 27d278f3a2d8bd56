//! What must be signed or verified before a pool moves on to another image.

use std::collections::BTreeMap;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::meta::annotation;
use machinist_api::os_build::{ImageHistory, MachineOSBuild, SourceHashes, digest_of};
use machinist_image::{BuiltBy, Digest, Provenance, Reference};
use machinist_osconfig::build_names::sha256;

use super::{Action, Decision, Step, View, result_of};
use crate::registry::{Signable, Task, TaskResult, Work};
use crate::signing::Signer;
use crate::state::{BuildRecord, SignedWith, VerifiedBases};
use crate::status::{BASE_UNVERIFIED, SIGNATURE_REFUSED, TRUSTED_KEY_REMOVED};

pub(super) fn check(view: &View) -> Step<()> {
    keep_a_trusted_key(view)?;
    sign_earlier_images(view)?;
    verify_base(view)
}

/// Holds the pool while nodes would refuse its next image, because no key that they trust signs.
fn keep_a_trusted_key(view: &View) -> Step<()> {
    let View { snapshot, config, .. } = view;
    let lost = annotation(*config, keys::LOST_KEYS).unwrap_or_default();
    // A restored backup has no status, so only its annotation names the current build.
    let restored = || {
        if ImageHistory::of(config).entries.is_empty() {
            return None;
        }
        snapshot.build(annotation(*config, keys::CURRENT_BUILD)?)
    };
    let current = snapshot.current().or_else(restored);
    let current = current.map(|build| (build, "Nodes that run the current image"));
    let in_use = snapshot.history().filter_map(|build| {
        Some((build, snapshot.signing.users.get(digest_of(build.image()?))?.as_str()))
    });
    for (build, nodes) in current.into_iter().chain(in_use) {
        let Some(trusted) = snapshot.signing.refusing_keys(config, build) else { continue };
        if trusted.iter().all(|id| lost.contains(id)) {
            continue;
        }
        let advice = match snapshot.signing.signer() {
            Some(_) => "Put that key back into the Secret, beside the new one,",
            None => "Sign with `trust: false`",
        };
        let ids = Vec::from_iter(trusted).join(",");
        let message = format!(
            "{nodes} would refuse a new image: MachineOSBuild {} trusts only the key {ids}, which \
             no longer signs. {advice} until every node runs a later image. If the key is lost, \
             change the nodes' policy.json by hand, and annotate the MachineOSConfig with {}={ids}",
            build.name_any(),
            keys::LOST_KEYS,
        );
        return Err(Verdict::stalled(TRUSTED_KEY_REMOVED, message).into());
    }
    Ok(())
}

/// When the keys change, signs every image that a node could go back to. That comes first, so that
/// no image which trusts the new keys is ever ahead of the signatures of its predecessors.
fn sign_earlier_images(view: &View) -> Step<()> {
    let signer = view.snapshot.signing.signer();
    let wanted =
        signer.map(|it| SignedWith { repository: it.repository.name(), keys: it.key_ids() });
    if SignedWith::of(view.config) == wanted {
        return Ok(());
    }
    if let Some(signer) = signer {
        sign(view, earlier_images(view, signer))?;
    }
    Err(Action::AnnotateConfig(SignedWith::annotations(wanted.as_ref())).into())
}

fn earlier_images(view: &View, signer: &Signer) -> Vec<Signable> {
    let history = ImageHistory::of(view.config).entries.into_iter();
    let bare = history.filter_map(|entry| entry.digest.parse().ok());
    let bare = bare.map(|digest| signer.repository.with_digest(digest));
    let bare = bare.chain(view.config.image().and_then(|image| image.parse().ok()));
    let bare = bare.map(|image| Signable { image, provenance: None });

    // Of the entries for one digest the last stays, so those that say the most come last.
    let mut built: Vec<_> = view.snapshot.history().filter_map(|it| signable(view, it)).collect();
    built.sort_by_cached_key(|it| (it.provenance.is_some(), it.image.clone()));
    let ours = bare.chain(built).filter(|it| signer.covers(&it.image));
    BTreeMap::from_iter(ours.map(|it| (it.image.digest().cloned(), it))).into_values().collect()
}

/// Signs a seed, if it is in the pool's repository.
pub(super) fn sign_seed(view: &View, seed: &str) -> Step<()> {
    let is_ours =
        |image: &Reference| view.snapshot.signing.signer().is_some_and(|it| it.covers(image));
    let image = seed.parse().ok().filter(is_ours);
    sign(view, Vec::from_iter(image.map(|image| Signable { image, provenance: None })))
}

fn sign(view: &View, images: Vec<Signable>) -> Step<()> {
    if images.is_empty() {
        return Ok(());
    }
    let task = Task { work: Work::Sign(images), access: view.snapshot.push_access.clone()? };
    match result_of(view.snapshot, task.clone(), "Signing the pool's existing images".into())? {
        TaskResult::Signed => Ok(()),
        failure => Err(stall(SIGNATURE_REFUSED, failure, task)),
    }
}

/// The task is kept, or each sync would start it again.
fn stall(reason: &'static str, failure: TaskResult, task: Task) -> Decision {
    Decision::from(Verdict::stalled(reason, failure.cause())).and(Action::RunTask(Box::new(task)))
}

/// Passes once one of the policy's keys is known to have signed the pool's base. The config
/// remembers that, so that later builds need nothing from the base's registry.
fn verify_base(view: &View) -> Step<()> {
    let View { snapshot, config, desired, base } = view;
    let (Ok(image), Ok(digest)) = (base.image.parse::<Reference>(), base.digest.parse::<Digest>())
    else {
        return Ok(());
    };
    let mut verified = VerifiedBases::of(config);
    let signed_by = verified.0.get(&base.digest);
    let keys = &desired.base_keys;
    if keys.is_empty() || keys.iter().any(|key| signed_by == Some(&key.id())) {
        return Ok(());
    }
    let image = image.with_digest(digest);
    let activity = format!("Verifying the base image {image}");
    let work = Work::VerifyBase { base: image, render: desired.render.clone() };
    let task = Task { work, access: snapshot.access.clone()? };
    match result_of(snapshot, task.clone(), activity)? {
        TaskResult::Verified { key_id } => {
            // Undoing an edit of the base goes back to the current image's.
            let current = snapshot.current().and_then(|build| BuildRecord::of(build));
            verified
                .0
                .retain(|digest, _| current.as_ref().is_some_and(|it| it.base_digest == *digest));
            verified.0.insert(base.digest.clone(), key_id);
            Err(Action::AnnotateConfig(verified.annotations()).into())
        }
        failure => Err(stall(BASE_UNVERIFIED, failure, task)),
    }
}

/// A finished build's image. `None` if it has none.
pub(super) fn signable(view: &View, build: &MachineOSBuild) -> Option<Signable> {
    let image = build.image()?;
    let provenance = provenance(view, build);
    // A build that has a provenance made the image, and so its tag names it.
    let image = match provenance {
        Some(_) => format!("{}@{}", build.spec.rendered_image_push_spec, digest_of(image)).parse(),
        None => image.parse(),
    };
    Some(Signable { image: image.ok()?, provenance })
}

/// `None` without signing, and for a build that did not make its image.
pub(super) fn provenance(view: &View, build: &MachineOSBuild) -> Option<Provenance> {
    let View { snapshot, config, desired, .. } = view;
    snapshot.signing.signer()?;
    let record = BuildRecord::of(build).filter(|record| record.reused_image.is_none())?;
    let (render, foundation) = (&build.spec.machine_config.name, &desired.foundation);
    // An earlier build's Containerfile is known only if it is still the declared one.
    let is_as_declared = record.hash == foundation.hash(&record.base_digest);
    let has_containerfile = is_as_declared && !foundation.containerfile.is_empty();
    let has_job = !record.job_reason.is_empty();
    let sources = snapshot.renders.get(render).and_then(|render| SourceHashes::of(render));
    Some(Provenance {
        builder: BuiltBy::Controller { build: build.name_any() },
        pool: config.spec.machine_config_pool.name.clone(),
        render: render.clone(),
        machine_configs: sources.unwrap_or_default().0,
        base: record.base.parse::<Reference>().ok()?.name(),
        base_digest: record.base_digest,
        containerfile: has_containerfile.then(|| sha256(&foundation.containerfile)),
        job_image: has_job.then(|| snapshot.options.job.image.clone()),
    })
}
