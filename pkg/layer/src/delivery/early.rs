//! Services with `DefaultDependencies=no` may start before the normal delivery at boot. If such a
//! service names a delivered file, it is ordered after an early pass. If it must start before
//! `/var` is mounted, the config is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::manifest::Lines;
use super::{EARLY_UNIT, UNIT_DIRECTORY};
use crate::contents::Contents;
use crate::install::{CONFIG_DIRECTORY, SEARCH_PATH};
use crate::tree::Tree;
use crate::{LayerError, StepResult, about};

/// Name prefixes of the units that the early pass, or the mount of `/var`, may wait for.
const BEFORE_VAR: [&str; 20] = [
    "blockdev@",
    "cryptsetup",
    "dev-",
    "local-fs-pre.target",
    "lvm2-",
    "multipathd",
    "ostree-remount.service",
    "sysroot.mount",
    "systemd-cryptsetup",
    "systemd-fsck",
    "systemd-growfs",
    "systemd-journald.socket",
    "systemd-makefs",
    "systemd-remount-fs.service",
    "systemd-repart.service",
    "systemd-sysusers.service",
    "systemd-tmpfiles-setup-dev",
    "systemd-udev",
    "systemd-veritysetup",
    "veritysetup",
];
/// A unit's script may run other programs, so the early pass delivers all of these directories.
const PROGRAM_DIRECTORIES: [&str; 2] = ["/usr/local", "/opt"];
const LOCAL_UNITS: &str = "/usr/local/lib/systemd";
const RECORDS: &str = "/var/lib/machinist";

/// The `(key, value)` lines of each unit that the config writes, amends or enables.
type Units = BTreeMap<String, Vec<(String, String)>>;

/// Orders early services after the early pass, and returns the paths that the pass delivers.
pub(super) fn order_units(tree: &mut Tree, lines: &Lines) -> Result<BTreeSet<PathBuf>, LayerError> {
    if lines.values().all(|line| line.is_directory) {
        return Ok(BTreeSet::new());
    }
    let about_pass = || about("unit", EARLY_UNIT);
    refuse_unit_files(tree, lines).map_err(about("directory", LOCAL_UNITS))?;
    let units = read_units(tree).map_err(about("directory", CONFIG_DIRECTORY))?;
    let mut needs = BTreeMap::new();
    for (name, settings) in units.iter().filter(|(name, it)| is_early_service(name, it)) {
        let named = named_files(tree, settings, lines);
        if !named.is_empty() {
            needs.insert(name, named);
        }
    }
    let named: BTreeSet<&Path> = needs.values().flatten().map(PathBuf::as_path).collect();
    let too_early = too_early(&units, &named);
    for (name, files) in &needs {
        if let (Some(other), Some(file)) = (too_early.get(name.as_str()), files.first()) {
            return Err(about("unit", name)(format!(
                "it needs {}, but starts no later than {other}, when /var may not be mounted; put \
                 the file under /etc or /usr/bin",
                file.display()
            )));
        }
        let text = format!("[Unit]\nWants={EARLY_UNIT}\nAfter={EARLY_UNIT}\n");
        write_drop_in(tree, name, text).map_err(about("unit", name))?;
    }
    if named.is_empty() {
        return Ok(BTreeSet::new());
    }
    // Skip paths that would need quoting in a unit file. A symbolic link may have led to one.
    let is_plain = |path: &&str| !path.contains([' ', '"', '\'', '\\', '%']);
    let mounts = named.iter().filter_map(|path| path.parent()?.to_str()).filter(is_plain);
    let mounts: BTreeSet<_> = mounts.map(|path| format!("RequiresMountsFor={path}\n")).collect();
    let text = format!("[Unit]\n{}", String::from_iter(mounts));
    write_drop_in(tree, EARLY_UNIT, text).map_err(about_pass())?;

    let programs: Vec<_> = PROGRAM_DIRECTORIES.iter().flat_map(|path| tree.follow(path)).collect();
    let is_program = |path: &&Path| programs.iter().any(|directory| path.starts_with(directory));
    let files = lines.keys().map(PathBuf::as_path).filter(is_program).chain(named);
    Ok(files.flat_map(Path::ancestors).map(PathBuf::from).collect())
}

fn write_drop_in(tree: &mut Tree, unit: &str, text: String) -> StepResult {
    tree.write(format!("{UNIT_DIRECTORY}/{unit}.d/00-machinist.conf"), 0o644, Contents::of(text))
}

