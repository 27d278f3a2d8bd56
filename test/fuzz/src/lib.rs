//! What must hold for any input to machinist's parsers. `make fuzz` searches for input that breaks
//! it, starting from `test/data/fuzz`; `make test` replays that folder.

#![allow(clippy::expect_used, reason = "a panic is how a check fails")]
#![warn(missing_docs)]

mod butane;
mod host;
mod image;
mod live;
mod objects;
mod observer;
mod registry;
mod signatures;

use machinist_ignition::{merge, parse, unit::Install};
use machinist_quantity::Quantity;
use serde_json::json;

/// `None` if the parser refused the input, so that the check had little to do.
pub type Accepted = Option<()>;

/// Panics if the parser mishandles the input.
pub type Check = fn(&[u8]) -> Accepted;

/// The checks, by the name of their folder of inputs.
pub const TARGETS: &[(&str, Check)] = &[
    ("agent-record", host::agent_record),
    ("base-file", image::base_file),
    ("bootc-status", host::bootc_status),
    ("butane", butane::butane),
    ("command-line", host::command_line),
    ("containerfile", objects::containerfile),
    ("ignition", ignition),
    ("image-log", objects::image_log),
    ("inventory", live::inventories),
    ("json-path", observer::json_path),
    ("kernel-arguments", objects::kernel_arguments),
    ("key", signatures::key),
    ("layer", image::layer),
    ("live-layer", live::layer),
    ("manifest", registry::manifest),
    ("object", objects::object),
    ("observed-file", observer::observed_file),
    ("quantity", quantity),
    ("registries-conf", registry::registries_conf),
    ("registry-login", registry::login),
    ("saved-index", image::saved_index),
    ("sealed", host::sealed),
    ("signature", signatures::signature),
    ("unit", unit),
    ("windows", host::windows),
    ("yaml", yaml),
];

/// A config that is accepted means the same when it is written back, merges, and gives a sound layer.
fn ignition(input: &[u8]) -> Accepted {
    let parsed = parse(&String::from_utf8_lossy(input)).ok()?;
    let written = serde_json::to_string(&parsed.config).expect("a config is JSON");
    assert_eq!(parse(&written).expect("what was written is valid").config, parsed.config);
    let merged = merge(vec![image::CONFIG.clone(), parsed.config.clone()]);
    if merged.validate().is_ok() {
        image::write_over(&[&image::BASE], &merged);
    }
    image::write_over(&[&image::BASE], &parsed.config)
}

/// The canonical spelling of a quantity has the same value.
fn quantity(input: &[u8]) -> Accepted {
    let quantity = String::from_utf8_lossy(input).parse::<Quantity>().ok()?;
    assert_eq!(quantity.to_string().parse::<Quantity>().expect("it is a quantity"), quantity);
    assert!(quantity.millis().abs() <= quantity.units().abs() * 1000);
    Some(())
}

/// Enabling a unit gives a sound layer, whatever its `[Install]` section names.
fn unit(input: &[u8]) -> Accepted {
    let text = String::from_utf8_lossy(input);
    Install::read([&*text]);
    let enable = |name| {
        let units = [json!({"name": name, "enabled": true, "contents": text})];
        let config = json!({"ignition": {"version": "3.5.0"}, "systemd": {"units": units}});
        image::write_over(&[&image::BASE], &machinist_ignition::parse_value(config).ok()?.config)
    };
    ["a.service", "a@.service", "a@b.service"].map(enable).into_iter().flatten().next()
}

/// What was read means the same when it is written and read again, and has its lines in the file.
fn yaml(input: &[u8]) -> Accepted {
    for document in machinist_yaml::read_each(input).into_iter().flatten() {
        let line = document.root().line_of("spec.files[0].path");
        assert!((1..=input.len() + 1).contains(&line));
        document.root().repeated_keys();
    }
    let value = machinist_yaml::from_str(&String::from_utf8_lossy(input)).ok()?;
    let written = machinist_yaml::to_string(&value);
    assert_eq!(machinist_yaml::from_str(&written).expect("what was written is YAML"), value);
    Some(())
}

#[test]
fn the_kept_inputs_pass_and_each_parser_accepts_one() {
    let root = format!("{}/../data/fuzz", env!("CARGO_MANIFEST_DIR"));
    assert_eq!(std::fs::read_dir(&root).unwrap().count(), TARGETS.len(), "a folder has no check");
    let is_never_accepted = |(name, check): &&(&str, Check)| {
        let accepted = std::fs::read_dir(format!("{root}/{name}")).unwrap().filter_map(|entry| {
            let path = entry.unwrap().path();
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap())
        });
        accepted.count() == 0
    };
    let idle: Vec<_> = TARGETS.iter().filter(is_never_accepted).map(|(name, _)| name).collect();
    assert!(idle.is_empty(), "these accept none of their inputs: {idle:?}");
}
