//! Compares the configured units with the image's: their masks, links, files and drop-ins.

use std::collections::{BTreeMap, BTreeSet};

use machinist_api::node::{DriftChange, DriftItem};
use machinist_layer::live::Kind;

use super::compare::difference;
use super::disk::{Disk, Found, hash};
use super::image::Image;

const UNITS: &str = "/etc/systemd/system";
const RUNTIME_UNITS: &str = "/run/systemd/system";
/// The ends of the names of the folders whose links start units.
const DEPENDENCIES: [&str; 3] = [".wants", ".requires", ".upholds"];

pub(super) fn compare(disk: &mut Disk, image: &Image) -> Vec<DriftItem> {
    let mut changes = BTreeMap::new();
    for unit in &image.units {
        let path = format!("{UNITS}/{unit}");
        let (Some(wanted), Some(found)) = (image.find(disk, &path), disk.find(&path)) else {
            continue;
        };
        let runtime = disk.find(&format!("{RUNTIME_UNITS}/{unit}")).unwrap_or_default();
        // A unit under /etc comes before one under /run.
        let is_masked = is_mask(if found.kind == Kind::Nothing { &runtime } else { &found });
        changes.extend(match (is_mask(&wanted), is_masked) {
            (false, true) => Some((unit.clone(), DriftChange::Masked)),
            (true, false) => Some((unit.clone(), DriftChange::Unmasked)),
            _ => difference(&wanted, &found).map(|change| (path, change)),
        });
    }
    let mut paths = BTreeSet::new();
    for folder in names(disk, image, UNITS).into_iter().filter(|name| holds_parts(image, name)) {
        let folder = format!("{UNITS}/{folder}");
        paths.extend(names(disk, image, &folder).iter().map(|name| format!("{folder}/{name}")));
    }
    for path in paths.into_iter().filter(|path| covers(image, path)) {
        let (Some(wanted), Some(found)) = (image.find(disk, &path), disk.find(&path)) else {
            continue;
        };
        let (name, change) = match (started_unit(&path), difference(&wanted, &found)) {
            (None, Some(change)) => (&*path, change),
            // systemd reads only a link's name, and `systemctl reenable` may spell its target anew.
            (Some(unit), Some(DriftChange::Added)) => (unit, DriftChange::Enabled),
            (Some(unit), Some(DriftChange::Deleted)) => (unit, DriftChange::Disabled),
            _ => continue,
        };
        changes.entry(name.to_owned()).or_insert(change);
    }
    changes.into_iter().map(|(name, change)| DriftItem { name, change }).collect()
}

/// Whether `path` is a configured unit's file, drop-in or link, which [`compare`] reports.
pub(super) fn covers(image: &Image, path: &str) -> bool {
    let Some(inner) = path.strip_prefix(UNITS).and_then(|it| it.strip_prefix('/')) else {
        return false;
    };
    match (inner.split_once('/'), started_unit(path)) {
        (None, _) => image.units.contains(inner),
        (_, Some(unit)) => image.units.contains(unit) || image.units.contains(&template(unit)),
        (Some((folder, name)), None) => {
            holds_parts(image, folder) && name.ends_with(".conf") && !name.contains('/')
        }
    }
}

/// What the host or the image has in a folder.
fn names(disk: &Disk, image: &Image, folder: &str) -> BTreeSet<String> {
    disk.list(folder).into_iter().chain(image.list(disk, folder)).collect()
}

fn holds_parts(image: &Image, folder: &str) -> bool {
    DEPENDENCIES.iter().any(|end| folder.ends_with(end))
        || folder.strip_suffix(".d").is_some_and(|unit| image.units.contains(unit))
}

/// The unit that a link at `path` would start.
fn started_unit(path: &str) -> Option<&str> {
    let (folder, name) = path.rsplit_once('/')?;
    DEPENDENCIES.iter().any(|end| folder.ends_with(end)).then_some(name)
}

/// `a@.service` for `a@1.service`.
fn template(unit: &str) -> String {
    match (unit.split_once('@'), unit.rsplit_once('.')) {
        (Some((prefix, _)), Some((_, suffix))) => format!("{prefix}@.{suffix}"),
        _ => unit.into(),
    }
}

fn is_mask(found: &Found) -> bool {
    found.kind == Kind::Link && found.sha256 == hash(b"/dev/null")
}
