//! Files of YAML or JSON documents, read as kubectl reads them.

use std::{panic, thread};

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::parse::Allowance;
use crate::{Document, Error};

/// The largest input that is read.
pub const MAX_BYTES: usize = 64 << 20;
/// A file with this many broken documents is read no further.
const MAX_ERRORS: usize = 20;
const MAX_DOCUMENTS: usize = 100_000;
/// Each level of nesting takes up to 30 kB of stack, and the caller's thread may have only 2 MiB.
const STACK_BYTES: usize = 8 << 20;
const NO_COMMENTS: &str = "// and /* do not start a comment";

/// Reads every document of a file that is not empty. The file is UTF-8, or UTF-16 with a
/// byte-order mark, and holds YAML or a series of JSON objects.
///
/// Refused: more than [`MAX_BYTES`], 100,000 documents, 4 million keys and values or 100 levels,
/// and aliases that add more than 32 MiB, or 250,000 keys and values to one document.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    read_each(bytes).into_iter().collect()
}

/// As [`read`], but a YAML document with a syntax error does not hide those around it.
pub fn read_each(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        match thread.spawn_scoped(scope, || documents(bytes)) {
            Ok(reader) => reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
            Err(error) => vec![Err(Error::at(1, format!("cannot start reading: {error}")))],
        }
    })
}

fn documents(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    if bytes.len() > MAX_BYTES {
        return vec![Err(Error::at(1, format!("larger than {} MiB", MAX_BYTES >> 20)))];
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // YAML has three line ends, and lines are counted and cut at one.
    let text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    };
    // NULs are how UTF-16 without its mark shows.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + count_lines(&text[..at]);
        return vec![Err(Error::at(line, "not UTF-8 text; save the file as UTF-8"))];
    }
    let documents = match text.trim_start().strip_prefix('{') {
        None => yaml_documents(&text),
        Some(rest) => match json_ends(&text) {
            Ok(ends) => match json_documents(&text, ends) {
                Ok(documents) => documents.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            },
            // YAML would take a comment for a part of the next key.
            Err(error) if error.cause == NO_COMMENTS => return vec![Err(error)],
            // A brace also opens YAML's flow style, whose keys are seldom quoted.
            Err(error) => {
                let is_json = rest.trim_start().starts_with('"');
                let yaml = yaml_documents(&text);
                let fails_at_once = yaml.first().is_none_or(Result::is_err);
                if is_json && fails_at_once { vec![Err(error)] } else { yaml }
            }
        },
    };
    documents.into_iter().map(|each| each.map_err(|error| with_hint(error, &text))).collect()
}

/// Names a slip that is hard to see: on the line of the error, the one before, or the first.
fn with_hint(mut error: Error, text: &str) -> Error {
    let is_json = text.trim_start().starts_with('{');
    let is_comment = |line: &&str| ["//", "/*"].iter().any(|c| line.trim_start().starts_with(c));
    let has_tab = |line: &str| line.trim_start_matches(' ').starts_with('\t');
    if error.cause.contains("found a tab") {
        // The parser gives the line of the value that the tab would continue.
        error.line += text.lines().skip(error.line - 1).position(has_tab).unwrap_or(0);
    }
    let near = text.lines().take(error.line).skip(error.line.saturating_sub(2));
    let hint = near.chain(text.lines().next().filter(is_comment)).find_map(|line| {
        if line.contains('\u{a0}') {
            Some("replace the no-break space (U+00A0) with a plain one")
        } else if line.contains('\u{feff}') {
            Some("remove the byte-order mark (U+FEFF) from the middle of the file")
        } else if has_tab(line) && !is_json {
            Some("indent with spaces, not tabs")
        } else if line.starts_with("```") {
            Some("remove the Markdown fence")
        } else if is_comment(&line) {
            Some(NO_COMMENTS)
        } else if line.starts_with('%') {
            Some("remove the directive, which kubectl cannot read either")
        } else if line.trim_end() == "..." {
            Some("write --- between documents, or kubectl reads only the first")
        } else {
            None
        }
    });
    error.cause.extend(hint.into_iter().flat_map(|hint| ["; ", hint]));
    error
}

