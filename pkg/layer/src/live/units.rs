//! What a changed path means to systemd.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::inventory::{Entry, Inventory, Kind};
use crate::enablement::DEPENDENCIES;
use crate::install::{CONFIG_DIRECTORY, MASK, UnitName};

/// From the files here, podman's generator makes services.
const QUADLETS: &str = "/etc/containers/systemd/";
/// What systemd or one of its generators reads.
const READ_BY_SYSTEMD: [&str; 5] =
    [QUADLETS, "/etc/crypttab", "/etc/fstab", "/etc/systemd/", "/var/usrlocal/lib/systemd/"];
/// The starts of the names of units that hold containers, end the boot, or make its deployments.
const DISRUPTIVE: [&str; 20] = [
    "basic.target",
    "bootc-",
    "dbus",
    "docker.",
    "emergency.",
    "local-fs.target",
    "machinist-",
    "ostree-",
    "rescue.",
    "sysinit.target",
    "systemd-exit.",
    "systemd-factory-reset",
    "systemd-halt.",
    "systemd-hibernate.",
    "systemd-hybrid-sleep.",
    "systemd-kexec.",
    "systemd-poweroff.",
    "systemd-reboot.",
    "systemd-soft-reboot.",
    "systemd-suspend",
];

/// What is done to a unit. If rules ask for several, the last of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UnitAction {
    /// If it runs.
    Reload,
    /// If it runs, has failed, or is a oneshot.
    Restart,
    /// The change disables or masks it.
    Stop,
    /// The change enables or unmasks it. If it runs, it restarts.
    Start,
}

impl UnitAction {
    /// In the order in which they are taken.
    pub const ALL: [Self; 4] = [Self::Stop, Self::Start, Self::Restart, Self::Reload];

    /// As `systemctl` has it.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Reload => "reload",
            Self::Restart => "restart",
            Self::Stop => "stop",
            Self::Start => "start",
        }
    }
}

/// Whether restarting this unit would end pods, the agent or the boot.
pub fn is_disruptive(unit: &str) -> bool {
    DISRUPTIVE.iter().any(|start| unit.starts_with(start))
        || [".mount", ".scope", ".slice"].iter().any(|suffix| unit.ends_with(suffix))
}

/// Whether a rule may name this unit. The policy's CRD has the same test.
pub(super) fn is_valid_in_rule(unit: &str) -> bool {
    UnitName::parse(unit).is_ok_and(|name| {
        unit.starts_with(|first: char| first.is_ascii_alphanumeric())
            && !name.is_template()
            && ["path", "service", "socket", "timer"].contains(&name.suffix())
    })
}

pub(super) fn is_read_by_systemd(path: &str) -> bool {
    READ_BY_SYSTEMD.iter().any(|start| path.starts_with(start))
}

/// The unit that a link at `path` enables.
fn enabled_by(path: &str) -> Option<&str> {
    let (directory, unit) = path.strip_prefix(CONFIG_DIRECTORY)?.rsplit_once('/')?;
    DEPENDENCIES.contains(&directory.rsplit_once('.')?.1).then_some(unit)
}

/// The service of the Quadlet file at `path`, unless the file gives it another name.
fn generated_from(path: &str) -> Option<String> {
    match path.strip_prefix(QUADLETS)?.rsplit('/').next()?.rsplit_once('.')? {
        (name, "container" | "kube") => Some(format!("{name}.service")),
        (name, kind @ ("build" | "image" | "network" | "pod" | "volume")) => {
            Some(format!("{name}-{kind}.service"))
        }
        _ => None,
    }
}

/// Whether `path` holds `unit` or its template, or is what either is generated from.
pub(super) fn defines(path: &str, unit: &str) -> bool {
    let generated = generated_from(path);
    let name =
        generated.as_deref().or(path.rsplit('/').next()).filter(|_| is_read_by_systemd(path));
    let template = UnitName::parse(unit).ok().and_then(|it| it.template());
    name.is_some_and(|name| name == unit || template.is_some_and(|it| it.to_string() == name))
}

/// `path`, and if that enables a unit, the paths of the unit and its template. A rule for any of
/// them covers `path`.
pub(super) fn aliases(path: &str) -> Vec<String> {
    let unit = enabled_by(path).and_then(|unit| UnitName::parse(unit).ok());
    let names = unit.into_iter().flat_map(|unit| [unit.template(), Some(unit)]).flatten();
    names.map(|name| format!("{CONFIG_DIRECTORY}/{name}")).chain([path.to_owned()]).collect()
}

/// The unit that the change of `path` turns on or off.
pub(super) fn switched(
    old: &Inventory,
    new: &Inventory,
    path: &str,
) -> Option<(String, UnitAction)> {
    let [was_there, is_there] =
        [old.kind(path, new), new.kind(path, old)].map(|it| it != Kind::Nothing);
    let generated = generated_from(path);
    let (unit, [was_on, is_on]) = match (generated.as_deref(), enabled_by(path)) {
        (Some(unit), _) => (unit, [was_there, is_there]),
        (None, Some(unit)) => {
            let enables = |(path, entry): (&String, &Entry)| {
                entry.kind != Kind::Nothing && enabled_by(path) == Some(unit)
            };
            (unit, [was_there, is_there || new.entries.iter().any(enables)])
        }
        (None, None) => {
            let unit = path.strip_prefix(CONFIG_DIRECTORY)?.strip_prefix('/')?;
            let mask = hex::encode(Sha256::digest(MASK));
            let is_masked = |side: &Inventory, other: &Inventory| match side.entries.get(path) {
                Some(entry) => entry.kind == Kind::Link && entry.sha256 == mask,
                // `mask: false` is what takes a link of the foundation away.
                None => (other.entries.get(path))
                    .is_some_and(|it| (it.kind, it.below) == (Kind::Nothing, Kind::Link)),
            };
            (unit, [!is_masked(old, new), !is_masked(new, old)])
        }
    };
    let action = if is_on { UnitAction::Start } else { UnitAction::Stop };
    (was_on != is_on).then(|| (unit.to_owned(), action))
}
