//! Delivery at boot. A host takes `/var` from an image only when it is installed, so the entries
//! there travel under `/usr`, with a manifest and the script in `host/` that puts them in place.

mod early;
mod listed;
mod manifest;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(crate) use self::manifest::PAYLOADS;
use crate::accounts::Accounts;
use crate::contents::Contents;
use crate::storage::ConfiguredPaths;
use crate::tree::Tree;
use crate::{LayerError, StepResult, about};

pub(crate) const MANIFEST: &str = "/usr/lib/machinist/manifest";
pub(crate) const EARLY_MANIFEST: &str = "/usr/lib/machinist/manifest-early";
const PROGRAM_DIRECTORY: &str = "/usr/libexec/machinist";
const UNIT_DIRECTORY: &str = "/usr/lib/systemd/system";
const EARLY_UNIT: &str = "machinist-deliver-early.service";

const SCRIPTS: [(&str, u32, &str); 6] = [
    ("deliver", 0o755, include_str!("../../host/deliver")),
    ("accounts.sh", 0o644, include_str!("../../host/accounts.sh")),
    ("attempt.sh", 0o644, include_str!("../../host/attempt.sh")),
    ("files.sh", 0o644, include_str!("../../host/files.sh")),
    ("migrate.sh", 0o644, include_str!("../../host/migrate.sh")),
    ("sshd.sh", 0o644, include_str!("../../host/sshd.sh")),
];
const UNITS: [(&str, &str); 2] = [
    ("machinist-deliver.service", include_str!("../../host/machinist-deliver.service")),
    (EARLY_UNIT, include_str!("../../host/machinist-deliver-early.service")),
];

/// Writes the manifest and the boot step. An image with nothing to deliver needs them too, to
/// remove what earlier images delivered.
pub(crate) fn write(
    tree: &mut Tree,
    accounts: &mut Accounts,
    listed: &ConfiguredPaths,
    homes: &BTreeSet<PathBuf>,
) -> Result<(), LayerError> {
    let lines = manifest::lines(tree, accounts, listed, homes)?;
    let early = early::order_units(tree, &lines)?;
    // Only root may read the manifest, since a short secret can be guessed from its hash.
    let text: String = lines.values().map(|line| &*line.text).collect();
    tree.write(MANIFEST, 0o600, Contents::of(text)).map_err(about("file", MANIFEST))?;
    if !early.is_empty() {
        let text: String = early.iter().filter_map(|path| Some(&*lines.get(path)?.text)).collect();
        let written = tree.write(EARLY_MANIFEST, 0o600, Contents::of(text));
        written.map_err(about("file", EARLY_MANIFEST))?;
    }
    write_programs(tree, &SCRIPTS, &UNITS).map_err(about("unit", UNITS[0].0))?;
    // Take `/var` out of a bootc image. An installation would copy those entries with numeric
    // owners and no delivery record, and `bootc container lint` warns about them. Other bases are
    // never installed, so they keep the entries.
    if tree.below(Path::new("/sysroot")).is_some() {
        tree.withdraw_within(Path::new("/var"));
    }
    Ok(())
}

/// Writes scripts, each with its name and mode, and units that start in every boot.
pub(crate) fn write_programs(
    tree: &mut Tree,
    scripts: &[(&str, u32, &'static str)],
    units: &[(&str, &'static str)],
) -> StepResult {
    for &(name, mode, text) in scripts {
        tree.write(format!("{PROGRAM_DIRECTORY}/{name}"), mode, Contents::of(text))?;
    }
    for &(name, text) in units {
        tree.write(format!("{UNIT_DIRECTORY}/{name}"), 0o644, Contents::of(text))?;
        want(tree, "sysinit.target", name)?;
    }
    Ok(())
}

/// The link is under /usr, where neither presets nor a host's changes to /etc remove it.
pub(crate) fn want(tree: &mut Tree, target: &str, unit: &str) -> StepResult {
    let link = tree.reserve(format!("{UNIT_DIRECTORY}/{target}.wants/{unit}"))?;
    tree.link(&link, &Path::new("..").join(unit))
}