/// Reads a text of one document, within the limits of [`read`]. An empty one is `null`.
pub fn from_str(text: &str) -> Result<Value, Error> {
    let mut documents = read(text.as_bytes())?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => {
            Err(Error::at(second.root().line(), "expected one document, found another"))
        }
        (first, None) => Ok(first.map_or(Value::Null, |document| document.value())),
    }
}

fn yaml_documents(text: &str) -> Vec<Result<Document, Error>> {
    let (mut documents, mut errors) = (Vec::new(), 0);
    let mut allowance = Allowance::for_file(text);
    // kubectl cuts the file at separators before it parses, and ends every line with LF.
    let mut lines = text.lines().enumerate().peekable();
    for count in 1.. {
        let Some(&(lines_before, _)) = lines.peek() else { break };
        if errors == MAX_ERRORS || allowance.is_exceeded {
            break;
        }
        if count > MAX_DOCUMENTS {
            documents.push(Err(too_many_documents(lines_before)));
            break;
        }
        let part = lines.by_ref().take_while(|(_, line)| !is_separator(line));
        let part = part.flat_map(|(_, line)| [line, "\n"]).collect();
        let document = yaml_document(part, lines_before, &mut allowance);
        errors += usize::from(document.is_err());
        documents.extend(document.transpose());
    }
    documents
}

fn yaml_document(
    mut text: String,
    lines_before: usize,
    allowance: &mut Allowance,
) -> Result<Option<Document>, Error> {
    // The parser refuses these too, but does not always say where.
    if let Some((at, c)) = text.char_indices().find(|&(_, c)| is_unprintable(c)) {
        let cause = format!("control character U+{:04X} is not allowed", u32::from(c));
        return Err(Error::at(lines_before + count_lines(&text[..at]) + 1, cause));
    }
    if text.is_empty() {
        return Ok(None);
    }
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    let document = Document::parse(text, lines_before, allowance)?;
    Ok((!document.root().is_null()).then_some(document))
}

fn too_many_documents(lines_before: usize) -> Error {
    Error::at(lines_before + 1, format!("more than {MAX_DOCUMENTS} documents"))
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---")
        .map(str::trim)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
}

/// Where each value of a series of JSON values ends.
fn json_ends(text: &str) -> Result<Vec<usize>, Error> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(found) = stream.next() {
        found.map_err(|error| {
            let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
            if let Some([b'/', b'/' | b'*', ..]) =
                line.as_bytes().get(error.column().saturating_sub(1)..)
            {
                return Error::at(error.line(), NO_COMMENTS);
            }
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            Error::at(error.line(), cause)
        })?;
        if ends.len() == MAX_DOCUMENTS {
            return Err(too_many_documents(count_lines(&text[..stream.byte_offset()])));
        }
        ends.push(stream.byte_offset());
    }
    Ok(ends)
}

/// A JSON value is a YAML document too.
fn json_documents(text: &str, ends: Vec<usize>) -> Result<Vec<Document>, Error> {
    let mut allowance = Allowance::for_file(text);
    let (mut documents, mut start, mut lines_before) = (Vec::new(), 0, 0);
    for end in ends {
        let value = text[start..end].trim_start();
        lines_before += count_lines(&text[start..end - value.len()]);
        documents.push(Document::parse(escape_unprintable(value), lines_before, &mut allowance)?);
        (start, lines_before) = (end, lines_before + count_lines(value));
    }
    documents.retain(|document| !document.root().is_null());
    Ok(documents)
}

fn is_unprintable(c: char) -> bool {
    (c.is_control() && !matches!(c, '\t' | '\n' | '\u{85}')) || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// A JSON string may hold some characters that YAML takes only as escapes.
fn escape_unprintable(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unprintable(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn count_lines(text: &str) -> usize {
    text.bytes().filter(|&b| b == b'\n').count()
}
