//! Decides whether a mode that its author is unlikely to have meant stops a render.

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use machinist_api::keys::EXACT_MODES;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{Config, DoubtfulMode};

use crate::input::MAX_REPORTED;
use crate::{Diagnostic, RenderError};

/// The paths to which `merged` gives the same mode as the pool's current render does.
pub(crate) fn unchanged<'a>(merged: &'a Config, current: &MachineConfig) -> HashSet<&'a str> {
    let raw = current.spec.config.as_ref();
    let current = raw.and_then(|raw| machinist_ignition::parse_unchecked(raw.get()));
    let before: HashMap<_, _> = current.iter().flat_map(modes).collect();
    modes(merged).filter(|(path, mode)| before.get(path) == Some(mode)).map(|it| it.0).collect()
}

fn modes(config: &Config) -> impl Iterator<Item = (&str, Option<u32>)> {
    let files = config.storage.files.iter().map(|it| (it.path.as_str(), it.mode));
    files.chain(config.storage.directories.iter().map(|it| (it.path.as_str(), it.mode)))
}

/// A mode that the pool's nodes have already is only a warning, so that the pool keeps rendering.
pub(crate) fn report(
    input: &MachineConfig,
    modes: Vec<DoubtfulMode>,
    unchanged: &HashSet<&str>,
    found: &mut RenderError,
) {
    let is_exact = input.labels().get(EXACT_MODES).is_some_and(|value| value == "true");
    let diagnostic = |DoubtfulMode { mut finding, has_ignored_bits, .. }| {
        if !has_ignored_bits {
            finding.message +=
                &format!(" (if you mean this mode, add the label {EXACT_MODES}=true)");
        }
        Diagnostic::in_config(finding).of(input)
    };
    let (tolerated, refused): (Vec<_>, Vec<_>) = (modes.into_iter())
        .filter(|mode| mode.has_ignored_bits || !is_exact)
        .partition(|mode| unchanged.contains(mode.entry.as_str()));
    found.warnings.extend(tolerated.into_iter().take(MAX_REPORTED).map(diagnostic));
    found.errors.extend(refused.into_iter().take(MAX_REPORTED).map(diagnostic));
}
