//! Modes that seem to have been typed in decimal.

use kube::ResourceExt;
use machinist_api::keys::EXACT_MODES;
use machinist_api::machineconfiguration::MachineConfig;
use serde_json::json;

use super::{culprits, first_render, ignition, next_render};

fn with_mode(name: &str, list: &str, path: &str, mode: u32) -> MachineConfig {
    ignition(name, json!({"storage": {list: [{"path": path, "mode": mode}]}}))
}

fn exact(mut input: MachineConfig) -> MachineConfig {
    input.labels_mut().insert(EXACT_MODES.into(), "true".into());
    input
}

#[test]
fn a_label_allows_an_unusual_mode() {
    for mode in [0o620, 0o670, 0o674, 0o764] {
        let input = with_mode("a", "files", "/a", mode);
        let refusal = first_render(std::slice::from_ref(&input)).unwrap_err();
        assert!(refusal.errors[0].message.contains(EXACT_MODES), "{refusal}");
        let rendered = first_render(&[exact(input)]).unwrap();
        assert!(rendered.warnings.is_empty());
        assert_eq!(
            json!(rendered.machine_config.spec)["config"]["storage"]["files"][0]["mode"],
            mode
        );
    }
    for (list, mode) in [("files", 644), ("directories", 755), ("directories", 0o1777)] {
        let ignored_bits = exact(with_mode("a", list, "/a", mode));
        let field = format!("a spec.config.storage.{list}[0].mode");
        assert_eq!(culprits(first_render(&[ignored_bits])), [field]);
    }
}

#[test]
fn a_pool_that_has_such_a_mode_keeps_rendering_and_takes_no_new_one() {
    let inputs = [
        with_mode("a", "files", "/a", 444),
        with_mode("b", "directories", "/b", 500),
        with_mode("c", "files", "/overridden", 400),
        with_mode("d", "files", "/overridden", 0o600),
    ];
    let current = first_render(&inputs.clone().map(exact)).unwrap().machine_config;
    let again = next_render(&current, &inputs).unwrap();
    assert_eq!((again.machine_config.name_any(), again.warnings.len()), (current.name_any(), 3));

    let with = |path, mode| {
        next_render(&current, &[&inputs[..], &[with_mode("e", "files", path, mode)]].concat())
    };
    assert_ne!(with("/new", 0o644).unwrap().machine_config.name_any(), current.name_any());
    let field = "e spec.config.storage.files[0].mode".to_owned();
    assert!(culprits(with("/a", 440)).contains(&field));
    assert_eq!(culprits(with("/new", 444)), [field]);
}

#[test]
fn a_pool_whose_directory_has_lost_its_sticky_bit_keeps_rendering() {
    let sticky = [with_mode("a", "directories", "/a", 0o1777)];
    let mut current = first_render(&[with_mode("a", "files", "/b", 0)]).unwrap().machine_config;
    assert!(next_render(&current, &sticky).is_err());
    current.spec.config.clone_from(&sticky[0].spec.config);
    assert_eq!(next_render(&current, &sticky).unwrap().warnings.len(), 1);
}
