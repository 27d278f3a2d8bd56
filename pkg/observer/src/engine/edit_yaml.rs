//! Rewrites the entries of a YAML file that changed, and leaves the text of the others as it is.
//!
//! Programs disagree on what `no`, `0644` or `1.10` means, so an entry that was read and written
//! again might no longer say the same to the program that owns the file. Such an edit is refused.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::comments;

type Fields = Map<String, Value>;

/// Edits `text`, which means `old`, to mean `new`. New keys come last. `owned` has a mapping for
/// each key on the way to an owned path.
///
/// It goes by indentation alone, so the caller must check what the result means.
pub(super) fn edit(
    text: &str,
    old: &Fields,
    new: &Fields,
    owned: &Fields,
) -> Result<String, String> {
    let mut unix = text.replace("\r\n", "\n").replace('\r', "\n");
    if !unix.is_empty() && !unix.ends_with('\n') {
        unix.push('\n');
    }
    let mut lines: Vec<_> = unix.split_inclusive('\n').collect();
    if old.is_empty() {
        // All that it can hold is `{}` or `null`.
        lines = lines.into_iter().filter_map(without_content).collect();
    }
    let end = lines.iter().rposition(|line| has_content(line)).map_or(lines.len(), |last| {
        (last..lines.len()).find(|at| is_marker(lines[*at])).unwrap_or(lines.len())
    });
    let editor = Editor { file_spelling: check_spelling(&unix) };
    let edited = editor.mapping(&lines[..end], old, new, owned)? + &lines[end..].concat();
    Ok(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

/// Refuses a text that would lose something if all of it were written afresh.
pub(super) fn check_rewrite(text: &str) -> Result<(), String> {
    check_spelling(text)?;
    if !comments::find(text).is_empty() {
        return Err(refusal("drop its comments"));
    }
    Ok(())
}

struct Editor {
    /// An alias can bring in the words of any line.
    file_spelling: Result<(), String>,
}

impl Editor {
    fn mapping(
        &self,
        mut lines: &[&str],
        old: &Fields,
        new: &Fields,
        owned: &Fields,
    ) -> Result<String, String> {
        let indent = lines.iter().find(|line| has_content(line)).map_or(0, |line| indent_of(line));
        let (mut edited, mut written) = (String::new(), BTreeSet::new());
        while let [first, rest @ ..] = lines {
            let (whole, rest) = lines.split_at(1 + body_length(first, rest, indent));
            lines = rest;
            let Some(key) = key_of(first).filter(|key| old.get(key) != new.get(key)) else {
                edited += &whole.concat();
                continue;
            };
            match (old.get(&key), new.get(&key), owned.get(&key)) {
                (_, None, _) => {
                    edited += &comments::as_lines(&comments::find(&whole.concat()), indent)
                }
                (None, ..) => {
                    return Err(format!(
                        "YAML may not read the key {key} as text; put it in quotes"
                    ));
                }
                (
                    Some(Value::Object(old)),
                    Some(Value::Object(new)),
                    Some(Value::Object(owned)),
                ) if !new.is_empty() && opens_block(first, &whole[1..]) => {
                    edited += first;
                    edited += &self.mapping(&whole[1..], old, new, owned)?;
                }
                (_, Some(new), owned) => {
                    let text = whole.concat();
                    if owned.is_some_and(Value::is_object) {
                        check_spelling(&text)?;
                        if text.contains('*') {
                            self.file_spelling.clone()?;
                        }
                    }
                    edited += &with_comments(entry(&key, new, indent), &text, indent);
                }
            }
            written.insert(key);
        }
        for (key, value) in new {
            if written.contains(key) || old.get(key) == Some(value) {
                continue;
            }
            // A key has a value and no line if `<<` merges it in.
            if old.contains_key(key) && owned.get(key).is_some_and(Value::is_object) {
                self.file_spelling.clone()?;
            }
            edited += &entry(key, value, indent);
        }
        Ok(edited)
    }
}

/// Refuses a text with a tag, or with a word such as `no` or `1.10` that would be written otherwise.
fn check_spelling(text: &str) -> Result<(), String> {
    let is_kept = |word: &str| {
        let is_text = || !machinist_yaml::to_string(&json!(word)).starts_with('"');
        let is_number = || word.parse::<f64>().is_ok_and(|number| number.to_string() == word);
        ["", "~", "null", "true", "false"].iter().any(|it| it.eq_ignore_ascii_case(word))
            || (!word.starts_with('!') && (is_number() || is_text()))
    };
    let text = text.replace("\":", "\" ");
    let changed = (text.lines())
        .flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')))
        .flat_map(|word| word.split(['{', '}', '[', ']', ',']))
        .map(|word| word.trim_end_matches(':'))
        .find(|word| !is_kept(word));
    changed.map_or(Ok(()), |word| Err(refusal(&format!("change `{word}`"))))
}

fn refusal(loss: &str) -> String {
    format!("a path leads through an anchor, an alias or {{…}}, and writing that out would {loss}")
}

fn without_content(line: &str) -> Option<&str> {
    if has_content(line) { line.find(" #").map(|at| &line[at + 1..]) } else { Some(line) }
}

fn has_content(line: &str) -> bool {
    !(is_blank(line) || is_marker(line))
}

fn is_blank(text: &str) -> bool {
    text.split_whitespace().next().is_none_or(|word| word.starts_with('#'))
}

/// Whether the line starts or ends a document.
fn is_marker(line: &str) -> bool {
    line.strip_prefix("---").or(line.strip_prefix("...")).is_some_and(is_blank)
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

/// The key as a person reads it. For YAML, an unquoted `y` or `on` is a boolean.
fn key_of(line: &str) -> Option<String> {
    let key = split_entry(line)?.0.trim();
    match key.strip_prefix('\'').and_then(|key| key.strip_suffix('\'')) {
        Some(quoted) => Some(quoted.replace("''", "'")),
        None if key.starts_with('"') => serde_json::from_str(key).ok(),
        None if is_blank(key) => None,
        None => Some(key.to_owned()),
    }
}

/// Whether the entry's value is a block mapping on the lines below its key.
fn opens_block(first: &str, body: &[&str]) -> bool {
    let is_flow = |line: &&str| line.trim_start().starts_with(['{', '*']);
    let is_bare = |rest: &str| {
        let mut words = rest.split_whitespace().skip_while(|word| word.starts_with(['&', '!']));
        words.next().is_none_or(is_blank)
    };
    split_entry(first).is_some_and(|(_, rest)| is_bare(rest))
        && !body.iter().find(|line| has_content(line)).is_some_and(is_flow)
}

fn entry(key: &str, value: &Value, indent: usize) -> String {
    let mut text = machinist_yaml::to_string(&json!({key: value}));
    // A block that ends in blank lines would take in those that follow it in the file.
    if text.ends_with("\n\n") || text.ends_with("\n...\n") {
        text = format!("{}: {value}\n", json!(key));
    }
    let lines = text.split_inclusive('\n');
    lines.map(|line| " ".repeat(if line == "\n" { 0 } else { indent }) + line).collect()
}

/// Gives an entry the comments of its `old` text. They go above it, unless both have just one line.
fn with_comments(entry: String, old: &str, indent: usize) -> String {
    match comments::find(old)[..] {
        [(0, comment)] if entry.lines().count() == 1 => format!("{} {comment}\n", entry.trim_end()),
        ref all => comments::as_lines(all, indent) + &entry,
    }
}
