//! Makes mounts optional if they need a partition, array or filesystem that the config declares. An
//! image cannot create these devices.
//!
//! A host that Ignition installed has the devices, and must keep mounting them before its services
//! start. Any other host must still boot. So the mounts keep their order, but no target requires
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use machinist_ignition::{Storage, unit};

use crate::contents::Contents;
use crate::install::{self, CONFIG_DIRECTORY, Lookup, UnitFile, UnitName};
use crate::tree::{Shape, Tree};
use crate::{LayerError, StepResult, Subject, about};

const FSTAB: &str = "/etc/fstab";
const DROP_IN: &str = "zz-machinist-optional.conf";
/// systemd does not reach `basic.target` if a mount at one of these paths fails.
const ESSENTIAL: [&str; 4] = ["/etc", "/usr", "/var", "/var/tmp"];
/// Every host has these mounts, whatever the config says about their devices.
const ALWAYS_THERE: [&str; 2] = ["/", "/sysroot"];
/// How many mounts and units may depend on one another in a row.
const MAX_CHAIN: usize = 16;

/// The devices, mounts and units that a host may lack, each with the config section that it needs.
#[derive(Default)]
struct MaybeMissing {
    devices: BTreeMap<String, &'static str>,
    filesystem_paths: BTreeSet<PathBuf>,
    mount_points: BTreeMap<PathBuf, &'static str>,
    units: BTreeMap<String, &'static str>,
}

pub(super) fn make_optional(tree: &mut Tree, storage: &Storage) -> Result<(), LayerError> {
    let mut missing = MaybeMissing::of(storage);
    if missing.devices.is_empty() {
        return Ok(());
    }
    let mut units = configured_units(tree).map_err(about("directory", CONFIG_DIRECTORY))?;
    for _ in 0..MAX_CHAIN {
        let known = missing.mount_points.len() + missing.units.len();
        relax_fstab(tree, &mut missing).map_err(about("file", FSTAB))?;
        let mut unaffected = Vec::new();
        for unit in units {
            match missing.add_unit(&unit).map_err(about("unit", &unit.name))? {
                Some(section) => {
                    relax_unit(tree, &unit, section).map_err(about("unit", &unit.name))?
                }
                None => unaffected.push(unit),
            }
        }
        units = unaffected;
        if known == missing.mount_points.len() + missing.units.len() {
            return Ok(());
        }
    }
    Err(about("config", "storage")(format!(
        "over {MAX_CHAIN} mounts or units depend on one another"
    )))
}

impl MaybeMissing {
    fn of(storage: &Storage) -> Self {
        let mut missing = Self::default();
        let mut add = |section, directory: &str, name: Option<&String>| {
            missing
                .devices
                .extend(name.map(|name| (plain(&format!("{directory}{name}")), section)));
        };
        for disk in &storage.disks {
            add("storage.disks", "", Some(&disk.device));
            for partition in &disk.partitions {
                add("storage.disks", "/dev/disk/by-partlabel/", partition.label.as_ref());
                add("storage.disks", "/dev/disk/by-partuuid/", partition.guid.as_ref());
            }
        }
        for array in &storage.raid {
            for directory in ["/dev/md/", "/dev/", "/dev/disk/by-id/md-name-"] {
                add("storage.raid", directory, Some(&array.name));
            }
        }
        for volume in &storage.luks {
            for directory in ["/dev/mapper/", "/dev/disk/by-id/dm-name-"] {
                add("storage.luks", directory, Some(&volume.name));
            }
        }
        for filesystem in &storage.filesystems {
            add("storage.filesystems", "", Some(&filesystem.device));
            add("storage.filesystems", "/dev/disk/by-label/", filesystem.label.as_ref());
            add("storage.filesystems", "/dev/disk/by-uuid/", filesystem.uuid.as_ref());
        }
        let paths = storage.filesystems.iter().filter_map(|filesystem| filesystem.path.as_deref());
        missing.filesystem_paths = paths.map(PathBuf::from).collect();
        missing
    }

