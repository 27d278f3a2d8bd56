//! What bootc 1.16.9 does with an image's `kargs.d`. This shares no code with the product, whose own
//! model of the rule is under test.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct KargsFile {
    kargs: Vec<String>,
    match_architectures: Option<Vec<String>>,
}

/// The arguments that a `kargs.d` folder gives to the guest, or `None` if it does not exist.
pub(super) fn read(folder: &Path) -> Result<Option<Vec<String>>> {
    if !folder.exists() {
        return Ok(None);
    }
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();

    let mut arguments = Vec::new();
    for path in paths {
        let file: KargsFile = toml::from_str(&fs::read_to_string(&path)?)
            .with_context(|| format!("Parsing {}", path.display()))?;
        if file.match_architectures.is_none_or(|names| names.contains(&"x86_64".into())) {
            arguments.extend(split(&file.kargs.join(" ")));
        }
    }
    Ok(Some(arguments))
}

/// Splits a command line at the white space outside double quotes.
pub(super) fn split(line: &str) -> Vec<String> {
    let mut quoted = false;
    let words = line.split(|character: char| {
        quoted ^= character == '"';
        !quoted && character.is_ascii_whitespace()
    });
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// The arguments of a host that has `current` and goes from an image with `old` to one with `new`.
/// For an install, `current` is the installer's list and `old` is empty.
pub(super) fn apply(current: &[String], old: &[String], new: &[String]) -> Vec<String> {
    let mut result = current.to_vec();
    result.retain(|argument| has(new, argument) || !has(old, argument));
    for argument in new {
        if !has(old, argument) && !has(&result, argument) {
            result.push(argument.clone());
        }
    }
    result
}

fn has(list: &[String], argument: &str) -> bool {
    list.iter().any(|other| identity(other) == identity(argument))
}

/// bootc ignores outer quotes, and takes `-` and `_` in a name for the same character.
fn identity(argument: &str) -> (String, Option<&str>) {
    let bare = argument.strip_prefix('"').unwrap_or(argument);
    let bare = bare.strip_suffix('"').unwrap_or(bare);
    let (name, value) = match bare.split_once('=') {
        Some((name, value)) => (name, Some(value.strip_prefix('"').unwrap_or(value))),
        None => (bare, None),
    };
    (name.replace('-', "_"), value)
}

#[test]
fn the_rule_is_bootcs() {
    for (current, old, new, expected) in [
        ("rw", "", "size=2M count=1 size=1G count=1", "rw size=2M count=1 size=1G"),
        ("rw tty=0 tty=S0", "tty=0 tty=S0", "tty=1 tty=S0", "rw tty=S0 tty=1"),
        ("rw quiet", "quiet", "", "rw"),
        ("rw", "removed-by-hand", "removed-by-hand", "rw"),
        ("a-b=\"c d\"", "", "\"a_b=c d\" a-b=c-d a-b=c_d", "a-b=\"c d\" a-b=c-d a-b=c_d"),
    ] {
        assert_eq!(apply(&split(current), &split(old), &split(new)).join(" "), expected);
    }
}
