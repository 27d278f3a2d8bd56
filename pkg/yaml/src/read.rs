//! Files of YAML or JSON documents, read as kubectl reads them.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::node::{Builder, Placed, Spent, whole_or_float};

/// The largest input that is read.
pub const MAX_BYTES: usize = 64 << 20;
/// A file with this many broken documents is read no further.
const MAX_ERRORS: usize = 20;

/// Why a text could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// Counted from 1.
    pub line: usize,
    pub cause: String,
}

impl Error {
    pub(crate) fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}

/// One document of a file.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    /// The line and name of each key that replaced an equal key of its mapping.
    pub repeated_keys: Vec<(usize, String)>,
    line: usize,
    root: Option<Placed>,
}

impl Document {
    /// The line of a field such as `spec.files[2].path`, or else of its nearest parent that is there.
    pub fn line_of(&self, field: &str) -> usize {
        let Some(mut node) = self.root.as_ref() else { return self.line };
        const SEPARATORS: [char; 3] = ['.', '[', ']'];
        let mut rest = field.trim_start_matches(SEPARATORS);
        // The last key may itself hold dots, as a label's does.
        while node.child(rest).is_none()
            && let Some((name, after)) = rest.split_once(SEPARATORS)
            && let Some(child) = node.child(name)
        {
            (node, rest) = (child, after.trim_start_matches(SEPARATORS));
        }
        node.child(rest).unwrap_or(node).line
    }
}

/// Reads every document of a file that is not empty. The file is UTF-8, or UTF-16 with a
/// byte-order mark, and holds YAML or a series of JSON objects.
///
/// Refused: more than [`MAX_BYTES`], 100,000 documents or 4 million keys and values; YAML with more
/// than 100 levels, or aliases that add more than 32 MiB; JSON with 128 levels.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    read_each(bytes).into_iter().collect()
}

/// As [`read`], but a YAML document with a syntax error does not hide those around it.
pub fn read_each(bytes: &[u8]) -> Vec<Result<Document, Error>> {
    if bytes.len() > MAX_BYTES {
        return vec![Err(Error::at(1, format!("larger than {} MiB", MAX_BYTES >> 20)))];
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // NULs are how UTF-16 without its mark shows.
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + count_lines(&text[..at]);
        return vec![Err(Error::at(line, "not UTF-8 text; save the file as UTF-8"))];
    }
    let documents = match text.trim_start().strip_prefix('{') {
        None => yaml_documents(&text),
        Some(rest) => match json_documents(&text) {
            Ok(documents) => documents.into_iter().map(Ok).collect(),
            // A brace also opens YAML's flow style, whose keys are seldom quoted.
            Err(error) => {
                let is_json = rest.trim_start().starts_with(['"', '/']);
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
    let near = text.lines().take(error.line).skip(error.line.saturating_sub(2));
    let hint = near.chain(text.lines().next().filter(is_comment)).find_map(|line| {
        if line.contains('\u{a0}') {
            Some("replace the no-break space (U+00A0) with a plain one")
        } else if line.contains('\u{feff}') {
            Some("remove the byte-order mark (U+FEFF) from the middle of the file")
        } else if line.trim_start_matches(' ').starts_with('\t') && !is_json {
            Some("indent with spaces, not tabs")
        } else if line.starts_with("```") {
            Some("remove the Markdown fence")
        } else if is_comment(&line) {
            Some("// and /* do not start a comment")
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
        (_, Some(second)) => Err(Error::at(second.line, "expected one document, found another")),
        (first, None) => Ok(first.map_or(Value::Null, |document| document.value)),
    }
}

fn yaml_documents(text: &str) -> Vec<Result<Document, Error>> {
    let (mut documents, mut errors) = (Vec::new(), 0);
    let mut spent = Spent::default();
    // kubectl cuts the file at separators before it parses, and ends every line with LF.
    let mut lines = text.lines().enumerate().peekable();
    let mut part = String::new();
    while let Some(&(lines_before, _)) = lines.peek()
        && errors < MAX_ERRORS
        && !spent.is_over_a_limit()
    {
        part.clear();
        for (_, line) in lines.by_ref().take_while(|(_, line)| !is_separator(line)) {
            part.extend([line, "\n"]);
        }
        let document = yaml_document(&part, lines_before, &mut spent);
        errors += usize::from(document.is_err());
        documents.extend(document.transpose());
    }
    documents
}

fn yaml_document(
    text: &str,
    lines_before: usize,
    spent: &mut Spent,
) -> Result<Option<Document>, Error> {
    spent.add_document(lines_before + 1)?;
    // The parser refuses these too, but without a line.
    let is_refused = |c: char| {
        (c.is_control() && !matches!(c, '\t' | '\n' | '\r' | '\u{85}'))
            || matches!(c, '\u{fffe}' | '\u{ffff}')
    };
    if let Some((at, c)) = text.char_indices().find(|&(_, c)| is_refused(c)) {
        let cause = format!("control character U+{:04X} is not allowed", u32::from(c));
        return Err(Error::at(lines_before + count_lines(&text[..at]) + 1, cause));
    }
    if text.is_empty() {
        return Ok(None);
    }
    let mut builder = Builder::new(text.trim_start_matches('\u{feff}'), lines_before, spent);
    let Some(root) = builder.document()? else { return Ok(None) };
    let (value, line) = (root.to_value(), root.line);
    let repeated_keys = builder.repeated_keys;
    Ok((!value.is_null()).then_some(Document { value, repeated_keys, line, root: Some(root) }))
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---")
        .map(str::trim)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
}

fn json_documents(text: &str) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    // This finds where each value ends, and keeps nothing.
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut start, mut lines_before) = (0, 0);
    let mut spent = Spent::default();
    while let Some(found) = stream.next() {
        found.map_err(|error| json_error(&error, 0))?;
        spent.add_document(lines_before + 1)?;
        let source = &text[start..stream.byte_offset()];
        // JSON is nearly all valid YAML, whose parser tells lines. Without it they are less exact.
        let mut builder = Builder::new(source, lines_before, &mut spent);
        let (root, repeated_keys) = (builder.document(), builder.repeated_keys);
        let root = if spent.is_over_a_limit() { root? } else { root.ok().flatten() };
        let mut value: Value =
            serde_json::from_str(source).map_err(|error| json_error(&error, lines_before))?;
        make_numbers_whole(&mut value);
        let line = root.as_ref().map_or(lines_before + 1, |root| root.line);
        if !value.is_null() {
            documents.push(Document { value, repeated_keys, line, root });
        }
        lines_before += count_lines(source);
        start = stream.byte_offset();
    }
    Ok(documents)
}

fn json_error(error: &serde_json::Error, lines_before: usize) -> Error {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    Error::at(lines_before + error.line(), cause)
}

fn make_numbers_whole(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            *value = number.as_f64().and_then(whole_or_float).into()
        }
        Value::Array(items) => items.iter_mut().for_each(make_numbers_whole),
        Value::Object(map) => map.values_mut().for_each(make_numbers_whole),
        _ => {}
    }
}

fn count_lines(text: &str) -> usize {
    text.bytes().filter(|&b| b == b'\n').count()
}
