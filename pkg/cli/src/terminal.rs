//! Results go to stdout and all else to stderr. Colour follows the terminal and `NO_COLOR`.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const RED: Style = AnsiColor::Red.on_default();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default();
pub(crate) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(crate) const CYAN: Style = AnsiColor::Cyan.on_default();

/// Lines for people to read. Users' text in them cannot steer the terminal.
#[derive(Debug, Default)]
pub(crate) struct Page(String);

impl Page {
    pub(crate) fn line(&mut self, style: Style, text: impl AsRef<str>) {
        self.0 += &format!("{style}{}{style:#}\n", visible(text.as_ref()));
    }

    /// Aligns rows under a bold first one.
    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        for (index, row) in rows.iter().enumerate() {
            let line: String =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
            self.line(if index == 0 { BOLD } else { PLAIN }, line.trim_end());
        }
    }

    pub(crate) fn print(&self) -> anyhow::Result<Reader> {
        write_out(anstream::stdout(), &self.0)
    }

    #[cfg(test)]
    pub(crate) fn plain(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

/// Whether anything still reads stdout. One that left, as `head` does, is no error.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

/// A form of output for programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// As kubectl prints it.
    Yaml,
    /// Indented, unless it is part of a stream.
    Json,
}

impl Format {
    pub(crate) fn print(self, value: &impl serde::Serialize) -> anyhow::Result<Reader> {
        let value = serde_json::to_value(value)?;
        print(&match self {
            Self::Yaml => machinist_yaml::to_string(&value),
            Self::Json => format!("{value:#}\n"),
        })
    }

    /// Prints one value of a stream: a JSON line, or a YAML document with its separator.
    pub(crate) fn print_in_stream(self, value: &impl serde::Serialize) -> anyhow::Result<Reader> {
        let value = serde_json::to_value(value)?;
        print(&match self {
            Self::Yaml => format!("---\n{}", machinist_yaml::to_string(&value)),
            Self::Json => format!("{value}\n"),
        })
    }
}

/// Prints data for programs, unchanged.
pub(crate) fn print(text: &str) -> anyhow::Result<Reader> {
    write_out(std::io::stdout(), text)
}

fn write_out(mut out: impl Write, text: &str) -> anyhow::Result<Reader> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        result => result.map(|()| Reader::Present).context("cannot write to stdout"),
    }
}

pub(crate) fn note(message: impl Display) {
    tell(CYAN, "note", message);
}

pub(crate) fn warn(message: impl Display) {
    tell(YELLOW, "warning", message);
}

pub(crate) fn error(message: impl Display) {
    tell(RED, "error", message);
}

/// The chain of causes, without those that an outer message already quotes.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

fn tell(style: Style, level: &str, message: impl Display) {
    // With stderr closed there is nowhere left to complain.
    let _ =
        writeln!(anstream::stderr(), "{style}{level}:{style:#} {}", visible(&message.to_string()));
}

/// Spells out control characters, and the ones that reorder text.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    let is_hidden = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_hidden) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// A span of time as kubectl abbreviates it.
pub(crate) fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
