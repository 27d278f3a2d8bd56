//! Butane source, and the MachineConfigs made from it that often lie beside it.

use std::collections::HashMap;
use std::sync::Arc;

use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_butane::{SourceError, Translation};
use machinist_ignition::Config;
use machinist_yaml::{MAX_BYTES, Node};

use super::files_dir::FilesDir;
use super::{FileObject, documents};
use crate::finding::{Finding, Report};

/// Which counts, where one path gives both Butane source and a MachineConfig of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Preference {
    /// The MachineConfig, since that is what kubectl would apply.
    Output,
    Source,
}

/// A translation and its findings, which matter only if it is used.
pub(super) struct Translated {
    object: FileObject,
    findings: Report,
}

pub(super) fn translate(file: &Arc<str>, source: Node, files_dir: &mut FilesDir) -> Translated {
    let mut findings = Report::default();
    let excess = documents::excess(source);
    let translation = match excess {
        Some(_) => Translation::default(),
        None => machinist_butane::translate(source, files_dir),
    };
    let finding = |error: &SourceError| Finding {
        field: error.field.clone(),
        ..Finding::in_file(file, Some(error.line), &error.cause)
    };
    findings.errors.extend(excess.map(|cause| Finding::in_file(file, Some(source.line()), cause)));
    findings.errors.extend(translation.errors.iter().map(finding));
    findings.warnings.extend(translation.warnings.iter().map(finding));
    findings.warnings.extend(documents::repeated_keys(file, source));
    Translated { object: FileObject::of_butane(file.clone(), translation), findings }
}

pub(super) fn add_translated(
    objects: &mut Vec<FileObject>,
    translated: Vec<Translated>,
    preference: Preference,
    report: &mut Report,
) {
    let configs = objects.iter().enumerate().filter(|(_, object)| object.kind() == "MachineConfig");
    let outputs: HashMap<_, _> = configs.map(|(index, it)| (it.name().to_owned(), index)).collect();
    for Translated { object, mut findings } in translated {
        let is_whole = findings.errors.is_empty();
        match outputs.get(object.name()).map(|&index| &mut objects[index]) {
            Some(output) if preference == Preference::Output => {
                if is_whole && meaning(output) != meaning(&object) {
                    let cause = format!(
                        "differs from its Butane source, {}, which is passed over; run `machinist convert` on that again",
                        object.file()
                    );
                    report.warnings.push(output.finding("", cause));
                }
                continue;
            }
            Some(output) if is_whole => *output = object,
            None if is_whole => objects.push(object),
            _ => {}
        }
        report.errors.append(&mut findings.errors);
        report.warnings.append(&mut findings.warnings);
    }
}

/// What a MachineConfig asks for, however its files are encoded. `None` if it is invalid.
fn meaning(object: &FileObject) -> Option<(serde_json::Value, MachineConfigSpec, Config)> {
    if object.yaml().and_then(documents::excess).is_some() {
        return None;
    }
    let mut spec: MachineConfigSpec =
        serde_json::from_str(&object.value_at(&["spec"]).to_string()).ok()?;
    let mut config = machinist_ignition::parse(spec.config.take()?.get()).ok()?.config;
    let mut allowance = MAX_BYTES as u64;
    let files = config.storage.files.iter_mut();
    for resource in files.flat_map(|file| file.append.iter_mut().chain([&mut file.contents])) {
        if let Some(bytes) = resource.inline(allowance).ok()? {
            allowance -= bytes.len() as u64;
            resource.source = Some(machinist_ignition::data_url(&bytes));
            resource.compression = None;
        }
    }
    Some((object.value_at(&["metadata", "labels"]), spec, config))
}