    fn device(&self, source: &str) -> Option<&'static str> {
        let source = plain(source);
        let disk = source.trim_end_matches(|c: char| c.is_ascii_digit());
        let disks = [Some(disk), disk.strip_suffix('p'), disk.strip_suffix("-part")];
        let mut names = [Some(&*source)].into_iter().chain(disks).flatten();
        names.find_map(|name| self.devices.get(name)).copied()
    }

    fn path(&self, path: &str) -> Option<&'static str> {
        Path::new(path).ancestors().find_map(|parent| self.mount_points.get(parent)).copied()
    }

    /// If a mount depends on something that may be missing, records the mount too, and returns the
    /// config section that it needs.
    fn add_mount(&mut self, source: &str, target: &str) -> StepResult<Option<&'static str>> {
        let is_among = |paths: &[&str]| paths.iter().any(|it| Path::new(it) == Path::new(target));
        if is_among(&ALWAYS_THERE) {
            return Ok(None);
        }
        let by_path = self.filesystem_paths.get(Path::new(target)).map(|_| "storage.filesystems");
        let section = self.device(source).or(by_path).or(self.path(source)).or(self.path(target));
        let Some(section) = section else { return Ok(None) };
        if is_among(&ESSENTIAL) {
            return Err(format!(
                "it mounts {source} at {target}, which needs {section}. An image cannot create \
                 that, and a host that lacks it would not boot. If every host has the device, \
                 move this mount from the MachineConfig to the Containerfile or the base image"
            ));
        }
        if target.starts_with('/') {
            self.mount_points.insert(target.into(), section);
        }
        Ok(Some(section))
    }

    /// As [`Self::add_mount`], for a mount unit, a swap unit, or a unit that requires one.
    fn add_unit(&mut self, file: &UnitFile) -> StepResult<Option<&'static str>> {
        let values =
            |section, key| unit::values(file.texts.iter().map(String::as_str), section, key);
        let last = |section, key| values(section, key).pop().unwrap_or_default();
        let words = |key| {
            let lines = values("Unit", key).join(" ");
            lines.split_whitespace().map(String::from).collect::<Vec<_>>()
        };
        let own = match file.name.suffix() {
            "mount" => self.add_mount(&last("Mount", "What"), &last("Mount", "Where"))?,
            "swap" => self.add_mount(&last("Swap", "What"), "")?,
            _ => None,
        };
        let required = ["Requires", "Requisite", "BindsTo"].into_iter().flat_map(words);
        let section = own
            .or_else(|| required.into_iter().find_map(|name| self.unit(&name)))
            .or_else(|| words("RequiresMountsFor").iter().find_map(|path| self.path(path)));
        self.units.extend(section.map(|section| (file.name.to_string(), section)));
        Ok(section)
    }

    fn unit(&self, name: &str) -> Option<&'static str> {
        let (stem, suffix) = name.rsplit_once('.')?;
        // The names of these units are paths, with `-` for each `/`.
        let path = |escaped: &str| format!("/{}", escaped.replace('-', "/").replace(r"\x2d", "-"));
        let by_name = match (stem.split_once('@'), suffix) {
            (None, "mount") => self.path(&path(stem)),
            (None, "device") => self.device(&path(stem)),
            (Some((_, instance)), "service") => self.device(&path(instance)),
            _ => None,
        };
        by_name.or(self.units.get(name).copied())
    }
}

/// Normalises a device's path for comparison. `LABEL=data` becomes its path under `/dev/disk`.
fn plain(source: &str) -> String {
    let source = source.replace(r"\x20", " ").replace(r"\040", " ").to_ascii_lowercase();
    match source.split_once('=') {
        Some((tag @ ("label" | "uuid" | "partlabel" | "partuuid"), value)) => {
            format!("/dev/disk/by-{tag}/{}", value.trim_matches(['"', '\'']))
        }
        _ => source,
    }
}

/// The units that the config writes, changes with a drop-in, or links to a target.
fn configured_units(tree: &mut Tree) -> StepResult<Vec<UnitFile>> {
    let directories = install::SEARCH_PATH.iter().map(|directory| tree.follow(directory));
    let directories = directories.collect::<StepResult<Vec<_>>>()?;
    let mut names = BTreeSet::new();
    for (path, _) in tree.entries() {
        let inside = directories.iter().find_map(|directory| path.strip_prefix(directory).ok());
        let parts = inside.into_iter().flatten().filter_map(|part| part.to_str());
        names.extend(parts.filter_map(|it| UnitName::parse(it.trim_end_matches(".d")).ok()));
    }
    let mut units = Vec::new();
    for name in names {
        if let Lookup::Found(unit) = install::find(tree, &name)? {
            units.push(*unit);
        }
    }
    Ok(units)
}

