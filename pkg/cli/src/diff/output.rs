//! Prints differences as text, JSON or Markdown.

use serde_json::{Value, json};

use super::change::{Change, PoolDiff};
use super::reboot::Disruption;
use crate::terminal::{self, BOLD, CYAN, GREEN, PLAIN, Page, RED, visible};

const NO_RENDER: &str = "(no render)";
const SAME_ENTRIES: &str = "The same entries, in another order or form.";

/// The form in which `diff` prints.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiffFormat {
    /// Unified diffs, for a terminal.
    Text,
    /// One object, for programs.
    Json,
    /// For a pull request's comment or summary.
    Markdown,
}

impl DiffFormat {
    pub(super) fn print(self, diffs: &[PoolDiff]) -> anyhow::Result<()> {
        match self {
            Self::Text => text(diffs).print(),
            Self::Json => terminal::print(&format!("{:#}\n", to_json(diffs))),
            Self::Markdown => terminal::print(&markdown(diffs)),
        }?;
        if diffs.iter().flat_map(|diff| &diff.changes).any(|change| change.is_hidden) {
            terminal::note("--show-secrets shows the hidden contents");
        }
        Ok(())
    }
}

fn text(diffs: &[PoolDiff]) -> Page {
    let mut page = Page::default();
    for (position, diff) in diffs.iter().enumerate() {
        if position > 0 {
            page.line(PLAIN, "");
        }
        page.line(BOLD, format!("--- {}", diff.old.as_deref().unwrap_or(NO_RENDER)));
        page.line(BOLD, format!("+++ {}", diff.new.as_deref().unwrap_or(NO_RENDER)));
        for Change { action, subject, lines, .. } in &diff.changes {
            page.line(PLAIN, "");
            page.line(BOLD, format!("{action} {subject}"));
            for line in lines {
                let style = match line.as_bytes().first() {
                    Some(b'-') => RED,
                    Some(b'+') => GREEN,
                    Some(b'@') => CYAN,
                    _ => PLAIN,
                };
                page.line(style, line);
            }
        }
        if diff.changes.is_empty() {
            page.line(PLAIN, "");
            page.line(PLAIN, SAME_ENTRIES);
        }
        page.line(PLAIN, "");
        if let Some(disruption) = &diff.disruption {
            page.line(BOLD, disruption.sentence());
        }
        page.line(BOLD, &diff.verdict);
    }
    page
}

fn to_json(diffs: &[PoolDiff]) -> Value {
    let change = |change: &Change| {
        json!({
            "action": change.action,
            "kind": change.subject.class.noun(),
            "name": change.subject.name,
            "hidden": change.is_hidden,
            "diff": change.lines,
        })
    };
    let pool = |diff: &PoolDiff| {
        json!({
            "pool": diff.pool,
            "old": diff.old,
            "new": diff.new,
            "changes": Value::from_iter(diff.changes.iter().map(change)),
            "verdict": diff.verdict,
            "reboot": diff.disruption.as_ref().map(Disruption::to_json),
        })
    };
    json!({"pools": Value::from_iter(diffs.iter().map(pool))})
}

/// Users' text goes only into code spans and blocks, where it is no markup and mentions nobody.
fn markdown(diffs: &[PoolDiff]) -> String {
    let mut blocks = Vec::new();
    for diff in diffs {
        blocks.extend(diff.pool.as_ref().map(|pool| format!("### Pool {}", code_span(pool))));
        let [old, new] =
            [&diff.old, &diff.new].map(|name| name.as_deref().map_or(NO_RENDER.into(), code_span));
        blocks.push(format!("From {old} to {new}."));
        for Change { action, subject, lines, .. } in &diff.changes {
            let name =
                if subject.name.is_empty() { String::new() } else { code_span(&subject.name) };
            blocks.push(format!("**{action} {}** {name}", subject.class.noun()).trim_end().into());
            if !lines.is_empty() {
                let text: String =
                    lines.iter().map(|line| format!("{}\n", visible(line))).collect();
                let fence = "`".repeat(longest_backticks(&text).max(2) + 1);
                blocks.push(format!("{fence}diff\n{text}{fence}"));
            }
        }
        if diff.changes.is_empty() {
            blocks.push(SAME_ENTRIES.into());
        }
        blocks.extend(diff.disruption.as_ref().map(|it| quoting_names(&it.sentence())));
        blocks.push(quoting_names(&diff.verdict));
    }
    if blocks.is_empty() { "No differences.\n".into() } else { blocks.join("\n\n") + "\n" }
}

/// A sentence that may name files.
fn quoting_names(sentence: &str) -> String {
    let is_plain = |word: &str| {
        word.trim_end_matches([',', '.', ':']).chars().all(|c| c.is_alphanumeric() || c == '\'')
    };
    let word = |word: &str| if is_plain(word) { word.to_owned() } else { code_span(word) };
    let list = |part: &str| Vec::from_iter(part.split_whitespace().map(word)).join(" ");
    let parts = sentence.strip_suffix('.').unwrap_or(sentence).split(", ");
    Vec::from_iter(parts.map(list)).join(", ") + "."
}

fn code_span(text: &str) -> String {
    let text = visible(text);
    let backticks = longest_backticks(&text);
    let (fence, gap) = ("`".repeat(backticks + 1), if backticks > 0 { " " } else { "" });
    format!("{fence}{gap}{text}{gap}{fence}")
}

fn longest_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entries::{Class, Subject};

    fn hostile() -> [PoolDiff; 1] {
        let subject = Subject { class: Class::File, name: "/a`\n# b".into() };
        let lines = vec![" ```".into(), "+a\r\u{1b}[2J".into()];
        [PoolDiff {
            pool: Some("worker".into()),
            old: None,
            new: Some("new".into()),
            changes: vec![Change { action: "added", subject, is_hidden: false, lines }],
            verdict: "A Job would run, for /a, /<b> @all.".into(),
            disruption: None,
        }]
    }

    #[test]
    fn users_text_is_no_markup() {
        let expected = "### Pool `worker`\n\nFrom (no render) to `new`.\n\n\
            **added file** `` /a`\\n# b ``\n\n````diff\n ```\n+a\\r\\u{1b}[2J\n````\n\n\
            A Job would run, for `/a`, `/<b>` `@all`.\n";
        assert_eq!(markdown(&hostile()), expected);
    }

    #[test]
    fn users_text_cannot_steer_the_terminal() {
        assert!(text(&hostile()).plain().contains("\n+a\\r\\u{1b}[2J\n"));
    }
}
