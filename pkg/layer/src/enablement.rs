//! Makes and removes links as `systemctl enable` and `disable` do. Presets alone are not enough,
//! since systemd applies them only at a host's first boot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use machinist_ignition::unit::Install;

use super::install::{self, CONFIG_DIRECTORY, Lookup, MASK, SEARCH_PATH};
use super::install::{UnitFile, UnitName};
use super::tree::{Shape, Tree};
use super::{LayerError, StepResult, Subject, about};

/// Templates can name new instances of one another without end.
const MAX_ALSO: usize = 100;
/// The suffixes of the directories for `WantedBy=`, `RequiredBy=` and `UpheldBy=`.
pub(crate) const DEPENDENCIES: [&str; 3] = ["wants", "requires", "upholds"];

/// Applies `switches`. Units are disabled first, so that an alias can move to another unit.
pub(super) fn apply(
    tree: &mut Tree,
    switches: &BTreeMap<UnitName, bool>,
) -> Result<(), LayerError> {
    let mut disabled = BTreeSet::new();
    for name in switches.iter().filter(|(_, enabled)| !**enabled).map(|(name, _)| name) {
        let family = with_also(tree, name, switches).map_err(about("unit", name))?;
        disabled.extend(family.into_iter().map(|(name, _)| name));
    }
    if !disabled.is_empty() {
        disable(tree, &disabled).map_err(about("directory", CONFIG_DIRECTORY))?;
    }
    for name in switches.iter().filter(|(_, enabled)| **enabled).map(|(name, _)| name) {
        enable(tree, name, switches).map_err(about("unit", name))?;
    }
    Ok(())
}

