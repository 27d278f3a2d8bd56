//! Whether a host can go from one image to another without a reboot.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use machinist_ignition::Selection;

use super::inventory::{Inventory, Kind, changed};
use super::units::{self, UnitAction};
use super::{MAX_BYTES, MAX_PATHS, Source, steps};
use crate::ssh::{DROP_IN, SSHD_CONFIG};
use crate::{stored, without_controls};

/// These only repeat other entries, or serve the SSH keys.
const NEED_NO_RULE: [&str; 3] = [stored::PATH, crate::units::PRESET, DROP_IN];
const JOURNAL: &str = "/etc/.machinist-live";
const KERNEL_ARGUMENTS: &str = "/usr/lib/bootc/kargs.d/";
const OWN_PROGRAMS: [&str; 2] = ["/usr/libexec/machinist/", "/usr/lib/systemd/system/machinist-"];
const NAMES_SHOWN: usize = 10;

/// An item of a policy's `rollout.live`.
#[derive(Clone, Copy, Debug)]
pub struct Rule<'a> {
    /// A path or a glob.
    pub path: &'a str,
    /// The units to restart.
    pub restart: &'a [String],
    /// The units to reload.
    pub reload: &'a [String],
}

/// A change that needs no reboot. Its text says what happens to the units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Only units that a rule names.
    pub units: BTreeMap<String, UnitAction>,
    /// Those of them that a host may lack before the change, since a changed path defines them.
    pub defined: BTreeSet<String>,
    /// Whether systemd must read its units again.
    pub reloads_systemd: bool,
    /// Whether sshd must read its configuration again, to find the keys.
    pub reloads_sshd: bool,
    /// Of [estimates](super::estimate): why the foundation may make a reboot necessary after all.
    pub doubts: Vec<String>,
}

/// Why a reboot is needed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Reboot {
    #[error("the foundation differs")]
    Foundation,
    #[error("the kernel arguments differ")]
    KernelArguments,
    #[error("this release of machinist did not build both images")]
    OtherBuilder,
    #[error("{} would change, outside /etc and /var", names(.0))]
    Outside(Vec<String>),
    #[error("no rule in rollout.live covers {}", names(.0))]
    Uncovered(Vec<String>),
    #[error("a user, a group or a membership is new")]
    Accounts,
    #[error("{} returns to the foundation's version", without_controls(.0))]
    BackToFoundation(String),
    #[error("{} replaces a directory or becomes one, or a directory of the foundation goes", without_controls(.0))]
    Directory(String),
    #[error("{} has extended attributes", without_controls(.0))]
    Attributes(String),
    #[error("the name {} cannot be recorded", without_controls(.0))]
    Name(String),
    #[error("over {MAX_PATHS} paths or {} MiB would change", MAX_BYTES >> 20)]
    TooLarge,
    #[error("restarting {0} would disturb the node's pods")]
    Disruptive(String),
    #[error("rollout.live: {0}")]
    InvalidRule(String),
}

