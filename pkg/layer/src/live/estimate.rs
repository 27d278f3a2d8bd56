//! The inventory that a config would have, as far as that can be told without its foundation.

use std::collections::BTreeSet;
use std::path::Path;

use machinist_ignition::Selection;
use sha2::{Digest, Sha256};

use super::inventory::{Entry, Inventory, Kind};
use crate::index::Filesystem;
use crate::tree::{Body, Tree};
use crate::{Inputs, Stage, Supplied, apply, check};

/// Every ostree system has these links.
const LINKS: [(&str, &str); 4] =
    [("/home", "var/home"), ("/mnt", "var/mnt"), ("/root", "var/roothome"), ("/srv", "var/srv")];
/// Some have these too.
const LIKELY_LINKS: [(&str, &str); 2] = [("/opt", "/var/opt"), ("/usr/local", "/var/usrlocal")];

/// An inventory that is only good for a [plan](super::plan) to or from another estimate. `None` if
/// no foundation could take the config.
pub fn estimate(inputs: &Inputs) -> Option<Inventory> {
    let (filesystem, supplied) = (Filesystem::default(), Supplied::default());
    let mut config = inputs.config.clone();
    check::empty_unfetched(&mut config, &supplied);
    let mut tree = Tree::new(&filesystem, Stage::Incomplete, &supplied);
    for (path, target) in LINKS.iter().chain(&LIKELY_LINKS) {
        tree.link(Path::new(path), Path::new(target)).ok()?;
    }
    let allowed_secrets = Some(&Selection::ALL);
    let offline = Inputs { config: &config, stage: Stage::Incomplete, allowed_secrets, ..*inputs };
    apply(&mut tree, &offline, &supplied).ok()?;
    let Body::File(json) = &tree.entry(Path::new(Inventory::PATH))?.body else { return None };
    let mut inventory = Inventory::parse(&json.to_vec().ok()?)?;

    // The tree has not seen remote contents, the base's owners or the base's units. So whatever the
    // config says of a path counts as part of its contents.
    let mut unknown = BTreeSet::new();
    for (path, declared) in inputs.config.entries().iter().filter(|it| it.0.starts_with('/')) {
        let place = tree.resolve(path).ok()?.to_string_lossy().into_owned();
        if LIKELY_LINKS.iter().any(|(link, _)| Path::new(path).starts_with(link)) {
            unknown.insert(place.clone());
        }
        let hash = hex::encode(Sha256::digest(declared.to_string()));
        if let Some(delivered) = inventory.delivered.get_mut(&place) {
            delivered.lines += &hash;
            continue;
        }
        if place == crate::ssh::SSHD_CONFIG {
            inventory.sshd_config.get_or_insert_default().sha256 += &hash;
        }
        let entry = inventory.entries.entry(place.clone()).or_insert_with(|| {
            unknown.insert(place);
            Entry { kind: Kind::File, ..Entry::default() }
        });
        entry.declared = hash;
    }
    // Such a file is a new version of the base's, with whatever attributes that has.
    let files = inputs.config.storage.files.iter();
    let amended =
        files.filter(|file| file.contents.source.is_none() && file.overwrite != Some(true));
    unknown.extend(amended.filter(|it| it.path.starts_with("/etc/")).map(|it| it.path.clone()));
    let includes = serde_json::json!(inputs.config.ignition.config).to_string();
    Some(Inventory { unknown: Some(unknown), includes, ..inventory })
}
