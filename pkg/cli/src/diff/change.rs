//! The differences between two sets of entries. Secrets are hidden here, for every output format.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use machinist_ignition::Credential;
use similar::{Algorithm, ChangeTag, TextDiff};

use super::reboot::Disruption;
use crate::entries::{Attribute, Body, Class, Entries, Entry, Subject};
use crate::secrets::{MASK, Secrets, mask_field, mask_line};

/// Larger contents are not shown.
const MAX_SHOWN_BYTES: u64 = 16 << 20;
/// After this long, a file's diff is still right but no longer the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// How one pool's configuration differs.
pub(super) struct PoolDiff {
    /// `None` for two renders of no known pool.
    pub(super) pool: Option<String>,
    /// The name of the older side, if there is one.
    pub(super) old: Option<String>,
    pub(super) new: Option<String>,
    /// Empty if the sides have the same entries in another order or form.
    pub(super) changes: Vec<Change>,
    /// What the controllers would do, as a sentence.
    pub(super) verdict: String,
    /// `None` if no node would get another image.
    pub(super) disruption: Option<Disruption>,
}

/// One file, unit, user or other entry that differs.
pub(super) struct Change {
    /// `added`, `removed` or `changed`.
    pub(super) action: &'static str,
    pub(super) subject: Subject,
    /// Whether its contents differ, and are hidden.
    pub(super) is_hidden: bool,
    /// As in a unified diff: each starts with `+`, `-`, a space, `@@` or a backslash.
    pub(super) lines: Vec<String>,
}

pub(super) fn between(old: &Entries, new: &Entries, secrets: Secrets) -> Vec<Change> {
    let absent = Entry::default();
    let change = |subject: &Subject| {
        let (action, before, after) = match (old.0.get(subject), new.0.get(subject)) {
            (Some(before), Some(after)) if before != after => ("changed", before, after),
            (None, Some(after)) => ("added", &absent, after),
            (Some(before), None) => ("removed", before, &absent),
            _ => return None,
        };
        let contents = [before, after].map(decode);
        let hidden_since = match secrets {
            Secrets::Shown => None,
            Secrets::Hidden => why_private(old, subject)
                .or_else(|| why_private(new, subject))
                .or_else(|| why_secret(&contents)),
        };
        let change =
            Change { action, subject: subject.clone(), is_hidden: false, lines: Vec::new() };
        let mut writer = Writer { change, secrets, hidden_since };
        writer.attributes(&before.attributes, &after.attributes);
        for field in before.bodies.keys().chain(after.bodies.keys()).collect::<BTreeSet<_>>() {
            if before.bodies.get(field) != after.bodies.get(field) {
                writer.contents(field, contents[0].get(field), contents[1].get(field));
            }
        }
        Some(writer.change)
    };
    old.0
        .keys()
        .chain(new.0.keys())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(change)
        .collect()
}

fn decode(entry: &Entry) -> BTreeMap<&String, Contents> {
    entry.bodies.iter().map(|(field, body)| (field, Contents::of(body))).collect()
}

/// Says so if modes keep other users from reading a file.
fn why_private(entries: &Entries, subject: &Subject) -> Option<String> {
    fn mode(entry: &Entry) -> Option<&Attribute> {
        entry.attributes.iter().find(|attribute| attribute.name.eq_ignore_ascii_case("mode"))
    }
    let denies = |entry: &Entry, bit: u32| {
        mode(entry).is_some_and(|mode| u32::from_str_radix(&mode.value, 8).unwrap_or(0) & bit == 0)
    };
    if subject.class != Class::File {
        return None;
    }
    let file = entries.0.get(subject)?;
    if denies(file, 0o004) {
        return Some("others cannot read the file".into());
    }
    if mode(file).is_none() && !file.bodies.is_empty() && !file.bodies.contains_key("contents") {
        return Some("the file keeps the base's mode, which may be private".into());
    }
    Path::new(&subject.name).ancestors().skip(1).find_map(|parent| {
        let name = parent.display().to_string();
        let directory = entries.0.get(&Subject { class: Class::Directory, name });
        let is_closed = match directory.filter(|it| mode(it).is_some()) {
            Some(directory) => denies(directory, 0o001),
            None => is_home(parent),
        };
        is_closed.then(|| format!("others cannot enter {}", parent.display()))
    })
}

/// A home is private, unless the config gives it a mode.
fn is_home(directory: &Path) -> bool {
    let is_any = |path: &Path, names: [&str; 2]| names.iter().any(|name| path == Path::new(name));
    is_any(directory, ["/root", "/var/roothome"])
        || directory.parent().is_some_and(|parent| is_any(parent, ["/home", "/var/home"]))
}

fn why_secret(sides: &[BTreeMap<&String, Contents>; 2]) -> Option<String> {
    // A key may begin in a file's contents and end in what is appended.
    let text = |side: &BTreeMap<&String, Contents>| {
        let (first, rest): (Vec<_>, Vec<_>) = side.iter().partition(|(it, _)| **it == "contents");
        let parts = first.into_iter().chain(rest);
        parts.filter_map(|(_, contents)| Contents::text(Some(contents))).collect::<String>()
    };
    let credential = sides.iter().find_map(|side| Credential::find(&text(side)))?;
    Some(format!("the text holds {credential}"))
}

struct Writer {
    change: Change,
    secrets: Secrets,
    /// Why the contents are not shown.
    hidden_since: Option<String>,
}

