//! The history, for people.

use machinist_api::os_build::{SourceChange, SourceChanges};

use super::Row;
use super::users::{Failure, ImageUsers};
use crate::terminal::{BOLD, PLAIN, Page};

const NODES_SHOWN: usize = 5;
const UNKNOWN: &str = "unknown";

pub(super) fn page(pool: &str, rows: &[Row]) -> Page {
    let mut page = Page::default();
    if rows.is_empty() {
        page.line(PLAIN, format!("Pool {pool} has had no image yet."));
    }
    for (index, row) in rows.iter().enumerate() {
        if index > 0 {
            page.line(PLAIN, "");
        }
        let marks = [
            (row.current, " (current)"),
            (row.pinned, " (pinned)"),
            (row.in_registry == Some(false), " (not in the registry)"),
        ];
        let marks: String = marks.iter().filter(|(holds, _)| *holds).map(|(_, it)| *it).collect();
        page.line(BOLD, format!("{}{marks}", row.image));
        let signed = row.signed.map(|is_signed| if is_signed { "yes" } else { "no" });
        for (name, value) in [
            ("since", row.since.map(|time| format!("{time:.0}"))),
            ("until", row.until.map(|time| format!("{time:.0}"))),
            ("base", Some(row.base.as_deref().unwrap_or(UNKNOWN).to_owned())),
            ("render", row.render.clone()),
            ("changes", Some(row.changes.as_ref().map_or(UNKNOWN.to_owned(), changes))),
            ("signed", Some(signed.unwrap_or(UNKNOWN).to_owned())),
            ("used by", users(&row.users)),
        ] {
            value.into_iter().for_each(|value| page.line(PLAIN, format!("  {name:7}  {value}")));
        }
        for Failure { pool, node, cause } in &row.users.failures {
            page.line(PLAIN, format!("  failed   on node {node} of pool {pool}: {cause}"));
        }
    }
    page
}

fn changes(SourceChanges { named, more }: &SourceChanges) -> String {
    let word = |change: &SourceChange| match change {
        SourceChange::Added => "added",
        SourceChange::Changed => "changed",
        SourceChange::Removed => "removed",
    };
    let mut parts = Vec::from_iter(named.iter().map(|(name, it)| format!("{name} {}", word(it))));
    parts.extend((*more > 0).then(|| format!("{more} more")));
    if parts.is_empty() { "no MachineConfig".to_owned() } else { parts.join(", ") }
}

fn users(users: &ImageUsers) -> Option<String> {
    let ImageUsers { nodes, deployed_by, wanted_by, last_good_of, target_of, .. } = users;
    let mut parts = Vec::from_iter(nodes.iter().take(NODES_SHOWN).map(|it| format!("node {it}")));
    let more = nodes.len().saturating_sub(NODES_SHOWN);
    parts.extend((more > 0).then(|| format!("{more} more nodes")));
    parts.extend(deployed_by.iter().map(|name| format!("BootcNodePool {name}")));
    parts.extend(wanted_by.iter().map(|name| format!("BootcNodePool {name} (not deployed yet)")));
    parts.extend(last_good_of.iter().map(|name| format!("pool {name} (last good image)")));
    parts.extend(target_of.iter().map(|name| format!("pool {name} (being rolled out)")));
    (!parts.is_empty()).then(|| parts.join(", "))
}
