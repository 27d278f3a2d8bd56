//! docs/reference/flags.md against the program and the chart.

use std::collections::BTreeMap;

use machinist_harness::Machinist;

use super::*;

/// From each name in the first column to the second column, if that is one span of code.
fn documented(heading: &str) -> BTreeMap<String, Option<String>> {
    let section = manual::section("reference/flags.md", heading);
    let mut entries = BTreeMap::new();
    for cells in manual::rows(&section) {
        let default = manual::code(cells[1]).next().filter(|it| it.len() + 2 == cells[1].len());
        for name in manual::code(cells[0]).filter_map(|span| span.split(' ').next()) {
            entries.insert(name.to_owned(), default.map(String::from));
        }
    }
    entries
}

/// Each flag of a command, with its default if that is a plain value.
fn flags(command: &str) -> BTreeMap<String, Option<String>> {
    let help = output(Machinist::command(BIN).args([command, "--help"]));
    let help = help.split("Example:").next().unwrap().replace("  -v, ", "      ");
    let entries = help.split("\n      --").skip(1).map(|entry| {
        let words = entry.split_whitespace().collect::<Vec<_>>().join(" ");
        let name = words.split([' ', '[']).next().unwrap();
        let default = words.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
        let is_plain = |it: &&str| !it.contains(' ') && !it.starts_with('-') && *it != "all";
        (format!("--{name}"), default.filter(is_plain).map(String::from))
    });
    entries.collect()
}

#[test]
fn lists_every_flag_with_its_default() {
    let start = flags("start");
    assert_eq!(documented("## Flags of `machinist start`"), start);
    for command in ["agent", "webhook", "cleanup", "crds"] {
        let mut own = flags(command);
        own.retain(|flag, default| start.get(flag) != Some(default));
        assert_eq!(documented(&format!("## Flags of `machinist {command}`")), own);
    }
}

/// The values that the schema does not divide further.
fn collect(
    prefix: &str,
    schema: &Value,
    values: &Value,
    leaves: &mut BTreeMap<String, Option<String>>,
) {
    for (key, schema) in schema["properties"].as_object().unwrap() {
        let (path, value) = (format!("{prefix}{key}"), &values[key]);
        if schema["properties"].is_object() && *value != json!({}) {
            collect(&format!("{path}."), schema, value, leaves);
        } else if path != "global" {
            let is_long = value.as_object().is_some_and(|fields| !fields.is_empty());
            let word = value.as_str().filter(|word| !word.is_empty());
            leaves.insert(path, (!is_long).then(|| word.map_or(value.to_string(), String::from)));
        }
    }
}

#[test]
fn lists_every_value_with_its_default() {
    let mut leaves = BTreeMap::new();
    let schema = read_yaml(chart_path("values.schema.json"));
    collect("", &schema, &read_yaml(chart_path("values.yaml")), &mut leaves);
    assert_eq!(documented("## Chart values"), leaves);
}
