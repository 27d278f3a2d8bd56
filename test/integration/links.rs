//! The manual's references to itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use machinist_harness::repository_root;

use crate::manual;

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The targets of a page's links, but for those to the web. Code holds no links.
fn links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let prose: String = text.split("\n```").step_by(2).collect();
    let prose: String = prose.split('`').step_by(2).collect();
    let targets = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.contains("://")).map(String::from).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.to_lowercase().replace(' ', "-");
        anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
        anchor
    };
    let text = fs::read_to_string(page).unwrap();
    manual::lines(&text).filter_map(|(line, level)| Some(anchor(&line[level? + 1..]))).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let root = repository_root();
    let mut pages = pages_in(&root.join("docs"));
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let mut broken = Vec::new();
    for page in pages {
        for link in links(&page) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let docs = repository_root().join("docs");
    let index = docs.join("README.md");
    let listed: Vec<_> = links(&index).iter().map(|link| docs.join(link)).collect();
    let mut unlisted = pages_in(&docs);
    unlisted.retain(|page| *page != index && !listed.contains(page));
    assert!(unlisted.is_empty(), "docs/README.md lacks {unlisted:#?}");
}

#[test]
fn troubleshooting_has_every_reason_of_the_reference() {
    let reasons = |text: &str| -> BTreeSet<String> {
        manual::rows(text).flat_map(|cells| manual::code(cells[0])).map(String::from).collect()
    };
    let listed = reasons(&manual::section("reference/conditions.md", "## Conditions"));
    assert!(listed.contains("RenderFailed"), "the reasons are not where they were: {listed:?}");
    let missing = &listed - &reasons(&manual::page("guides/troubleshooting.md"));
    assert!(missing.is_empty(), "docs/guides/troubleshooting.md lacks {missing:?}");
}
