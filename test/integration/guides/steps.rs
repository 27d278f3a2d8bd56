//! What the code blocks of a section ask a reader to do.

use crate::manual;

pub(super) enum Step {
    Save { path: String, contents: String },
    Run { commands: String, shown: Option<String> },
}

/// The steps of a section, up to its first subsection.
pub(super) fn steps(section: &str) -> Vec<Step> {
    let own = manual::lines(section).take_while(|(_, level)| level.is_none());
    let own: String = own.flat_map(|(line, _)| ["\n", line]).collect();
    let mut steps = Vec::new();
    for (language, text) in manual::blocks(&own) {
        let text = format!("{text}\n");
        let path = text.lines().next().and_then(|line| line.strip_prefix("# "));
        match (language, path, steps.last_mut()) {
            ("sh", ..) => steps.push(Step::Run { commands: text, shown: None }),
            ("text", _, Some(Step::Run { shown: shown @ None, .. })) => *shown = Some(text),
            (_, Some(path), _) if !path.contains(' ') => {
                steps.push(Step::Save { path: path.to_owned(), contents: text.clone() });
            }
            _ => panic!("this block would be neither run, saved nor checked:\n{text}"),
        }
    }
    assert!(!steps.is_empty(), "this section has no code block:\n{own}");
    steps
}

/// Output without what differs from run to run: hashes, ages, times, the leader's name, and the widths
/// of columns.
pub(super) fn steady(output: &str) -> String {
    let mask = |piece: &str| {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let is_age = word.strip_suffix(['s', 'm']).is_some_and(|it| it.parse::<u32>().is_ok());
        let is_hash = word.len() >= 12 && word.chars().all(|c| c.is_ascii_hexdigit());
        if is_age || is_hash { piece.replacen(word, "*", 1) } else { piece.to_owned() }
    };
    let mut steady = String::new();
    for line in output.lines() {
        let line = if line.starts_with("  holder") { "  holder" } else { line };
        let words = line.trim_start();
        steady += &line[..line.len() - words.len()];
        let is_time = |word: &str| word.len() == 20 && word.ends_with('Z') && word.contains('T');
        let words = words.split_whitespace().map(|word| if is_time(word) { "*" } else { word });
        let words = words.collect::<Vec<_>>().join(" ");
        steady.extend(words.split_inclusive(|c: char| !c.is_alphanumeric()).map(mask));
        steady.push('\n');
    }
    steady
}

#[test]
fn steady_output_keeps_all_but_what_varies() {
    assert_eq!(
        steady("  build   worker-71df255e3040 (Failed, 12s ago)\n512Mi cafe\n"),
        "  build worker-* (Failed, * ago)\n512Mi cafe\n"
    );
}
