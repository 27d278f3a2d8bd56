//! Warnings for what an image cannot carry, or a host will not take from it.

use std::collections::BTreeSet;
use std::path::Path;

use super::tree::{Body, EntryRole, Tree};
use super::{Inputs, Subject};
use crate::index::Inode;

/// The top-level directories over which a host mounts other filesystems.
const VOLATILE: [&str; 6] = ["boot", "run", "tmp", "proc", "sys", "dev"];
/// The links that systemd gives every host. A base that has been read shows them itself.
const LINKS_INTO_RUN: [&str; 2] = ["/var/run", "/var/lock"];

pub(super) fn warn(tree: &mut Tree, inputs: &Inputs) {
    for (subject, warning) in skipped_fields(inputs).into_iter().chain(ignored_paths(tree)) {
        tree.warn(subject, warning);
    }
}

fn skipped_fields(inputs: &Inputs) -> Vec<(Subject, String)> {
    let Inputs { config, .. } = inputs;
    let (storage, arguments) = (&config.storage, &config.kernel_arguments);
    let sections = [
        ("storage.disks", storage.disks.is_empty()),
        ("storage.raid", storage.raid.is_empty()),
        ("storage.luks", storage.luks.is_empty()),
        ("storage.filesystems", storage.filesystems.is_empty()),
    ];
    let set = sections.into_iter().filter(|(_, is_empty)| !is_empty);
    let field = |name: &str| Subject::Field(format!("config.{name}"));
    let mut warnings: Vec<_> =
        set.map(|(name, _)| (field(name), format!("{name} is not put into the image"))).collect();
    if !arguments.should_exist.is_empty() || !arguments.should_not_exist.is_empty() {
        warnings.push((
            field("kernelArguments"),
            "config.kernelArguments is not put into the image; use spec.kernelArguments".into(),
        ));
    }
    warnings
}

fn ignored_paths(tree: &mut Tree) -> Vec<(Subject, String)> {
    let is_ostree = tree.stat(Path::new("/sysroot/ostree")).is_some();
    let tops = tree.entries().filter_map(|(path, _)| path.iter().nth(1));
    let mut tops: BTreeSet<String> = tops.map(|top| top.to_string_lossy().into()).collect();
    tops.retain(|top| !["etc", "usr", "var"].contains(&&**top));
    tops.retain(|top| VOLATILE.contains(&&**top) || (is_ostree && !keeps_whole_root(tree)));
    let dropped = |top: &String| match VOLATILE.contains(&top.as_str()) {
        true => format!("/{top} does not reach a host: another filesystem is mounted there"),
        false => format!("/{top} does not reach a host: it is dropped when the image is imported"),
    };
    let mut warnings: Vec<_> =
        tops.iter().map(|top| (Subject::Path(format!("/{top}")), dropped(top))).collect();
    for link in LINKS_INTO_RUN.map(Path::new) {
        let is_unknown = !tree.has_whole_foundation() && tree.below(Path::new("/var")).is_none();
        if is_unknown && tree.entries().any(|(path, _)| path.parent() == Some(link)) {
            let warning = format!("{} does not reach a host: it leads into /run", link.display());
            warnings.push((Subject::path(link), warning));
        }
    }
    for (path, entry) in tree.entries().filter(|(path, _)| !path.starts_with("/var")) {
        let old = tree.below(path).filter(|old| old.inode == Inode::Directory);
        let is_listed = matches!(entry.body, Body::Directory) && entry.role == EntryRole::Explicit;
        if is_listed && old.is_some_and(|old| old.metadata != entry.metadata) {
            let warning = format!(
                "{}: ostree keeps the mode and owner that the base gives it",
                path.display()
            );
            warnings.push((Subject::path(path), warning));
        }
    }
    warnings
}

/// Whether the base enables composefs or a transient root.
fn keeps_whole_root(tree: &mut Tree) -> bool {
    let files =
        ["/etc", "/usr/lib"].map(|top| tree.text(format!("{top}/ostree/prepare-root.conf")));
    let text = files.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or_default();
    let mut section = "";
    text.lines().map(str::trim).any(|line| {
        section = if line.starts_with('[') { line } else { section };
        let (key, value) = line.split_once('=').unwrap_or_default();
        matches!((section, key.trim()), ("[composefs]", "enabled") | ("[root]", "transient"))
            && !["no", "false", "0"].contains(&value.trim())
    })
}
