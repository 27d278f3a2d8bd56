//! The cases whose results the Go original computed.

use std::path::Path;

use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_ignition::{Config, File};
use serde::Deserialize;
use serde_json::{Value, json, to_value};

use super::{culprits, ignition, next_render};
use crate::{Defaults, RenderError, Rendered, render};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/data/render");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Case {
    pool: MachineConfigPool,
    controller_config: ControllerConfig,
    machine_configs: Vec<MachineConfig>,
    expected: Value,
}

impl Case {
    fn load(name: &str) -> Self {
        let path = Path::new(CASES).join(format!("{name}.json"));
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    fn render(&self) -> Result<Rendered, RenderError> {
        let defaults = Defaults::new(Some(&self.controller_config), None);
        render(&self.pool, &self.machine_configs, &defaults)
    }
}

fn rendered_config(name: &str) -> Config {
    let spec = Case::load(name).render().unwrap().machine_config.spec;
    machinist_ignition::parse(spec.config.unwrap().get()).unwrap().config
}

fn rendered_file(name: &str) -> File {
    rendered_config(name).storage.files.remove(0)
}

#[test]
fn names_and_specs_equal_the_go_originals() {
    let mut compared = 0;
    for entry in std::fs::read_dir(CASES).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(".json").filter(|n| !n.starts_with("quirk-")) else {
            continue;
        };
        let case = Case::load(name);
        match case.render() {
            Ok(Rendered { machine_config, .. }) => {
                let actual =
                    json!({"name": machine_config.metadata.name, "spec": machine_config.spec});
                assert_eq!(actual, case.expected, "{name}");
            }
            Err(failure) => assert!(case.expected["error"].is_string(), "{name}: {failure}"),
        }
        compared += 1;
    }
    assert_eq!(compared, 45);
}

#[test]
fn each_invalid_case_fails_on_the_field_at_fault() {
    for (case, field) in [
        ("data-url", "spec.config.storage.files[0].contents.source"),
        ("duplicate-path", "spec.config.storage.links[0].path"),
        ("extension", "spec.extensions[0]"),
        ("kernel-devel-realtime", "spec.extensions[0]"),
        ("kernel-type", "spec.kernelType"),
        ("mode-decimal-644", "spec.config.storage.files[0].mode"),
        ("mode-string", "spec.config.storage.files[0].mode"),
        ("no-version", "spec.config.ignition.version"),
        ("nothing-selected", "spec.machineConfigSelector"),
        ("relative-path", "spec.config.storage.files[0].path"),
        ("unit-name", "spec.config.systemd.units[0].name"),
        ("unit-syntax", "spec.config.systemd.units[0].contents"),
        ("update-disks", "spec.config.storage.disks"),
        ("update-fips", "spec.fips"),
    ] {
        let errors = Case::load(&format!("invalid-{case}")).render().unwrap_err().errors;
        assert_eq!(
            errors.iter().map(|e| e.path.to_string()).collect::<Vec<_>>(),
            [field],
            "{case}"
        );
        assert_eq!(errors[0].machine_config.is_none(), case == "nothing-selected", "{case}");
    }
}

#[test]
fn version_3_6_gives_a_render_of_version_3_5_unless_it_needs_more() {
    assert_eq!(rendered_config("quirk-version-3-6").ignition.version, "3.5.0");
}

#[test]
fn a_file_without_a_source_stays_valid() {
    let file = to_value(rendered_file("quirk-file-without-source")).unwrap();
    assert_eq!(file, json!({"path": "/etc/feature.enabled", "mode": 420}));
}

#[test]
fn an_invalid_current_render_does_not_block_a_good_one() {
    let stored = Case::load("quirk-file-without-source").expected;
    let current = json!({"metadata": {"name": stored["name"]}, "spec": stored["spec"]});
    let current: MachineConfig = serde_json::from_value(current).unwrap();
    next_render(&current, &[ignition("a", json!({}))]).unwrap();

    let disk = ignition("a", json!({"storage": {"disks": [{"device": "/dev/sdb"}]}}));
    assert_eq!(culprits(next_render(&current, &[disk])), ["a spec.config.storage.disks"]);
}

#[test]
fn compression_stays_with_its_source_when_only_the_mode_changes() {
    let file = rendered_file("quirk-mode-only-over-gzip");
    assert_eq!(file.mode, Some(0o600));
    assert!(file.contents.inline(1 << 20).unwrap().unwrap().starts_with(b"net."));
}

#[test]
fn replaced_contents_do_not_inherit_the_old_hash() {
    let contents = to_value(rendered_file("quirk-stale-hash").contents).unwrap();
    assert_eq!(contents, json!({"source": "data:,new%0A"}));
}

#[test]
fn extensions_are_checked_without_a_config() {
    let result = Case::load("quirk-extension-unchecked").render();
    assert_eq!(culprits(result), ["50-ext spec.extensions[0]"]);
}

#[test]
fn a_directory_can_be_added_after_the_first_render() {
    assert_eq!(rendered_config("quirk-update-directory").storage.directories[0].path, "/etc/app.d");
}

#[test]
fn ignored_keys_are_reported() {
    let warnings = Case::load("unknown-keys-dropped").render().unwrap().warnings;
    assert_eq!(
        warnings.iter().map(|w| format!("{}: {}", w.path, w.message)).collect::<Vec<_>>(),
        [
            "spec.config.kernelArguments: ignored: it needs ignition.version 3.3.0 or later",
            "spec.config.systemd.units[0].enable: unknown key, ignored: did you mean \"enabled\"?",
        ]
    );
}
