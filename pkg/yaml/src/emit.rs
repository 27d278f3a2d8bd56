//! Block-style output, byte for byte as go-yaml 2.4 writes it.

use std::fmt::Write;

use serde_json::{Number, Value};

use crate::resolve::needs_quotes;
use crate::tree::Tree;

/// A line that is already longer than this is folded at its next space.
const WIDTH: usize = 80;
/// A longer key is written as `? key`.
const LONGEST_SIMPLE_KEY: usize = 128;

/// Writes one document as Go's `sigs.k8s.io/yaml` does, and so as `kubectl -o yaml` does.
///
/// Where Go's own output would not read back the same, it is quoted instead: a key `<<`, and a
/// string with U+0085, U+2028, U+2029 or a leading U+FEFF.
pub fn to_string(value: &Value) -> String {
    document(&value.into())
}

/// As [`to_string`], from JSON text in which no key repeats. That takes far less memory.
pub fn from_json(json: &str) -> serde_json::Result<String> {
    Ok(document(&serde_json::from_str(json)?))
}

fn document(root: &Tree) -> String {
    let mut emitter = Emitter::default();
    match root {
        Tree::String(text) => emitter.string(text, 2, WIDTH),
        other => emitter.value(other, 0),
    }
    emitter.start_line(0);
    emitter.out
}

#[derive(Default)]
struct Emitter {
    out: String,
    /// Characters on the current line.
    column: usize,
}

impl Emitter {
    /// Writes `value` where the line stands. Its further lines start at `indent`.
    fn value(&mut self, value: &Tree, indent: usize) {
        match value {
            Tree::Null => self.push("null"),
            Tree::Bool(true) => self.push("true"),
            Tree::Bool(false) => self.push("false"),
            Tree::Number(number) => self.push(&format_number(number)),
            Tree::String(text) => self.string(text, indent, WIDTH),
            Tree::Array(items) if items.is_empty() => self.push("[]"),
            Tree::Object(map) if map.is_empty() => self.push("{}"),
            Tree::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.push("- ");
                    self.value(item, indent + 2);
                }
            }
            Tree::Object(map) => {
                for (index, (key, value)) in map.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.entry(key, value, indent);
                }
            }
        }
    }

    fn entry(&mut self, key: &str, value: &Tree, indent: usize) {
        if key.len() > LONGEST_SIMPLE_KEY || key.contains(['\n', '\r']) {
            self.push("? ");
            self.string(key, indent + 2, WIDTH);
            self.start_line(indent);
            self.push(": ");
            return self.value(value, indent + 2);
        }
        match key {
            "<<" => self.push("\"<<\""),
            _ => self.string(key, indent + 2, usize::MAX),
        }
        self.push(":");
        match value {
            Tree::Array(items) if !items.is_empty() => {
                self.start_line(indent);
                return self.value(value, indent);
            }
            Tree::Object(map) if !map.is_empty() => self.start_line(indent + 2),
            _ => self.push(" "),
        }
        self.value(value, indent + 2);
    }

    fn string(&mut self, text: &str, indent: usize, width: usize) {
        match Style::of(text) {
            Style::Plain => self.folded(text, indent, width),
            Style::SingleQuoted => {
                self.push("'");
                self.folded(&text.replace('\'', "''"), indent, width);
                self.push("'");
            }
            Style::DoubleQuoted => self.double_quoted(text, indent, width),
            Style::Literal => self.literal(text, indent),
        }
    }

    /// Only a lone space between two words can become a line break.
    fn folded(&mut self, text: &str, indent: usize, width: usize) {
        let mut written = 0;
        for (at, _) in text.match_indices(' ') {
            let is_word = |at: usize| text.as_bytes().get(at).is_some_and(|&b| b != b' ');
            if is_word(at.wrapping_sub(1)) && is_word(at + 1) {
                self.push(&text[written..at]);
                written = at + 1;
                if self.column > width { self.start_line(indent) } else { self.push(" ") }
            }
        }
        self.push(&text[written..]);
    }

    fn double_quoted(&mut self, text: &str, indent: usize, width: usize) {
        self.push("\"");
        for (at, c) in text.char_indices() {
            if c == ' '
                && self.column > width
                && at > 0
                && at + 1 < text.len()
                && !text[..at].ends_with(' ')
            {
                self.start_line(indent);
                if text[at + 1..].starts_with(' ') {
                    self.push("\\");
                }
            } else if is_special(c) || matches!(c, '\n' | '"' | '\\') {
                self.escape(c);
            } else {
                self.out.push(c);
                self.column += 1;
            }
        }
        self.push("\"");
    }

    fn escape(&mut self, c: char) {
        let start = self.out.len();
        let code = u32::from(c);
        // Writing to a String cannot fail.
        let _ = match c {
            '\0' => self.out.write_str("\\0"),
            '\x07'..='\r' => write!(self.out, "\\{}", char::from(b"abtnvfr"[code as usize - 7])),
            '\x1b' => self.out.write_str("\\e"),
            '"' | '\\' => write!(self.out, "\\{c}"),
            '\u{85}' => self.out.write_str("\\N"),
            '\u{2028}' => self.out.write_str("\\L"),
            '\u{2029}' => self.out.write_str("\\P"),
            ..='\u{ff}' => write!(self.out, "\\x{code:02X}"),
            ..='\u{ffff}' => write!(self.out, "\\u{code:04X}"),
            _ => write!(self.out, "\\U{code:08X}"),
        };
        self.column += self.out.len() - start;
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.push(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        if !text.ends_with('\n') {
            self.push("-");
        } else if text == "\n" || text.ends_with("\n\n") {
            self.push("+");
        }
        for line in text.split('\n') {
            self.out.push('\n');
            self.column = 0;
            if !line.is_empty() {
                self.start_line(indent);
                self.push(line);
            }
        }
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.out.push('\n');
        }
        self.out.extend(std::iter::repeat_n(' ', indent));
        self.column = indent;
    }

    fn push(&mut self, text: &str) {
        self.out.push_str(text);
        self.column += text.chars().count();
    }
}

enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
}

impl Style {
    fn of(text: &str) -> Self {
        // Most of a MachineConfig is data URLs. A fold has no early exit, so it is vectorised.
        let one_word = text.bytes().fold(true, |so_far, b| so_far & b.is_ascii_graphic());
        if !one_word && text.chars().any(is_special) {
            Self::DoubleQuoted
        } else if !one_word && text.contains('\n') {
            if text.ends_with(' ') || text.contains(" \n") {
                Self::DoubleQuoted
            } else {
                Self::Literal
            }
        } else if needs_quotes(text) {
            Self::DoubleQuoted
        } else if starts_as_syntax(text)
            || text.ends_with([' ', ':'])
            || (!one_word && (text.contains(": ") || text.contains(" #")))
        {
            Self::SingleQuoted
        } else {
            Self::Plain
        }
    }
}

fn starts_as_syntax(text: &str) -> bool {
    match text.as_bytes() {
        [b'-' | b'?']
        | [b'-' | b'?', b' ', ..]
        | [b'-', b'-', b'-', ..]
        | [b'.', b'.', b'.', ..] => true,
        [first, ..] => b" #,[]{}&*!|>'\"%@`".contains(first),
        [] => false,
    }
}

/// Whether `c` can only be written as an escape.
fn is_special(c: char) -> bool {
    !matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        || matches!(c, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

fn format_number(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    // Go passes through JSON, where a whole number loses its point.
    if float.fract() == 0.0 && (i64::MIN as f64..u64::MAX as f64).contains(&float) {
        return (float + 0.0).to_string();
    }
    let scientific = format!("{float:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) if !(-4..6).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => float.to_string(),
    }
}
