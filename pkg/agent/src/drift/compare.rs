//! Compares files, links and directories with the image's.

use std::collections::{BTreeMap, HashMap};

use machinist_api::node::{DriftChange, DriftItem};
use machinist_layer::live::Kind;

use super::disk::{Disk, Found};
use super::image::Image;
use super::units;
use crate::accounts::Database;

/// The most telling difference.
pub(super) fn difference(image: &Found, host: &Found) -> Option<DriftChange> {
    match (image.kind, host.kind) {
        (Kind::Nothing, Kind::Nothing) => None,
        (Kind::Nothing, _) => Some(DriftChange::Added),
        (_, Kind::Nothing) => Some(DriftChange::Deleted),
        _ if (image.kind, &image.sha256) != (host.kind, &host.sha256) => {
            Some(DriftChange::Modified)
        }
        _ if image.mode != host.mode && image.kind != Kind::Link => Some(DriftChange::ModeChanged),
        _ if (image.uid, image.gid) != (host.uid, host.gid) => Some(DriftChange::OwnerChanged),
        _ => None,
    }
}

/// Any such difference is a local edit to ostree, and so hides each later image's version.
pub(super) fn etc(disk: &mut Disk, image: &Image) -> Vec<DriftItem> {
    let paths = image.paths.iter().filter(|path| !units::covers(image, path));
    let compare = |path: &String| {
        let wanted = image.find(disk, path)?;
        // A link in the path has led the file elsewhere.
        if wanted.kind == Kind::Nothing && !image.has_changed(path) {
            return None;
        }
        Some(DriftItem { name: path.clone(), change: difference(&wanted, &disk.find(path)?)? })
    };
    paths.filter_map(compare).collect()
}

/// Only what delivery at boot would put right counts. `pkg/layer/src/delivery/manifest.rs` describes
/// the lines.
pub(super) fn var(disk: &mut Disk, image: &Image) -> Vec<DriftItem> {
    let (mut changes, mut users, mut groups) = (BTreeMap::new(), HashMap::new(), HashMap::new());
    for line in image.manifest.lines() {
        let fields = Vec::from_iter(line.split('\t'));
        let [action, _, mode, user, group, stated, sha256, path] = fields[..] else { continue };
        let kind = match action {
            "file" => Kind::File,
            "link" => Kind::Link,
            // A parent or a home that the configuration says nothing about.
            _ if stated == "-" && (user == "-" || action == "home") => continue,
            _ => Kind::Directory,
        };
        let Some(found) = disk.find(path) else { continue };
        let mut wanted = found.clone();
        if stated.contains('c') {
            (wanted.kind, wanted.sha256) = (kind, sha256.into());
        } else if found.kind == Kind::Link {
            // The host's own link stands in for the entry, and has no mode to compare.
            continue;
        } else if found.kind == Kind::Nothing || kind == Kind::Directory {
            wanted.kind = kind;
        }
        let mode = u32::from_str_radix(mode, 8).ok().filter(|_| stated.contains('m'));
        let uid = *users.entry(user).or_insert_with(|| disk.host.account_id(Database::Users, user));
        let gid =
            *groups.entry(group).or_insert_with(|| disk.host.account_id(Database::Groups, group));
        wanted.mode = mode.unwrap_or(found.mode);
        wanted.uid = uid.filter(|_| stated.contains('u')).unwrap_or(found.uid);
        wanted.gid = gid.filter(|_| stated.contains('g')).unwrap_or(found.gid);
        if let Some(change) = difference(&wanted, &found) {
            changes.entry(path).or_insert(change);
        }
    }
    changes.into_iter().map(|(path, change)| DriftItem { name: path.into(), change }).collect()
}
