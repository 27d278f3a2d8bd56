//! What a host does to its files, to go from one image to another.

use std::collections::BTreeSet;

use super::inventory::{Entry, Inventory, Kind, changed};
use crate::ssh::SSHD_CONFIG;

/// Where a path in `/etc` gets its next state from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// From `/usr/etc`, whether or not that has the path.
    Booted,
    /// From the new layer.
    Entry(&'a Entry),
    /// The path goes.
    Nothing,
}

/// The work of one live change.
#[derive(Debug, PartialEq, Eq)]
pub struct Steps<'a> {
    /// The paths in `/etc` that change.
    pub etc: Vec<(&'a str, Source<'a>)>,
    /// If `/var` changes: the manifest's lines for what is new or different, and for its parents.
    pub manifest: Option<String>,
    /// The lines for the IDs that the host must newly have.
    pub accounts: String,
    /// Whether sshd's configuration changes.
    pub changes_sshd: bool,
    /// Whether any SSH key changes.
    pub changes_keys: bool,
}

impl<'a> Steps<'a> {
    /// From `old` to `new`, on a host that has booted `booted`. `new` must be an image that has been
    /// in effect in this boot, or that has a [plan](super::plan).
    pub fn between(booted: &Inventory, old: &'a Inventory, new: &'a Inventory) -> Self {
        let paths = changed(&old.entries, &new.entries).into_iter();
        let etc = paths.filter(|path| path.starts_with("/etc/"));
        let etc = Vec::from_iter(etc.filter_map(|path| Some((path, source(booted, new, path)?))));
        let delivered = changed(&old.delivered, &new.delivered);
        let present = delivered.iter().filter(|path| new.delivered.contains_key(**path));
        let with_parents = present.flat_map(|&path| {
            path.match_indices('/').map(move |(end, _)| &path[..end]).chain([path])
        });
        let lines = BTreeSet::from_iter(with_parents).into_iter();
        let lines = lines.filter_map(|path| Some(&*new.delivered.get(path)?.lines));
        let checks = new.account_checks.difference(&old.account_checks);
        Self {
            changes_sshd: etc.iter().any(|(path, _)| path.starts_with("/etc/ssh/sshd_config")),
            etc,
            manifest: (!delivered.is_empty()).then(|| lines.collect()),
            accounts: checks.map(|line| format!("{line}\n")).collect(),
            changes_keys: old.keys != new.keys,
        }
    }
}

/// `None` if the path returns to a version of the foundation that the booted image hides.
pub(super) fn source<'a>(booted: &Inventory, new: &'a Inventory, path: &str) -> Option<Source<'a>> {
    match (booted.entries.get(path), new.entries.get(path)) {
        (booted, new) if booted == new => Some(Source::Booted),
        (_, Some(entry)) if entry.kind == Kind::Nothing => Some(Source::Nothing),
        (_, Some(entry)) => Some(Source::Entry(entry)),
        (Some(Entry { below: Kind::Nothing, .. }), None) => Some(Source::Nothing),
        // The last key has gone. Until the next boot, the line that led to it matches no file.
        _ if path == SSHD_CONFIG && booted.sshd_config.is_none() => Some(Source::Booted),
        _ => None,
    }
}
