//! Reading the pages under docs/. The e2e suite uses this file too.

#![allow(dead_code, reason = "each suite uses a part")]

use machinist_harness::repository_root;

/// The text under a heading, such as `## RBAC`, up to the next of that level.
pub(super) fn section(page: &str, heading: &str) -> String {
    let text = std::fs::read_to_string(repository_root().join("docs").join(page)).unwrap();
    let (_, rest) = (text.split_once(&format!("\n{heading}\n")))
        .unwrap_or_else(|| panic!("{page} has no heading {heading}"));
    let level = heading.split(' ').next().unwrap();
    rest.split(&format!("\n{level} ")).next().unwrap().to_owned()
}

/// The first block of YAML in a section.
pub(super) fn yaml_block(section: &str) -> &str {
    section.split_once("```yaml\n").expect("a YAML block").1.split("```").next().unwrap()
}

/// The cells of each table row that starts with code.
pub(super) fn rows(section: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = section.lines().filter(|line| line.starts_with("| `"));
    lines.map(|line| line.split('|').skip(1).map(str::trim).collect())
}

/// The spans of code in a cell.
pub(super) fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}
