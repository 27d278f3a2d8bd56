//! What must hold for any input to machinist's parsers. `make fuzz` searches for input that breaks
//! it, starting from `test/data/fuzz`; `make test` replays that folder.

#![allow(clippy::expect_used, reason = "a panic is how a check fails")]
#![warn(missing_docs)]

mod butane;
mod image;

use machinist_ignition::{merge, parse, unit::Install};
use machinist_quantity::Quantity;
use serde_json::json;

/// Panics if the parser mishandles the input.
pub type Check = fn(&[u8]);

/// The checks, by the name of their folder of inputs.
pub const TARGETS: [(&str, Check); 6] = [
    ("butane", butane::butane),
    ("ignition", ignition),
    ("layer", image::layer),
    ("quantity", quantity),
    ("unit", unit),
    ("yaml", yaml),
];

/// A config that is accepted means the same when it is written back, merges, and gives a sound layer.
fn ignition(input: &[u8]) {
    let Ok(parsed) = parse(&String::from_utf8_lossy(input)) else { return };
    let written = serde_json::to_string(&parsed.config).expect("a config is JSON");
    assert_eq!(parse(&written).expect("what was written is valid").config, parsed.config);
    let merged = merge(vec![image::CONFIG.clone(), parsed.config.clone()]);
    if merged.validate().is_ok() {
        image::write_over(&[&image::BASE], &merged);
    }
    image::write_over(&[&image::BASE], &parsed.config);
}

/// The canonical spelling of a quantity has the same value.
fn quantity(input: &[u8]) {
    let Ok(quantity) = String::from_utf8_lossy(input).parse::<Quantity>() else { return };
    assert_eq!(quantity.to_string().parse::<Quantity>().expect("it is a quantity"), quantity);
    assert!(quantity.millis().abs() <= quantity.units().abs() * 1000);
}

/// Enabling a unit gives a sound layer, whatever its `[Install]` section names.
fn unit(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    Install::read([&*text]);
    for name in ["a.service", "a@.service", "a@b.service"] {
        let units = [json!({"name": name, "enabled": true, "contents": text})];
        let config = json!({"ignition": {"version": "3.5.0"}, "systemd": {"units": units}});
        if let Ok(parsed) = machinist_ignition::parse_value(config) {
            image::write_over(&[&image::BASE], &parsed.config);
        }
    }
}

/// What was read means the same when it is written and read again, and has its lines in the file.
fn yaml(input: &[u8]) {
    for document in machinist_yaml::read_each(input).into_iter().flatten() {
        let line = document.root().line_of("spec.files[0].path");
        assert!((1..=input.len() + 1).contains(&line));
        document.root().repeated_keys();
    }
    let Ok(value) = machinist_yaml::from_str(&String::from_utf8_lossy(input)) else { return };
    let written = machinist_yaml::to_string(&value);
    assert_eq!(machinist_yaml::from_str(&written).expect("what was written is YAML"), value);
}

#[test]
fn the_kept_inputs_pass() {
    for (name, check) in TARGETS {
        let folder = format!("{}/../data/fuzz/{name}", env!("CARGO_MANIFEST_DIR"));
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            println!("{}", path.display());
            check(&std::fs::read(path).unwrap());
        }
    }
}
