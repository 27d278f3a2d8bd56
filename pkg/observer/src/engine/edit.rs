//! Rewrites the entries of a file that changed, and leaves the text of the others as it is.
//!
//! Programs disagree on what `no`, `0644` or `1.10` means, so an entry that was read and written
//! again might no longer say the same to the program that owns the file.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// Edits the JSON `text`, which means `old`, to mean `new`. Edited objects get sorted keys.
pub(super) fn json(text: &str, old: &Fields, new: &Fields, indent: &str) -> String {
    let written: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let inner = format!("{indent}  ");
    let entry = |(key, value): (&String, &Value)| {
        let text = match (written.get(key), old.get(key), value) {
            (Some(text), Some(old), new) if old == new => text.get().to_owned(),
            (Some(text), Some(Value::Object(old)), Value::Object(new)) => {
                json(text.get(), old, new, &inner)
            }
            _ => format!("{value:#}").replace('\n', &format!("\n{inner}")),
        };
        format!("\n{inner}{}: {text}", json!(key))
    };
    format!("{{{}\n{indent}}}", new.iter().map(entry).collect::<Vec<_>>().join(","))
}

/// Edits the lines of a YAML block mapping, which mean `old`, to mean `new`. New keys come last.
///
/// It goes by indentation alone, so the caller must check what the result means.
pub(super) fn yaml(mut lines: &[&str], old: &Fields, new: &Fields) -> String {
    let indent = lines.iter().find(|line| has_content(line)).map_or(0, |line| indent_of(line));
    let (mut edited, mut written) = (String::new(), BTreeSet::new());
    while let [first, rest @ ..] = lines {
        let (body, rest) = rest.split_at(body_length(first, rest, indent));
        lines = rest;
        let key = key_of(first);
        match key.as_ref().map(|key| (key, old.get(key), new.get(key))) {
            Some((_, Some(_), None)) => {}
            Some((_, Some(Value::Object(old)), Some(Value::Object(new))))
                if old != new && !new.is_empty() && opens_block(first, body) =>
            {
                edited += first;
                edited += &yaml(body, old, new);
            }
            Some((key, Some(old), Some(new))) if old != new => edited += &entry(key, new, indent),
            _ => edited.extend([*first].into_iter().chain(body.iter().copied())),
        }
        written.extend(key);
    }
    // A key may have a value and no line, if `<<` merges it in.
    let added =
        new.iter().filter(|(key, value)| !written.contains(*key) && old.get(*key) != Some(value));
    edited.extend(added.map(|(key, value)| entry(key, value, indent)));
    edited
}

fn has_content(line: &str) -> bool {
    let line = line.trim();
    !(line.is_empty() || line.starts_with('#') || line == "---")
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// How many lines after `first` belong to its value. Comments above the next key do not.
fn body_length(first: &str, rest: &[&str], indent: usize) -> usize {
    if !has_content(first) {
        return 0;
    }
    // The items of a list may stand as far left as its key.
    let is_inside = |line: &&str| {
        let word = line.split_whitespace().next();
        word.is_some_and(|word| word == "-" || indent_of(line) > indent)
    };
    let end = rest.iter().position(|line| has_content(line) && !is_inside(line));
    rest[..end.unwrap_or(rest.len())].iter().rposition(is_inside).map_or(0, |last| last + 1)
}

/// A line's key as written, and what follows the colon.
fn split_entry(line: &str) -> Option<(&str, &str)> {
    let mut colons = line.match_indices(':').map(|(at, _)| (&line[..at], &line[at + 1..]));
    colons.find(|(_, rest)| rest.starts_with(char::is_whitespace))
}

fn key_of(line: &str) -> Option<String> {
    let parsed = machinist_yaml::from_str(&format!("{}: 0", split_entry(line)?.0.trim())).ok()?;
    parsed.as_object()?.keys().next().cloned()
}

/// Whether the entry's value is a block mapping on the lines below its key.
fn opens_block(first: &str, body: &[&str]) -> bool {
    let is_flow = |line: &&str| line.trim_start().starts_with('{');
    split_entry(first).is_some_and(|(_, rest)| !has_content(rest))
        && !body.iter().find(|line| has_content(line)).is_some_and(is_flow)
}

fn entry(key: &str, value: &Value, indent: usize) -> String {
    let text = machinist_yaml::to_string(&json!({key: value}));
    // The emitter ends the document after a string that ends in blank lines.
    let lines = text.split_inclusive('\n').filter(|line| *line != "...\n");
    lines.map(|line| " ".repeat(if line == "\n" { 0 } else { indent }) + line).collect()
}
