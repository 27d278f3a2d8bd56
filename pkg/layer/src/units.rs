//! `systemd.units`: their files, masks and presets.

use std::collections::BTreeMap;
use std::path::Path;

use machinist_ignition::Unit;

use super::contents::Contents;
use super::install::{CONFIG_DIRECTORY, MASK, UnitName};
use super::tree::{Body, EntryRole, Shape, Tree};
use super::{LayerError, StepResult, about, enablement};
use crate::index::Metadata;

pub(crate) const PRESET: &str = "/etc/systemd/system-preset/20-ignition.preset";

pub(super) fn apply(tree: &mut Tree, units: &[Unit]) -> Result<(), LayerError> {
    let mut switches = BTreeMap::new();
    for unit in units {
        let about_unit = || about("unit", &unit.name);
        let name = UnitName::parse(&unit.name).map_err(about_unit())?;
        write(tree, unit).map_err(about_unit())?;
        switches.extend(unit.enabled.map(|enabled| (name, enabled)));
    }
    if !switches.is_empty() {
        write_preset(tree, &switches).map_err(about("file", PRESET))?;
        enablement::apply(tree, &switches)?;
    }
    Ok(())
}

fn write(tree: &mut Tree, unit: &Unit) -> StepResult {
    let path = format!("{CONFIG_DIRECTORY}/{}", unit.name);
    for dropin in &unit.dropins {
        let Some(text) = &dropin.contents else { continue };
        if dropin.name.contains('/') {
            return Err(format!("the drop-in name {:?} holds a slash", dropin.name));
        }
        let contents = Contents::of(text.as_bytes().to_vec());
        tree.write(format!("{path}.d/{}", dropin.name), 0o644, contents)?;
    }
    let path = tree.resolve(path)?;
    match (unit.mask, unit.contents.as_deref()) {
        (Some(true), _) => tree.link(&path, Path::new(MASK)),
        (_, Some(text)) if !text.is_empty() => {
            tree.write(path, 0o644, Contents::of(text.as_bytes().to_vec()))
        }
        (Some(false), _) if tree.shape(&path) == Some(Shape::Symlink(MASK.into())) => {
            tree.remove(&path);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Writes a preset that agrees with the links. Otherwise the presets that systemd applies at a
/// host's first boot could undo them.
fn write_preset(tree: &mut Tree, switches: &BTreeMap<UnitName, bool>) -> StepResult {
    let mut lines: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (name, &enabled) in switches {
        let template = name.template();
        // systemd obeys the first line that matches, so instances go before their template.
        let is_plain = template.is_none();
        let key = (template.unwrap_or_else(|| name.clone()), is_plain, !enabled);
        lines.entry(key).or_default().extend(name.instance());
    }
    let mut text = String::new();
    for ((name, _, disabled), instances) in lines {
        let verb = if disabled { "disable" } else { "enable" };
        text += &[&[verb, name.as_str()], &*instances].concat().join(" ");
        text.push('\n');
    }
    let path = tree.resolve(PRESET)?;
    let contents = tree.text_with(&path, &text)?;
    tree.put(&path, Body::File(contents), Metadata::FILE, EntryRole::Explicit)
}
