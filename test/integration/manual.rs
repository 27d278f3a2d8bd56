//! Reading the pages under docs/. The e2e suite uses this file too.

#![allow(dead_code, reason = "each suite uses a part")]

use machinist_harness::repository_root;

/// The text of a page, such as `start/install.md`.
pub(crate) fn page(page: &str) -> String {
    std::fs::read_to_string(repository_root().join("docs").join(page))
        .unwrap_or_else(|error| panic!("docs/{page}: {error}"))
}

/// Each line of Markdown, with the level of the heading that it is, if it is one.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (&str, Option<usize>)> {
    let mut is_code = false;
    text.lines().map(move |line| {
        is_code ^= line.starts_with("```");
        let level = line.len() - line.trim_start_matches('#').len();
        (line, (!is_code && level > 0 && line[level..].starts_with(' ')).then_some(level))
    })
}

/// The text under a heading, such as `## Metrics`, with its subsections.
pub(crate) fn section(name: &str, heading: &str) -> String {
    let text = page(name);
    let mut lines = lines(&text);
    let level = lines.find_map(|(line, level)| if line == heading { level } else { None });
    let level = level.unwrap_or_else(|| panic!("docs/{name} has no heading {heading}"));
    let body = lines.take_while(|(_, next)| next.is_none_or(|next| next > level));
    body.flat_map(|(line, _)| [line, "\n"]).collect()
}

/// The language and the text of each fenced block.
pub(crate) fn blocks(section: &str) -> impl Iterator<Item = (&str, &str)> {
    section.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// The first block of YAML in a section.
pub(crate) fn yaml_block(section: &str) -> &str {
    blocks(section).find(|(language, _)| *language == "yaml").expect("a YAML block").1
}

/// The cells of each table row that starts with code.
pub(crate) fn rows(section: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = section.lines().filter(|line| line.starts_with("| `"));
    lines.map(|line| line.split('|').skip(1).map(str::trim).collect())
}

/// The spans of code in a cell.
pub(crate) fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}