/// Makes each target that requires `unit` want it instead.
fn relax_unit(tree: &mut Tree, unit: &UnitFile, section: &str) -> StepResult {
    let name = &unit.name;
    let mut is_relaxed = false;
    for directory in tree.list(&tree.follow(CONFIG_DIRECTORY)?) {
        let link = directory.join(name.as_str());
        if directory.to_string_lossy().ends_with(".target.requires")
            && let Some(Shape::Symlink(target)) = tree.shape(&link)
        {
            tree.remove(&link);
            let wants = tree.resolve(directory.with_extension("wants").join(name.as_str()))?;
            tree.link(&wants, &target)?;
            is_relaxed = true;
        }
    }
    // Override `RequiredBy=` too, or presets and `systemctl reenable` would restore the links.
    let required_by = unit.install.required_by.iter().map(String::as_str);
    let (targets, others): (Vec<_>, Vec<_>) = required_by.partition(|it| it.ends_with(".target"));
    if !targets.is_empty() {
        let mut text = format!("[Install]\nWantedBy={}\nRequiredBy=\n", targets.join(" "));
        text.extend(others.iter().map(|other| format!("RequiredBy={other}\n")));
        tree.write(format!("{CONFIG_DIRECTORY}/{name}.d/{DROP_IN}"), 0o644, Contents::of(text))?;
    }
    if is_relaxed || ["mount", "swap"].contains(&name.suffix()) {
        tree.warn(Subject::unit(name), warning(&format!("unit {name}"), section));
    }
    Ok(())
}

fn relax_fstab(tree: &mut Tree, missing: &mut MaybeMissing) -> StepResult {
    let path = tree.follow(FSTAB)?;
    let metadata = tree.entry(&path).map(|entry| entry.metadata);
    if metadata.is_none() && !tree.is_left_to_job(&path) {
        return Ok(());
    }
    let (old, mut new) = (tree.text(&path)?, String::new());
    for line in old.split_inclusive('\n') {
        new += relax_fstab_line(tree, missing, line)?.as_deref().unwrap_or(line);
    }
    if new == old {
        return Ok(());
    }
    let metadata = metadata.ok_or(
        "the Containerfile changes this file, and it mounts a device that an image cannot create. \
         Add the option nofail to such lines, so that a host without the device can boot",
    )?;
    tree.rewrite(&path, &path, Contents::of(new), metadata)
}

/// Returns the line's replacement, if it needs one.
fn relax_fstab_line(
    tree: &mut Tree,
    missing: &mut MaybeMissing,
    line: &str,
) -> StepResult<Option<String>> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [source, target, rest @ ..] = &*fields else { return Ok(None) };
    if source.starts_with('#') {
        return Ok(None);
    }
    let Some(section) = missing.add_mount(source, target)? else { return Ok(None) };
    tree.warn(
        Subject::path(FSTAB),
        warning(&format!("{FSTAB}: the mount of {source} at {target}"), section),
    );
    let (kind, old) = (*rest.first().unwrap_or(&"auto"), *rest.get(1).unwrap_or(&"defaults"));
    let mut options: Vec<_> = old.split(',').collect();
    let is_required =
        |option: &&str| option.starts_with("x-systemd.required-by=") && option.ends_with(".target");
    let is_optional = options.contains(&"nofail") || options.contains(&"noauto");
    if is_optional && !options.iter().any(is_required) {
        return Ok(None);
    }
    options.retain(|option| !is_required(option));
    options.push("nofail");
    let is_share = source.starts_with("//") || (!source.starts_with('/') && source.contains(':'));
    let is_remote = is_share || options.contains(&"_netdev");
    // `nofail` alone would let services write to the mount point before the mount hides it.
    options.push(match kind {
        "swap" => "x-systemd.before=swap.target",
        _ if is_remote => "x-systemd.before=remote-fs.target",
        _ => "x-systemd.before=local-fs.target",
    });
    let start = [*source, *target, kind, &options.join(",")];
    Ok(Some([&start, rest.get(2..).unwrap_or_default()].concat().join(" ") + "\n"))
}

fn warning(subject: &str, section: &str) -> String {
    format!(
        "{subject} needs {section}, which an image cannot create. It is optional in this image: a \
         host without the device waits for systemd's device timeout, and then boots without it"
    )
}