/// `name` and the units that its `Also=` leads to, except those that the config enables or
/// disables.
fn with_also(
    tree: &mut Tree,
    name: &UnitName,
    switches: &BTreeMap<UnitName, bool>,
) -> StepResult<Vec<(UnitName, Lookup)>> {
    let (mut family, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending = vec![name.clone()];
    while let Some(name) = pending.pop() {
        let lookup = install::find(tree, &name)?;
        let Lookup::Found(unit) = &lookup else {
            family.push((name, lookup));
            continue;
        };
        let also = names(tree, &unit.name, &unit.install.also).into_iter();
        pending
            .extend(also.filter(|also| !switches.contains_key(also) && seen.insert(also.clone())));
        if seen.len() > MAX_ALSO {
            return Err(format!("Also= leads to over {MAX_ALSO} units"));
        }
        family.push((unit.name.clone(), lookup));
    }
    Ok(family)
}

fn enable(tree: &mut Tree, asked: &UnitName, switches: &BTreeMap<UnitName, bool>) -> StepResult {
    for (position, (name, lookup)) in with_also(tree, asked, switches)?.iter().enumerate() {
        match lookup {
            Lookup::Missing if !tree.has_whole_foundation() => {}
            // A generator, such as Quadlet, may make the unit at boot.
            Lookup::Missing if position == 0 => tree.warn(
                Subject::unit(asked),
                format!(
                    "unit {name} cannot be enabled: it has no contents and is not in the image"
                ),
            ),
            Lookup::Missing => {
                tree.warn(
                    Subject::unit(asked),
                    format!("unit {asked}: Also= names {name}, which is not in the image"),
                );
            }
            Lookup::Masked => tree
                .warn(Subject::unit(asked), format!("unit {name} cannot be enabled: it is masked")),
            Lookup::Found(unit) => {
                link_aliases(tree, unit)?;
                link_dependencies(tree, unit)?;
                if position == 0 && unit.install == Install::default() {
                    tree.warn(
                        Subject::unit(asked),
                        format!(
                            "unit {name} cannot be enabled: it has no [Install] section with \
                         WantedBy=, RequiredBy=, Alias= or Also="
                        ),
                    );
                }
            }
        }
    }
    Ok(())
}

fn link_dependencies(tree: &mut Tree, unit: &UnitFile) -> StepResult {
    let install = &unit.install;
    let default = install.default_instance.as_ref().map(|word| unit.name.expand(word));
    let name = unit.name.instantiate(default.transpose()?.as_deref())?;
    let lists = [&install.wanted_by, &install.required_by, &install.upheld_by];
    for (words, suffix) in lists.into_iter().zip(DEPENDENCIES) {
        for dependent in names(tree, &name, words) {
            if name.is_template() && dependent.is_plain() {
                tree.warn(
                    Subject::unit(&name),
                    format!(
                        "unit {name} cannot be enabled for {dependent}: it is a template with no \
                     DefaultInstance="
                    ),
                );
                continue;
            }
            let path = tree.resolve(format!("{CONFIG_DIRECTORY}/{dependent}.{suffix}/{name}"))?;
            tree.link(&path, &unit.path)?;
        }
    }
    Ok(())
}

fn link_aliases(tree: &mut Tree, unit: &UnitFile) -> StepResult {
    let name = &unit.name;
    for alias in names(tree, name, &unit.install.alias) {
        let alias = alias.instantiate(name.instance())?;
        if alias == *name {
            continue;
        }
        let path = tree.resolve(format!("{CONFIG_DIRECTORY}/{alias}"))?;
        let problem = if alias.suffix() != name.suffix() || alias.is_plain() != name.is_plain() {
            "is of another type"
        } else if tree.stat(&path).is_none() || leads_to(tree, &path, unit) {
            tree.link(&path, &unit.path)?;
            continue;
        } else {
            "is taken"
        };
        tree.warn(
            Subject::unit(name),
            format!("unit {name}: its alias {alias} {problem}, and was not made"),
        );
    }
    Ok(())
}

/// Whether `link` points at `unit`. Only file names are compared, since the config may have put its
/// own version of the unit in `/etc`.
fn leads_to(tree: &Tree, link: &Path, unit: &UnitFile) -> bool {
    matches!(tree.shape(link), Some(Shape::Symlink(to)) if to.file_name() == unit.path.file_name())
}

/// Parses `words` as unit names, expanding specifiers for `name`. An invalid word gets a warning.
fn names(tree: &mut Tree, name: &UnitName, words: &[String]) -> Vec<UnitName> {
    let parsed = words.iter().map(|word| UnitName::parse(&name.expand(word)?));
    let mut warn =
        |cause| tree.warn(Subject::unit(name), format!("unit {name}: in [Install], {cause}"));
    parsed.filter_map(|name| name.map_err(&mut warn).ok()).collect()
}

fn disable(tree: &mut Tree, units: &BTreeSet<UnitName>) -> StepResult {
    // A template stands for all its instances.
    let disabled = |name: UnitName| {
        [name.template(), Some(name)].into_iter().flatten().find(|name| units.contains(name))
    };
    let directory = tree.follow(CONFIG_DIRECTORY)?;
    let aliases = tree.list(&directory).into_iter().map(|path| (path, true));
    let dependencies = dependency_links(tree, &directory).into_iter().map(|path| (path, false));
    for (path, is_alias) in aliases.chain(dependencies).collect::<Vec<_>>() {
        let Some(Shape::Symlink(target)) = tree.shape(&path) else { continue };
        let Some(name) = UnitName::of_file(&path) else { continue };
        let real = UnitName::of_file(&target).and_then(|to| to.instantiate(name.instance()).ok());
        // Keep masks, links that only put a unit on the search path, and the config's own links.
        let is_other = target == Path::new(MASK)
            || (is_alias && real.as_ref().is_none_or(|real| *real == name))
            || tree.entry(&path).is_some();
        let own = if is_alias { None } else { Some(name) };
        if !is_other && own.into_iter().chain(real).any(|name| disabled(name).is_some()) {
            tree.remove(&path);
        }
    }
    let vendors = SEARCH_PATH[1..].iter().map(|directory| tree.follow(directory));
    for directory in vendors.collect::<StepResult<BTreeSet<_>>>()? {
        for path in dependency_links(tree, &directory) {
            let Some(name) = UnitName::of_file(&path).and_then(disabled) else { continue };
            if matches!(install::find(tree, &name)?, Lookup::Found(_)) {
                let path = path.display();
                tree.warn(
                    Subject::unit(&name),
                    format!("unit {name} is still started by {path}: only a mask stops it"),
                );
            }
        }
    }
    Ok(())
}

/// Whether a link makes another unit start `name`.
pub(super) fn is_linked(tree: &Tree, name: &UnitName) -> StepResult<bool> {
    let directories = SEARCH_PATH.iter().map(|directory| tree.follow(directory));
    let directories = directories.collect::<StepResult<Vec<_>>>()?;
    let mut links = directories.iter().flat_map(|directory| dependency_links(tree, directory));
    Ok(links.any(|link| link.ends_with(name.as_str())))
}

/// What the `.wants`, `.requires` and `.upholds` directories in `directory` hold.
fn dependency_links(tree: &Tree, directory: &Path) -> Vec<PathBuf> {
    let holds_links = |path: &PathBuf| {
        DEPENDENCIES.iter().any(|suffix| path.extension().is_some_and(|e| e == *suffix))
    };
    tree.list(directory).into_iter().filter(holds_links).flat_map(|path| tree.list(&path)).collect()
}