fn refuse_unit_files(tree: &mut Tree, lines: &Lines) -> StepResult {
    if lines.contains_key(&tree.follow(LOCAL_UNITS)?) {
        return Err("systemd reads it before it is delivered, so a node would run the units of \
                    its previous image; use /etc/systemd"
            .into());
    }
    Ok(())
}

fn read_units(tree: &mut Tree) -> StepResult<Units> {
    let directories: Vec<_> = SEARCH_PATH.iter().flat_map(|path| tree.follow(path)).collect();
    let inside = |path: &'_ Path| {
        directories.iter().find_map(|it| path.strip_prefix(it).ok()).map(Path::to_path_buf)
    };
    let mut names = BTreeSet::new();
    for path in tree.entries().filter_map(|(path, _)| inside(path)) {
        // A unit, its drop-in directory, or the link that enables it.
        let steps = path.iter().filter_map(|name| name.to_str());
        names.extend(steps.map(|name| name.strip_suffix(".d").unwrap_or(name).to_owned()));
    }
    let mut units = Units::new();
    for name in names {
        let mut candidates = directories.iter().map(|directory| directory.join(&name));
        let mut files = Vec::from_iter(candidates.find(|path| tree.stat(path).is_some()));
        for directory in directories.iter().rev() {
            files.extend(tree.list(&directory.join(format!("{name}.d"))));
        }
        let mut settings = Vec::new();
        for file in files {
            let text = tree.text(file)?;
            let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
            let text = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
            let pairs = text.lines().filter_map(|line| line.split_once('='));
            settings.extend(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())));
        }
        units.insert(name, settings);
    }
    Ok(units)
}

fn is_early_service(name: &str, settings: &[(String, String)]) -> bool {
    let last = settings.iter().rfind(|(key, _)| key == "DefaultDependencies");
    let is_false = |value: &str| ["0", "no", "n", "false", "f", "off"].contains(&value);
    name.ends_with(".service") && last.is_some_and(|(_, it)| is_false(&it.to_ascii_lowercase()))
}

/// The delivered files and links that `settings` mention.
fn named_files(tree: &Tree, settings: &[(String, String)], lines: &Lines) -> BTreeSet<PathBuf> {
    let mut paths = Vec::new();
    for (key, value) in settings {
        if ["Description", "Documentation", "ExecStop", "ExecStopPost"].contains(&&**key) {
            continue;
        }
        for word in value.split(|c: char| c.is_whitespace() || "\"'=;,:()<>|&".contains(c)) {
            let word = word.trim_start_matches(['-', '@', '+', '!']);
            if word.starts_with('/') {
                paths.push(word.to_owned());
            } else if key.starts_with("Exec") {
                paths.extend(["bin", "sbin"].map(|it| format!("/usr/local/{it}/{word}")));
            }
        }
    }
    // A delivered link may be the path's last name, or any of its parents.
    let steps = paths.iter().flat_map(|path| Path::new(path).ancestors());
    let places = steps.flat_map(|path| [tree.resolve(path), tree.follow(path)]).flatten();
    places.filter(|place| lines.get(place).is_some_and(|line| !line.is_directory)).collect()
}

/// Finds the units that the early pass waits for, directly or through ordering. Maps each to the
/// mount or early unit that it precedes.
fn too_early<'a>(units: &'a Units, named: &BTreeSet<&Path>) -> BTreeMap<&'a str, &'a str> {
    let mut earlier: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, settings) in units {
        earlier.entry(name).or_default();
        for (key, value) in settings {
            for other in value.split_whitespace() {
                match &**key {
                    "Before" => earlier.entry(other).or_default().push(name),
                    "After" => earlier.entry(name).or_default().push(other),
                    _ => {}
                }
            }
        }
    }
    let is_awaited = |name: &str| match name.strip_suffix(".mount") {
        Some(stem) if name != "sysroot.mount" => {
            let point = Path::new("/").join(stem.replace('-', "/").replace(r"\x2d", "-"));
            named.iter().chain([&Path::new(RECORDS)]).any(|path| path.starts_with(&point))
        }
        _ => BEFORE_VAR.iter().any(|start| name.starts_with(start)),
    };
    let awaited = earlier.keys().filter(|name| is_awaited(name));
    let mut pending: Vec<_> = awaited.map(|name| (*name, *name)).collect();
    let mut found = BTreeMap::new();
    while let Some((name, cause)) = pending.pop() {
        if !found.contains_key(name) {
            found.insert(name, cause);
            pending.extend(earlier.get(name).into_iter().flatten().map(|other| (*other, cause)));
        }
    }
    found
}
