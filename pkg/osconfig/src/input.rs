//! What each MachineConfig must satisfy on its own.

use std::collections::HashSet;

use machinist_api::machineconfiguration::MachineConfig;
use machinist_ignition::{self as ignition, Config, DoubtfulMode, Parsed};

use crate::{Diagnostic, RenderError, doubtful_modes};

const KERNEL_TYPES: [&str; 3] = ["default", "realtime", "64k-pages"];
const EXTENSIONS: [&str; 7] = [
    "ipsec",
    "kerberos",
    "kernel-devel",
    "sandboxed-containers",
    "sysstat",
    "two-node-ha",
    "usbguard",
];
/// As many as the Ignition parser reports for one config.
pub(crate) const MAX_REPORTED: usize = 100;

/// Checks one MachineConfig, whichever pools select it, and returns its warnings.
pub fn validate(machine_config: &MachineConfig) -> Result<Vec<Diagnostic>, RenderError> {
    let mut found = RenderError { errors: Vec::new(), warnings: Vec::new() };
    let (_, modes) = read(machine_config, &mut found);
    doubtful_modes::report(machine_config, modes, &HashSet::new(), &mut found);
    if found.errors.is_empty() { Ok(found.warnings) } else { Err(found) }
}

/// The Ignition config, if there is a valid one, and its doubtful modes. Adds every
/// other problem to `found`.
pub(crate) fn read(
    machine_config: &MachineConfig,
    found: &mut RenderError,
) -> (Option<Config>, Vec<DoubtfulMode>) {
    let spec = &machine_config.spec;
    let mut errors = Vec::new();
    if !spec.kernel_type.is_empty() && !KERNEL_TYPES.contains(&spec.kernel_type.as_str()) {
        errors.push(Diagnostic::in_spec("kernelType", not_among(&spec.kernel_type, &KERNEL_TYPES)));
    }
    let extensions = spec.extensions.iter().enumerate();
    let unknown = extensions.filter(|(_, name)| !EXTENSIONS.contains(&name.as_str()));
    errors.extend(unknown.take(MAX_REPORTED).map(|(index, name)| {
        Diagnostic::in_spec("extensions", not_among(name, &EXTENSIONS)).at_index(index)
    }));
    let mut doubtful = Vec::new();
    let (config, warnings) = match spec.config.as_ref().map(|raw| ignition::parse(raw.get())) {
        None => (None, Vec::new()),
        Some(Ok(parsed)) => {
            let modes = parsed.check_modes();
            errors.extend(modes.errors.into_iter().map(Diagnostic::in_config));
            doubtful = modes.doubtful;
            (Some(parsed.config), parsed.warnings)
        }
        Some(Err(invalid)) => {
            errors.extend(invalid.errors.into_iter().map(Diagnostic::in_config));
            (None, invalid.warnings)
        }
    };
    found.errors.extend(errors.into_iter().map(|error| error.of(machine_config)));
    found
        .warnings
        .extend(warnings.into_iter().map(|w| Diagnostic::in_config(w).of(machine_config)));
    (config, doubtful)
}

/// The Ignition config of a MachineConfig that [`read`] accepts.
pub(crate) fn reread(machine_config: &MachineConfig) -> Option<Parsed> {
    ignition::parse(machine_config.spec.config.as_ref()?.get()).ok()
}

fn not_among(value: &str, known: &[&str]) -> String {
    format!("{value:?} is not one of {}", known.join(", "))
}
