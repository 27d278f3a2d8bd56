//! From a pool's values to one node's `spec.secrets`.

use machinist_api::node::{MachineOSNode, SealedFile, SealedPullSecret, SealedSecrets};
use machinist_seal::{Destination, PublicKey};
use serde_json::json;

use super::bundle::Bundle;
use super::secret::MAX_BYTES;
use super::short_hash;

/// The key that the node's agent has published.
pub(super) fn public_key(node: &MachineOSNode) -> Option<&str> {
    Some(&node.status.as_ref()?.secrets.as_ref()?.public_key)
}

/// Whether the node's spec has the bundle, sealed to the agent's present key.
pub(super) fn is_current(node: &MachineOSNode, bundle: &Bundle) -> bool {
    node.spec.secrets.as_ref().is_some_and(|sealed| {
        sealed.revision.starts_with(&bundle.version)
            && Some(&*sealed.public_key) == public_key(node)
    })
}

/// `None` if the key is not one. A value that is now missing keeps its version from `earlier`, with
/// the mode and the owner that were meant for that version.
pub(super) fn seal(
    bundle: &Bundle,
    node: &str,
    public_key: &str,
    earlier: Option<&SealedSecrets>,
) -> Option<SealedSecrets> {
    let key = PublicKey::parse(public_key)?;
    let earlier = earlier.filter(|it| it.pool == bundle.pool && it.public_key == public_key);
    // What is kept counts against no limit of the bundle's, so it has its own.
    let mut room = 2 * MAX_BYTES;
    let mut seal = |path: &str, value: &Option<Vec<u8>>, kept: Option<&String>| match value {
        Some(value) => key.seal(Destination { node, path }, value),
        None => {
            room = room.checked_sub(kept?.len())?;
            kept.cloned()
        }
    };
    let pull_secret = bundle.pull_secret.as_ref().map(|(pull, value)| {
        let kept = earlier.and_then(|it| it.pull_secret.as_ref());
        let kept =
            kept.filter(|it| it.is_default == pull.is_default).and_then(|it| it.value.as_ref());
        SealedPullSecret { value: seal(SealedPullSecret::PATH, value, kept), ..pull.clone() }
    });
    let files = bundle.files.iter().map(|(file, value)| {
        let kept = earlier.and_then(|all| all.files.iter().find(|it| it.path == file.path));
        let kept = kept.filter(|it| value.is_none() && it.value.is_some());
        let value = seal(&file.path, value, kept.and_then(|it| it.value.as_ref()));
        SealedFile { value, problem: file.problem.clone(), ..kept.unwrap_or(file).clone() }
    });
    let (pool, public_key) = (bundle.pool.clone(), public_key.to_owned());
    let files = files.collect();
    let sealed = SealedSecrets { revision: String::new(), pool, public_key, files, pull_secret };
    Some(SealedSecrets { revision: format!("{}-{}", bundle.version, checksum(&sealed)), ..sealed })
}

/// Drops from a cached MachineOSNode what the manager does not read, so that its memory grows with
/// neither the Secrets nor the drift. Secrets that somebody has edited lose their revision.
pub(super) fn trim(node: &mut MachineOSNode) {
    if let Some(sealed) = &mut node.spec.secrets {
        if !sealed.revision.ends_with(&checksum(sealed)) {
            sealed.revision.clear();
        }
        sealed.files = Vec::new();
        // Whether there is a value still shows.
        sealed
            .pull_secret
            .iter_mut()
            .flat_map(|it| &mut it.value)
            .for_each(|it| *it = String::new());
    }
    if let Some(status) = &mut node.status {
        status.drift.iter_mut().for_each(|drift| drift.items = Vec::new());
        if let Some(secrets) = &mut status.secrets {
            secrets.problems.truncate(1);
            secrets.problems.shrink_to_fit();
        }
    }
}

fn checksum(sealed: &SealedSecrets) -> String {
    short_hash(&json!([sealed.pool, sealed.files, sealed.pull_secret]))
}
