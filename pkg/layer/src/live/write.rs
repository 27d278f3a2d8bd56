//! Puts the inventory into a config layer, with the script and the units for live changes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::inventory::{Delivered, Entry, Inventory, Kind};
use crate::contents::Contents;
use crate::delivery::{self, EARLY_MANIFEST, MANIFEST, PAYLOADS};
use crate::index::{Inode, Metadata};
use crate::ssh::{KEYS, SSHD_CONFIG};
use crate::storage::ConfiguredPaths;
use crate::tree::{Body, EntryRole, Shape, Tree};
use crate::{LayerError, StepResult, about, sysusers};

const SCRIPTS: [(&str, u32, &str); 2] = [
    ("live", 0o755, include_str!("../../host/live")),
    ("journal.sh", 0o644, include_str!("../../host/journal.sh")),
];
const UNITS: [(&str, &str); 2] = [
    ("machinist-live.service", include_str!("../../host/machinist-live.service")),
    ("machinist-live-undo.service", include_str!("../../host/machinist-live-undo.service")),
];
/// Other fields of the inventory stand for these.
const DERIVED: [&str; 7] =
    ["/var", KEYS, MANIFEST, EARLY_MANIFEST, PAYLOADS, sysusers::CONFIG, sysusers::CHECKS];

/// The layer's `sshd_config` so far.
pub(crate) fn sshd_config(tree: &Tree) -> Option<Entry> {
    entry(tree, Path::new(SSHD_CONFIG)).filter(|_| tree.entry(Path::new(SSHD_CONFIG)).is_some())
}

/// This comes last, since the inventory lists all the rest.
pub(crate) fn write(
    tree: &mut Tree,
    listed: &ConfiguredPaths,
    sshd_config: Option<Entry>,
) -> Result<(), LayerError> {
    delivery::write_programs(tree, &SCRIPTS, &UNITS).map_err(about("unit", UNITS[0].0))?;
    make_mount_point(tree).map_err(about("directory", KEYS))?;
    let written = take_inventory(tree, listed).and_then(|inventory| {
        let json = serde_json::to_vec(&Inventory { sshd_config, ..inventory });
        tree.write(Inventory::PATH, 0o600, Contents::of(json.map_err(|it| it.to_string())?))
    });
    written.map_err(about("file", Inventory::PATH))
}

/// The first key arrives by a mount over this directory.
fn make_mount_point(tree: &mut Tree) -> StepResult {
    let keys = tree.follow(KEYS)?;
    if tree.stat(&keys).is_some() {
        return Ok(());
    }
    tree.put(&keys, Body::Directory, Metadata::DIRECTORY, EntryRole::Explicit)
}

fn take_inventory(tree: &mut Tree, listed: &ConfiguredPaths) -> StepResult<Inventory> {
    let paths = tree.changed().filter(|path| !DERIVED.iter().any(|it| path.starts_with(it)));
    let entries =
        paths.filter_map(|path| Some((path.to_string_lossy().into(), entry(tree, path)?)));
    let entries = entries.collect();
    let mut keys = BTreeMap::new();
    for path in tree.list(&tree.follow(KEYS)?) {
        let user = path.file_name().unwrap_or_default().to_string_lossy().into();
        keys.insert(user, tree.text(&path)?);
    }
    let lines = |path| -> StepResult<BTreeSet<String>> {
        Ok(own_text(tree, path)?.lines().map(str::to_owned).collect())
    };
    Ok(Inventory {
        format: Inventory::FORMAT,
        entries,
        delivered: delivered(tree, listed)?,
        keys,
        accounts: lines(sysusers::CONFIG)?,
        account_checks: lines(sysusers::CHECKS)?,
        ..Inventory::default()
    })
}

/// `None` for a directory that changes nothing that a live change could follow.
fn entry(tree: &Tree, path: &Path) -> Option<Entry> {
    let below = tree.below(path).map_or(Kind::Nothing, |found| match found.inode {
        Inode::Directory => Kind::Directory,
        Inode::Symlink(_) => Kind::Link,
        Inode::File { .. } | Inode::Special => Kind::File,
    });
    let Some(own) = tree.entry(path) else { return Some(Entry { below, ..Entry::default() }) };
    let is_implied = own.role == EntryRole::Parent;
    let (kind, contents) = match &own.body {
        Body::Directory if below == Kind::Directory => return None,
        Body::Directory if is_implied && !path.starts_with("/etc/") => return None,
        Body::Directory => (Kind::Directory, None),
        Body::File(contents) => (Kind::File, Some(contents.clone())),
        Body::Symlink(target) => {
            (Kind::Link, Some(Contents::of(target.as_os_str().as_encoded_bytes().to_vec())))
        }
    };
    let (size, sha256) = contents.map(|it| (it.size(), it.sha256())).unwrap_or_default();
    let has_attributes = !own.attributes.is_empty();
    let Metadata { mode, uid, gid } = own.metadata;
    Some(Entry {
        kind,
        mode,
        uid,
        gid,
        size,
        sha256,
        is_implied,
        has_attributes,
        below,
        ..Entry::default()
    })
}

fn delivered(tree: &Tree, listed: &ConfiguredPaths) -> StepResult<BTreeMap<String, Delivered>> {
    let mut delivered = BTreeMap::<String, Delivered>::new();
    for line in own_text(tree, MANIFEST)?.lines() {
        let [.., sha256, path] = Vec::from_iter(line.split('\t'))[..] else { continue };
        let entry = delivered.entry(path.into()).or_default();
        entry.lines += &format!("{line}\n");
        match tree.shape(&tree.resolve(format!("{PAYLOADS}/{sha256}"))?) {
            Some(Shape::File { size }) => (entry.size, entry.sha256) = (size, sha256.into()),
            _ => entry.is_implied = !listed.contains_key(Path::new(path)),
        }
    }
    Ok(delivered)
}

/// The text of a file that the layer itself has written, or nothing.
fn own_text(tree: &Tree, path: &str) -> StepResult<String> {
    match tree.entry(&tree.resolve(path)?).map(|entry| &entry.body) {
        Some(Body::File(contents)) => Ok(String::from_utf8_lossy(&contents.to_vec()?).into()),
        _ => Ok(String::new()),
    }
}