/// A list for a message, which stays short.
pub fn names(all: &[String]) -> String {
    let shown = Vec::from_iter(all.iter().take(NAMES_SHOWN).map(|it| without_controls(it)));
    match all.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl Plan {
    /// The units that get `action`.
    pub fn units_to(&self, action: UnitAction) -> Vec<String> {
        let units = self.units.iter().filter(|(_, it)| **it == action).map(|(unit, _)| &**unit);
        let sshd = (action == UnitAction::Reload && self.reloads_sshd).then_some("sshd");
        units.chain(sshd).map(str::to_owned).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for action in UnitAction::ALL {
            let units = self.units_to(action);
            if !units.is_empty() {
                parts.push(format!("{} would {}", names(&units), action.verb()));
            }
        }
        match parts.is_empty() {
            true => f.write_str("no unit would restart"),
            false => f.write_str(&parts.join(", and ")),
        }
    }
}

/// Plans the change from `old` to `new`, on a host that has booted `booted`. All three must be on
/// one foundation. If `plan(old, old, new, rules)` succeeds, so does the plan of a host on which
/// `old` was applied live, unless its changes add up to over [`MAX_BYTES`].
pub fn plan(
    booted: &Inventory,
    old: &Inventory,
    new: &Inventory,
    rules: &[Rule],
) -> Result<Plan, Reboot> {
    let (entries, delivered) =
        (changed(&old.entries, &new.entries), changed(&old.delivered, &new.delivered));
    check_usr(&entries)?;
    let mut plan = Plan::default();
    // Accounts cannot be taken back. An account that leaves the config stays on a host anyway.
    if !new.accounts.is_subset(&booted.accounts) {
        new.unknown.as_ref().ok_or(Reboot::Accounts)?;
        plan.doubts.push("a user, a group or a membership is new, unless the base has it".into());
    }
    if entries.len() + delivered.len() > MAX_PATHS || bytes_beyond(booted, new) > MAX_BYTES {
        return Err(Reboot::TooLarge);
    }
    entries.iter().try_for_each(|path| check_path(booted, old, new, path))?;

    let only_keys = old.sshd_config == new.sshd_config;
    plan.reloads_sshd = entries.contains(DROP_IN) || (only_keys && entries.contains(SSHD_CONFIG));
    let needs_rule = |path: &&str| {
        let is_explicit = |side: &Inventory| {
            side.entries.get(*path).is_some_and(|it| !it.is_implied)
                || side.delivered.get(*path).is_some_and(|it| !it.is_implied)
        };
        (is_explicit(old) || is_explicit(new))
            && !NEED_NO_RULE.contains(path)
            && !(only_keys && *path == SSHD_CONFIG)
    };
    let paths = Vec::from_iter(entries.union(&delivered).copied().filter(needs_rule));
    plan.units = follow_rules(&paths, rules)?;
    plan.reloads_systemd = paths.iter().any(|path| units::is_read_by_systemd(path));
    let is_defined = |unit: &&String| paths.iter().any(|path| units::defines(path, unit));
    plan.defined = plan.units.keys().filter(is_defined).cloned().collect();
    let switched = paths.iter().filter_map(|path| units::switched(old, new, path));
    for (unit, switch) in switched {
        let action = plan.units.get_mut(&unit).filter(|action| **action != UnitAction::Reload);
        action.into_iter().for_each(|action| *action = switch.max(*action));
    }
    if old.includes != new.includes {
        plan.doubts.push("the configs that it includes differ".into());
    }
    plan.doubts.extend(paths.iter().filter_map(|path| doubt(old, new, path)).take(NAMES_SHOWN));
    Ok(plan)
}

fn check_usr(changed: &BTreeSet<&str>) -> Result<(), Reboot> {
    let outside = changed.iter().filter(|path| !path.starts_with("/etc/"));
    let outside = Vec::from_iter(outside.map(|path| (*path).to_owned()));
    let has = |start: &str| outside.iter().any(|path| path.starts_with(start));
    if has(KERNEL_ARGUMENTS) {
        Err(Reboot::KernelArguments)
    } else if OWN_PROGRAMS.into_iter().any(has) {
        Err(Reboot::OtherBuilder)
    } else if !outside.is_empty() {
        Err(Reboot::Outside(outside))
    } else {
        Ok(())
    }
}

/// The size of the contents that a host must keep beside its booted image.
fn bytes_beyond(booted: &Inventory, new: &Inventory) -> u64 {
    let entries =
        new.entries.iter().filter(|(path, entry)| booted.entries.get(*path) != Some(entry));
    let payloads: HashSet<_> = booted.delivered.values().map(|entry| &*entry.sha256).collect();
    let delivered = new.delivered.values().filter(|entry| !payloads.contains(&*entry.sha256));
    let sizes = entries.map(|(_, entry)| entry.size).chain(delivered.map(|entry| entry.size));
    sizes.fold(0, u64::saturating_add)
}

fn check_path(
    booted: &Inventory,
    old: &Inventory,
    new: &Inventory,
    path: &str,
) -> Result<(), Reboot> {
    let is_odd = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    if path.contains(is_odd) || path.starts_with(JOURNAL) {
        return Err(Reboot::Name(path.into()));
    }
    // A file and a directory cannot be swapped in one step. The foundation's directories hold files
    // that no inventory lists.
    let entries = || [booted, old, new].into_iter().filter_map(|side| side.entries.get(path));
    let kinds = || entries().flat_map(|entry| [entry.kind, entry.below]);
    let has_directory = kinds().any(|kind| kind == Kind::Directory);
    if entries().any(|entry| entry.below == Kind::Directory)
        || (has_directory && kinds().any(|kind| matches!(kind, Kind::File | Kind::Link)))
    {
        return Err(Reboot::Directory(path.into()));
    }
    match steps::source(booted, new, path) {
        None => Err(Reboot::BackToFoundation(path.into())),
        Some(Source::Entry(entry)) if entry.has_attributes => Err(Reboot::Attributes(path.into())),
        Some(_) => Ok(()),
    }
}

/// The actions of the rules that cover any of `paths`. Each path must have a rule.
fn follow_rules(paths: &[&str], rules: &[Rule]) -> Result<BTreeMap<String, UnitAction>, Reboot> {
    let aliases = Vec::from_iter(paths.iter().map(|path| (*path, units::aliases(path))));
    let mut uncovered = BTreeSet::from_iter(paths.iter().copied());
    let mut actions = BTreeMap::new();
    // A change of keys alone reads no rule, so a faulty one cannot hold up a revocation.
    for rule in rules.iter().filter(|_| !paths.is_empty()) {
        let selection = Selection::new([rule.path]);
        let selection = selection.map_err(|error| Reboot::InvalidRule(error.to_string()))?;
        let mut applies = false;
        for (path, names) in &aliases {
            if names.iter().any(|name| selection.contains(name)) {
                uncovered.remove(path);
                applies = true;
            }
        }
        let reloads = rule.reload.iter().map(|unit| (unit, UnitAction::Reload));
        let restarts = rule.restart.iter().map(|unit| (unit, UnitAction::Restart));
        for (unit, action) in reloads.chain(restarts).filter(|_| applies) {
            if !units::is_valid_in_rule(unit) {
                return Err(Reboot::InvalidRule(format!("{unit:?} is not the name of a unit")));
            } else if action == UnitAction::Restart && units::is_disruptive(unit) {
                return Err(Reboot::Disruptive(unit.clone()));
            }
            let known = actions.entry(unit.clone()).or_insert(action);
            *known = action.max(*known);
        }
    }
    match uncovered.is_empty() {
        true => Ok(actions),
        false => Err(Reboot::Uncovered(uncovered.into_iter().map(str::to_owned).collect())),
    }
}

/// What only the foundation can tell about the change of `path` between two estimates.
fn doubt(old: &Inventory, new: &Inventory, path: &str) -> Option<String> {
    let unknown = [old.unknown.as_ref()?, new.unknown.as_ref()?];
    let is_file = |kind| matches!(kind, Kind::File | Kind::Link);
    let shown = without_controls(path);
    if unknown.iter().any(|paths| paths.contains(path)) {
        Some(format!("what the change of {shown} does depends on the base"))
    } else if is_file(old.kind(path, new)) && !new.entries.contains_key(path) {
        Some(format!("{shown} leaves the config, and the base may have a version of its own"))
    } else {
        None
    }
}
