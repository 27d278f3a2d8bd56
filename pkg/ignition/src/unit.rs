//! systemd unit files.
//!
//! ```
//! use machinist_ignition::unit::Install;
//!
//! let unit = "[Install]\nWantedBy=a.target b.target\n";
//! let dropin = "[Install]\nWantedBy=\nWantedBy=c.target\n";
//! assert_eq!(Install::read([unit, dropin]).wanted_by, ["c.target"]);
//! ```

use std::borrow::Cow;

/// Ignition refuses lines of this length.
const LINE_LIMIT: usize = 2048;

/// The `[Install]` section of a unit. Specifiers such as `%i` are not expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Install {
    /// `WantedBy=`
    pub wanted_by: Vec<String>,
    /// `RequiredBy=`
    pub required_by: Vec<String>,
    /// `UpheldBy=`
    pub upheld_by: Vec<String>,
    /// `Alias=`
    pub alias: Vec<String>,
    /// `Also=`
    pub also: Vec<String>,
    /// `DefaultInstance=`
    pub default_instance: Option<String>,
}

impl Install {
    /// Reads a unit's text and then its drop-ins', passing over malformed lines as systemd does.
    pub fn read<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut install = Self::default();
        for text in texts {
            scan(text, |section, key, value| {
                if section == "Install" {
                    install.assign(key, value);
                }
            });
        }
        install
    }

    fn assign(&mut self, key: &str, value: &str) {
        let list = match key {
            "WantedBy" => &mut self.wanted_by,
            "RequiredBy" => &mut self.required_by,
            "UpheldBy" => &mut self.upheld_by,
            "Alias" => &mut self.alias,
            "Also" => &mut self.also,
            "DefaultInstance" => {
                self.default_instance = (!value.is_empty()).then(|| value.to_owned());
                return;
            }
            _ => return,
        };
        if value.is_empty() && key != "Also" {
            list.clear();
        }
        list.extend(value.split_whitespace().map(|word| word.trim_matches(['"', '\'']).to_owned()));
    }
}

/// Each value that a unit's text, and then its drop-ins', assign to `key` in `section`.
pub fn values<'a>(
    texts: impl IntoIterator<Item = &'a str>,
    section: &str,
    key: &str,
) -> Vec<String> {
    let mut values = Vec::new();
    for text in texts {
        scan(text, |in_section, assigned, value| {
            if (in_section, assigned) == (section, key) {
                values.push(value.to_owned());
            }
        });
    }
    values
}

/// The first line of a unit that Ignition would refuse.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub(crate) struct SyntaxError {
    pub(crate) line: usize,
    cause: &'static str,
}

pub(crate) fn check(text: &str) -> Result<(), SyntaxError> {
    scan(text, |_, _, _| {}).map_or(Ok(()), Err)
}

/// Calls `assign` with the section, key and value of each setting. Returns the first error.
fn scan(text: &str, mut assign: impl FnMut(&str, &str, &str)) -> Option<SyntaxError> {
    let text = text.trim_start_matches('\u{feff}');
    let mut error = text.lines().position(|line| line.len() >= LINE_LIMIT).map(|index| {
        SyntaxError { line: index + 1, cause: "a line must be shorter than 2048 bytes" }
    });
    let mut lines = text.lines().zip(1..);
    let mut section = None;
    let mut after_continued_comment = false;
    while let Some((first, number)) = lines.next() {
        // Ignition takes such a line as part of the comment, and systemd does not.
        let is_exempt = after_continued_comment;
        let is_ignored = is_exempt || is_comment(first);
        after_continued_comment = is_ignored && first.trim_end().ends_with('\\');
        if is_comment(first) {
            continue;
        }
        let mut line = Cow::from(first);
        while line.ends_with('\\') {
            let joined = line.to_mut();
            joined.pop();
            joined.push(' ');
            joined.extend(lines.by_ref().map(|(next, _)| next).find(|next| !is_comment(next)));
        }
        let line = line.trim();
        let cause = if let Some(header) = line.strip_prefix('[') {
            match header.split_once(']') {
                Some((name, "")) => {
                    section = Some(name.to_owned());
                    continue;
                }
                Some(_) => "a section's name must be alone on its line",
                None => "a section's name must end with ]",
            }
        } else if !line.is_empty()
            && let Some(section) = section.as_deref()
        {
            if let Some((key, value)) = line.split_once('=') {
                assign(section, key.trim_end(), value.trim_start());
                continue;
            }
            "expected key=value, a [Section] or a comment"
        } else {
            continue;
        };
        if !is_exempt {
            error.get_or_insert(SyntaxError { line: number, cause });
        }
    }
    error
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}
