//! `machinist convert`.

use serde_json::Value;

use crate::finding::Report;
use crate::input::{Files, Kind, Manifest};
use crate::terminal;

/// Prints the MachineConfigs that these files stand for, in the form that any cluster takes.
#[derive(Debug, Clone)]
pub struct Convert {
    /// Butane files, and MachineConfigs that may use `contents.inline`.
    pub files: Files,
}

impl Convert {
    /// Prints nothing if any of the MachineConfigs is invalid.
    pub fn run(&self) -> anyhow::Result<()> {
        let mut report = Report::default();
        let manifests = self.files.load_sources(&mut report);
        let configs: Vec<_> = manifests.all(Kind::MachineConfig).collect();
        configs.iter().for_each(|config| validate(config, &mut report));
        report.finish(Some(()))?;
        anyhow::ensure!(
            !configs.is_empty(),
            "the files hold no MachineConfig and no Butane source"
        );
        if manifests.len() > configs.len() {
            terminal::note("objects of other kinds than MachineConfig are not printed");
        }
        let yaml = |config: &&Manifest| machinist_yaml::to_string(&without_inline(config.value()));
        terminal::print(&Vec::from_iter(configs.iter().map(yaml)).join("---\n")).map(drop)
    }
}

fn validate(manifest: &Manifest, report: &mut Report) {
    let Some(config) = manifest.decode(report) else { return };
    let (errors, warnings) = match machinist_osconfig::validate(&config) {
        Ok(warnings) => (Vec::new(), warnings),
        Err(invalid) => (invalid.errors, invalid.warnings),
    };
    for (findings, diagnostics) in [(&mut report.errors, errors), (&mut report.warnings, warnings)]
    {
        findings.extend(
            diagnostics.iter().map(|it| manifest.finding(&it.path.to_string(), &it.message)),
        );
    }
}

/// OpenShift would ignore `inline`, and write an empty file.
fn without_inline(mut config: Value) -> Value {
    fn replace(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(replace),
            Value::Object(fields) => {
                let key = fields.keys().find(|key| key.eq_ignore_ascii_case("inline")).cloned();
                if let Some(Value::String(text)) = key.and_then(|key| fields.remove(&key)) {
                    fields.insert(
                        "source".into(),
                        machinist_ignition::data_url(text.as_bytes()).into(),
                    );
                }
                fields.values_mut().for_each(replace);
            }
            _ => {}
        }
    }
    if let Some(ignition) = config.pointer_mut("/spec/config") {
        replace(ignition);
    }
    config
}
