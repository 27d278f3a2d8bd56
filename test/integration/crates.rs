//! Holds each crate to the imports that the architecture page allows it.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use machinist_harness::{output, repository_root};
use serde_json::Value;

/// For each folder under `pkg/`, the names in the last column of its row of the crates' table.
fn allowed_imports() -> BTreeMap<String, BTreeSet<String>> {
    let page =
        std::fs::read_to_string(repository_root().join("docs/internals/architecture.md")).unwrap();
    let row = |line: &str| {
        let (name, rest) = line.strip_prefix("| `pkg/")?.split_once('`')?;
        let imports = rest.rsplit('|').nth(1)?.split(',').map(|name| name.trim().to_owned());
        Some((name.to_owned(), imports.collect()))
    };
    page.lines().filter_map(row).collect()
}

/// For each crate under `pkg/`, the crates that its library imports.
fn actual_imports() -> BTreeMap<String, Vec<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository_root()).args([
        "metadata",
        "--format-version=1",
        "--no-deps",
        "--offline",
    ]);
    let metadata: Value = serde_json::from_str(&output(&mut cargo)).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let folder = format!("{}/pkg/", text(&metadata["workspace_root"]));
    let imports = |package: &Value| {
        let name =
            text(&package["manifest_path"]).strip_prefix(&folder)?.replace("/Cargo.toml", "");
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        Some((
            name,
            dependencies.filter(|it| it["kind"] != "dev").map(|it| text(&it["name"])).collect(),
        ))
    };
    metadata["packages"].as_array().unwrap().iter().filter_map(imports).collect()
}

#[test]
fn each_crate_imports_only_the_crates_of_its_row() {
    let (allowed, actual) = (allowed_imports(), actual_imports());
    assert_eq!(Vec::from_iter(allowed.keys()), Vec::from_iter(actual.keys()));
    for (name, imports) in actual {
        for import in imports.iter().filter_map(|import| import.strip_prefix("machinist-")) {
            assert!(
                allowed[&name].contains(import),
                "docs/internals/architecture.md does not let pkg/{name} import {import}"
            );
        }
    }
}

#[test]
fn pure_crates_import_no_runtime_and_image_crates_no_kubernetes() {
    let actual = actual_imports();
    for (names, banned) in [
        (
            &[
                "api",
                "butane",
                "ignition",
                "layer",
                "osconfig",
                "quantity",
                "signature",
                "sizing",
                "yaml",
            ][..],
            ["tokio", "reqwest"],
        ),
        (&["ignition", "image", "layer", "registry"], ["kube", "k8s-openapi"]),
    ] {
        for name in names {
            let found = actual[*name].iter().find(|import| banned.contains(&import.as_str()));
            assert_eq!(found, None, "pkg/{name}");
        }
    }
}