impl Writer {
    fn line(&mut self, tag: ChangeTag, text: &str) {
        self.change.lines.push(format!("{tag}{text}"));
    }

    fn attributes(&mut self, old: &[Attribute], new: &[Attribute]) {
        let operations = similar::capture_diff_slices(Algorithm::Myers, old, new);
        let changes = operations.iter().flat_map(|operation| operation.iter_changes(old, new));
        for change in changes.filter(|change| change.tag() != ChangeTag::Equal) {
            let Attribute { name, value } = change.value();
            let value = match self.secrets {
                Secrets::Shown => value,
                // The hash of a short secret gives the secret away.
                _ if self.hidden_since.is_some() && name.ends_with(".hash") => MASK.to_owned(),
                Secrets::Hidden => mask_field(&name, &value),
            };
            let text = if name.is_empty() { value } else { format!("{name}: {value}") };
            self.line(change.tag(), &text);
        }
    }

    fn contents(&mut self, field: &str, old: Option<&Contents>, new: Option<&Contents>) {
        if old == new && !matches!(old, Some(Contents::Unreadable(_))) {
            let text = format!("{field}: the same bytes, encoded differently");
            return self.line(ChangeTag::Equal, &text);
        }
        if let Some(reason) = &self.hidden_since {
            let text = format!("{field}: changed, and hidden since {reason}");
            self.change.is_hidden = true;
            return self.line(ChangeTag::Equal, &text);
        }
        if let (Some(old), Some(new)) = (Contents::text(old), Contents::text(new))
            && old != new
        {
            return self.text(field, old, new);
        }
        for (tag, contents) in [(ChangeTag::Delete, old), (ChangeTag::Insert, new)] {
            let summary = match contents {
                None => continue,
                Some(Contents::Text(text)) => format!("{} bytes of text", text.len()),
                Some(Contents::Binary(bytes)) => format!("{} bytes of binary data", bytes.len()),
                Some(Contents::Unreadable(cause)) => format!("not shown: {cause}"),
            };
            self.line(tag, &format!("{field}: {summary}"));
        }
    }

    fn text(&mut self, field: &str, old: &str, new: &str) {
        // Only LF ends a line, so that a stray CR is seen for what it is.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = TextDiff::configure().timeout(SEARCH_TIME).diff_slices(&old, &new);
        for hunk in diff.unified_diff().iter_hunks() {
            let label = if field == "contents" { "" } else { field };
            self.change.lines.push(format!("{} {label}", hunk.header()).trim_end().to_owned());
            for change in hunk.iter_changes() {
                let ended = change.value().strip_suffix('\n');
                let text = ended.unwrap_or(change.value());
                match self.secrets {
                    Secrets::Hidden => self.line(change.tag(), &mask_line(text)),
                    Secrets::Shown => self.line(change.tag(), text),
                }
                if ended.is_none() {
                    self.change.lines.push("\\ No newline at end of file".into());
                }
            }
        }
    }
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
            Body::Bytes(bytes) => Self::of_bytes(bytes.clone()),
            Body::Encoded(resource) => {
                match resource.inline(MAX_SHOWN_BYTES).map(Option::unwrap_or_default) {
                    Ok(bytes) => Self::of_bytes(bytes),
                    Err(error) => Self::Unreadable(error.to_string()),
                }
            }
        }
    }

    fn of_bytes(bytes: Vec<u8>) -> Self {
        if bytes.contains(&0) {
            return Self::Binary(bytes);
        }
        String::from_utf8(bytes).map_or_else(|error| Self::Binary(error.into_bytes()), Self::Text)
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
        let changes = between(&old, &new, Secrets::Hidden);
        changes[0].lines.iter().map(|line| format!("{line}\n")).collect()
    }

    #[test]
    fn contents_are_shown_for_what_they_are() {
        for (old, new, shown) in [
            ("data:,a%0A", "data:;base64,YQo=", " contents: the same bytes, encoded differently\n"),
            ("data:,a%0A", "data:,a", "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n"),
            ("data:,a%0A", "data:,a%0D%0A", "@@ -1 +1 @@\n-a\n+a\r\n"),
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
    fn contents_are_hidden_if_either_side_is_secret() {
        let file = |mode: u32, text: &str| json!({"mode": mode, "contents": {"source": format!("data:,{text}")}});
        let login = "%7B%22auth%22:%22YTpi%22%7D";
        let appended = |text: &str| json!({"append": [{"source": format!("data:,{text}")}]});
        for (old, new, reason) in [
            (file(0o640, "one"), file(0o640, "two"), "others cannot read the file"),
            (file(0o600, "one"), file(0o644, "two"), "others cannot read the file"),
            (file(0o644, login), file(0o644, "two"), "the text holds a login"),
            (file(0o644, "one"), file(0o644, login), "the text holds a login"),
            (appended("one"), appended("two"), "which may be private"),
        ] {
            let shown = diff_of_file(old, new);
            assert!(shown.ends_with(&format!("{reason}\n")), "{shown}");
            assert!(["one", "two", "YTpi"].iter().all(|text| !shown.contains(text)), "{shown}");
        }
    }

    #[test]
    fn a_render_that_no_longer_validates_can_still_be_compared() {
        let shown = diff_of_file(json!({"overwrite": true, "mode": 420}), json!({"mode": 384}));
        assert_eq!(shown, "-mode: 0644\n-overwrite: true\n+mode: 0600\n");
    }
}
