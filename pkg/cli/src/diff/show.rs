//! The differences between two sets of entries, as text.

use std::collections::BTreeSet;
use std::time::Duration;

use similar::{Algorithm, ChangeTag, TextDiff};

use crate::entries::{Body, Entries, Entry};
use crate::secrets::mask_line;
use crate::terminal::{BOLD, CYAN, GREEN, PLAIN, Page, RED};

/// Larger contents are not shown.
const MAX_SHOWN_BYTES: u64 = 16 << 20;
/// After this long, a file's diff is still right but no longer the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// Writes each entry that differs, and says whether any did.
pub(super) fn entries(page: &mut Page, old: &Entries, new: &Entries) -> bool {
    let mut differs = false;
    let absent = Entry::default();
    for subject in old.0.keys().chain(new.0.keys()).collect::<BTreeSet<_>>() {
        let (verb, old, new) = match (old.0.get(subject), new.0.get(subject)) {
            (Some(old), Some(new)) if old != new => ("changed", old, new),
            (None, Some(new)) => ("added", &absent, new),
            (Some(old), None) => ("removed", old, &absent),
            _ => continue,
        };
        differs = true;
        page.line(PLAIN, "");
        page.line(BOLD, format!("{verb} {subject}"));
        entry(page, old, new);
    }
    differs
}

fn entry(page: &mut Page, old: &Entry, new: &Entry) {
    for operation in
        similar::capture_diff_slices(Algorithm::Myers, &old.attributes, &new.attributes)
    {
        for change in operation.iter_changes(&old.attributes, &new.attributes) {
            if change.tag() != ChangeTag::Equal {
                line(page, change.tag(), &change.value().to_string());
            }
        }
    }
    for field in old.bodies.keys().chain(new.bodies.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (old.bodies.get(field), new.bodies.get(field));
        if old != new {
            body(page, field, old, new);
        }
    }
}

fn body(page: &mut Page, field: &str, old: Option<&Body>, new: Option<&Body>) {
    let [old, new] = [old, new].map(|body| body.map(Contents::of));
    match (Contents::text(old.as_ref()), Contents::text(new.as_ref())) {
        (Some(old), Some(new)) if old != new => text(page, field, old, new),
        _ if old == new && !matches!(old, Some(Contents::Unreadable(_))) => {
            page.line(PLAIN, format!(" {field}: the same bytes, encoded differently"));
        }
        _ => {
            for (tag, contents) in [(ChangeTag::Delete, old), (ChangeTag::Insert, new)] {
                let summary = match contents {
                    None => continue,
                    Some(Contents::Text(text)) => format!("{} bytes of text", text.len()),
                    Some(Contents::Binary(bytes)) => {
                        format!("{} bytes of binary data", bytes.len())
                    }
                    Some(Contents::Unreadable(cause)) => format!("not shown: {cause}"),
                };
                line(page, tag, &format!("{field}: {summary}"));
            }
        }
    }
}

fn text(page: &mut Page, field: &str, old: &str, new: &str) {
    // Only LF ends a line, so that a stray CR is seen for what it is.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(SEARCH_TIME).diff_slices(&old, &new);
    for hunk in diff.unified_diff().iter_hunks() {
        let label = if field == "contents" { "" } else { field };
        page.line(CYAN, format!("{} {label}", hunk.header()).trim_end());
        for change in hunk.iter_changes() {
            let ended = change.value().strip_suffix('\n');
            line(page, change.tag(), &mask_line(ended.unwrap_or(change.value())));
            if ended.is_none() {
                page.line(PLAIN, "\\ No newline at end of file");
            }
        }
    }
}

fn line(page: &mut Page, tag: ChangeTag, text: &str) {
    let style = match tag {
        ChangeTag::Equal => PLAIN,
        ChangeTag::Delete => RED,
        ChangeTag::Insert => GREEN,
    };
    page.line(style, format!("{tag}{text}"));
}

#[derive(PartialEq)]
enum Contents {
    Text(String),
    Binary(Vec<u8>),
    Unreadable(String),
}

impl Contents {
    fn of(body: &Body) -> Self {
        match body {
            Body::Text(text) => Self::Text(text.clone()),
            Body::Encoded(resource) => {
                match resource.inline(MAX_SHOWN_BYTES).map(Option::unwrap_or_default) {
                    Ok(bytes) if bytes.contains(&0) => Self::Binary(bytes),
                    Ok(bytes) => String::from_utf8(bytes)
                        .map_or_else(|error| Self::Binary(error.into_bytes()), Self::Text),
                    Err(error) => Self::Unreadable(error.to_string()),
                }
            }
        }
    }

    /// What is absent compares as empty text.
    fn text(contents: Option<&Self>) -> Option<&str> {
        match contents {
            None => Some(""),
            Some(Self::Text(text)) => Some(text),
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn diff_of_file(old: Value, new: Value) -> String {
        let [old, new] = [old, new].map(|mut file| {
            file["path"] = "/a".into();
            let config = json!({"ignition": {"version": "3.5.0"}, "storage": {"files": [file]}});
            Entries::of(&serde_json::from_value(json!({"config": config})).unwrap())
        });
        let mut page = Page::default();
        assert!(entries(&mut page, &old, &new));
        page.plain().strip_prefix("\nchanged file /a\n").unwrap().to_owned()
    }

    #[test]
    fn contents_are_shown_for_what_they_are() {
        for (old, new, shown) in [
            ("data:,a%0A", "data:;base64,YQo=", " contents: the same bytes, encoded differently\n"),
            ("data:,a%0A", "data:,a", "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n"),
            ("data:,a%0A", "data:,a%0D%1B%5B2J%0A", "@@ -1 +1 @@\n-a\n+a\\r\\u{1b}[2J\n"),
            (
                "data:,a",
                "data:,%00%FF",
                "-contents: 1 bytes of text\n+contents: 2 bytes of binary data\n",
            ),
            (
                "data:,",
                "https://host/a",
                "+contents.source: https://host/a\n-contents: 0 bytes of text\n",
            ),
        ] {
            let [old, new] = [old, new].map(|source| json!({"contents": {"source": source}}));
            assert_eq!(diff_of_file(old, new), shown);
        }
    }

    #[test]
    fn a_render_that_no_longer_validates_can_still_be_compared() {
        let shown = diff_of_file(json!({"overwrite": true, "mode": 420}), json!({"mode": 384}));
        assert_eq!(shown, "-mode: 0644\n-overwrite: true\n+mode: 0600\n");
    }
}
