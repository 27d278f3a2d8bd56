//! A parsed document, with its lines, and with aliases shared rather than copied.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use libyaml_safer::{Encoding, EventData as Event, Parser, ScalarStyle};
use serde_json::{Number, Value};

use crate::Error;
use crate::resolve::{Plain, resolve};

const MAX_DEPTH: usize = 100;
/// What the aliases of one file may add to it.
const MAX_ALIAS_BYTES: usize = 32 << 20;
/// Keys and values in one file. Real files have one for every 20 bytes or more.
const MAX_NODES: usize = 4_000_000;
const MAX_DOCUMENTS: usize = 100_000;
/// Roughly what a value costs in memory besides its text.
const NODE_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) struct Node {
    content: Content,
    /// Size and depth once aliases are expanded.
    bytes: usize,
    depth: usize,
}

#[derive(Debug)]
enum Content {
    Scalar(Value),
    Sequence(Vec<Placed>),
    Mapping(BTreeMap<String, Placed>),
}

/// A node, and the line of its key or else its own.
#[derive(Debug, Clone)]
pub(crate) struct Placed {
    pub(crate) line: usize,
    node: Arc<Node>,
}

impl Placed {
    fn new(line: usize, content: Content) -> Self {
        let add = |(bytes, depth): (usize, usize), (key, child): (usize, &Placed)| {
            (bytes + key + child.node.bytes, depth.max(child.node.depth + 1))
        };
        let (bytes, depth) = match &content {
            Content::Scalar(value) => (value.as_str().map_or(0, str::len), 0),
            Content::Sequence(items) => items.iter().map(|item| (0, item)).fold((0, 1), add),
            Content::Mapping(map) => {
                map.iter().map(|(key, value)| (key.len(), value)).fold((0, 1), add)
            }
        };
        Self { line, node: Arc::new(Node { content, bytes: bytes + NODE_BYTES, depth }) }
    }

    pub(crate) fn to_value(&self) -> Value {
        match &self.node.content {
            Content::Scalar(value) => value.clone(),
            Content::Sequence(items) => items.iter().map(Self::to_value).collect(),
            Content::Mapping(map) => {
                map.iter().map(|(key, value)| (key.clone(), value.to_value())).collect()
            }
        }
    }

    /// The item with this index, or the entry with this key, in any case if need be.
    pub(crate) fn child(&self, name: &str) -> Option<&Self> {
        match &self.node.content {
            Content::Scalar(_) => None,
            Content::Sequence(items) => items.get(name.parse::<usize>().ok()?),
            Content::Mapping(map) => map
                .get(name)
                .or_else(|| Some(map.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1)),
        }
    }
}

/// What the documents of one file have used of its limits.
#[derive(Default)]
pub(crate) struct Spent {
    alias_bytes: usize,
    nodes: usize,
    documents: usize,
}

impl Spent {
    pub(crate) fn is_over_a_limit(&self) -> bool {
        self.alias_bytes > MAX_ALIAS_BYTES
            || self.nodes > MAX_NODES
            || self.documents > MAX_DOCUMENTS
    }

    pub(crate) fn add_document(&mut self, line: usize) -> Result<(), Error> {
        self.documents += 1;
        if self.documents > MAX_DOCUMENTS {
            return Err(Error::at(line, format!("more than {MAX_DOCUMENTS} documents")));
        }
        Ok(())
    }
}

/// Builds the nodes of one document. go-yaml's parser is libyaml's, so the same syntax passes here.
pub(crate) struct Builder<'a> {
    parser: Parser<&'a [u8]>,
    lines_before: usize,
    last_line: usize,
    anchors: HashMap<String, Arc<Node>>,
    spent: &'a mut Spent,
    /// The line of each key that replaces an equal one, and that key.
    pub(crate) repeated_keys: Vec<(usize, String)>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(text: &'a str, lines_before: usize, spent: &'a mut Spent) -> Self {
        let mut parser = Parser::new();
        // Left to guess, it takes any first character from U+F000 to U+FFFF for a broken mark.
        parser.set_encoding(Encoding::Utf8);
        parser.set_input(text.as_bytes());
        Self {
            parser,
            lines_before,
            last_line: lines_before + 1,
            anchors: HashMap::new(),
            spent,
            repeated_keys: Vec::new(),
        }
    }

    pub(crate) fn document(&mut self) -> Result<Option<Placed>, Error> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(root),
                (
                    Event::StreamStart { .. }
                    | Event::DocumentStart { .. }
                    | Event::DocumentEnd { .. },
                    _,
                ) => {}
                (event, line) if root.is_none() => root = Some(self.node(event, line, 0)?),
                (_, line) => {
                    return Err(Error::at(
                        line,
                        "a new document must follow a line that holds only ---",
                    ));
                }
            }
        }
    }

    fn next(&mut self) -> Result<(Event, usize), Error> {
        let line = |mark: libyaml_safer::Mark| self.lines_before + mark.line as usize + 1;
        // libyaml-safer 0.3 panics on `[!tag, …]`.
        let parsed = catch_unwind(AssertUnwindSafe(|| self.parser.parse()))
            .map_err(|_| Error::at(self.last_line, "a tag must be followed by a space"))?;
        match parsed {
            Ok(event) => {
                self.last_line = line(event.start_mark);
                Ok((event.data, self.last_line))
            }
            Err(error) => {
                let context = error.context().zip(error.context_mark());
                let context =
                    context.map(|(context, mark)| format!(" ({context} at line {})", line(mark)));
                let cause = format!("{}{}", error.problem(), context.unwrap_or_default());
                Err(Error::at(line(error.problem_mark().unwrap_or_default()), cause))
            }
        }
    }

    fn node(&mut self, event: Event, line: usize, depth: usize) -> Result<Placed, Error> {
        let too_deep = || Error::at(line, format!("nested more than {MAX_DEPTH} levels deep"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.spent.nodes += 1;
        if self.spent.nodes > MAX_NODES {
            return Err(Error::at(line, format!("more than {MAX_NODES} keys and values")));
        }
        let (content, anchor) = match event {
            Event::Alias { anchor } => {
                let node = self.anchors.get(&anchor).ok_or_else(|| {
                    Error::at(line, format!("*{anchor} does not follow a complete &{anchor}"))
                })?;
                self.spent.alias_bytes += node.bytes;
                if self.spent.alias_bytes > MAX_ALIAS_BYTES {
                    return Err(Error::at(
                        line,
                        format!("aliases expand to more than {} MiB", MAX_ALIAS_BYTES >> 20),
                    ));
                }
                return if depth + node.depth > MAX_DEPTH {
                    Err(too_deep())
                } else {
                    Ok(Placed { line, node: node.clone() })
                };
            }
            Event::Scalar { value, style, tag, anchor, .. } => (
                Content::Scalar(
                    scalar(&value, style, tag.as_deref())
                        .map_err(|cause| Error::at(line, cause))?,
                ),
                anchor,
            ),
            Event::SequenceStart { anchor, .. } => (self.sequence(depth + 1)?, anchor),
            Event::MappingStart { anchor, .. } => (self.mapping(depth + 1)?, anchor),
            _ => return Err(Error::at(line, "the document ends early")),
        };
        let placed = Placed::new(line, content);
        self.anchors.extend(anchor.map(|name| (name, placed.node.clone())));
        Ok(placed)
    }

    fn sequence(&mut self, depth: usize) -> Result<Content, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::Sequence(items)),
                (event, line) => items.push(self.node(event, line, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Content, Error> {
        let mut map = BTreeMap::new();
        let mut has_merged = false;
        loop {
            let (event, line) = self.next()?;
            if event == Event::MappingEnd {
                return Ok(Content::Mapping(map));
            }
            let is_merge = matches!(&event, Event::Scalar { value, style: ScalarStyle::Plain, .. } if value == "<<");
            let key = self.node(event, line, depth)?;
            let (event, value_line) = self.next()?;
            let value = Placed { line, ..self.node(event, value_line, depth)? };
            if is_merge {
                has_merged = true;
                merge(&mut map, &value)?;
                continue;
            }
            let key = match &key.node.content {
                Content::Scalar(Value::String(text)) => text.clone(),
                Content::Scalar(other @ (Value::Bool(_) | Value::Number(_))) => other.to_string(),
                _ => {
                    return Err(Error::at(
                        line,
                        "a key must be text; is this a template that was not filled in?",
                    ));
                }
            };
            if !has_merged && map.contains_key(&key) {
                self.repeated_keys.push((line, key.clone()));
            }
            map.insert(key, value);
        }
    }
}

/// As in go-yaml 2, and unlike the YAML standard, `<<` also replaces the keys written above it.
fn merge(into: &mut BTreeMap<String, Placed>, value: &Placed) -> Result<(), Error> {
    let sources = match &value.node.content {
        Content::Sequence(items) => items.as_slice(),
        _ => std::slice::from_ref(value),
    };
    for source in sources.iter().rev() {
        let Content::Mapping(map) = &source.node.content else {
            return Err(Error::at(value.line, "<< takes a mapping or a list of mappings"));
        };
        into.extend(map.clone());
    }
    Ok(())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Value, String> {
    let plain = match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:").unwrap_or_default()) {
        None if style == ScalarStyle::Plain => resolve(text),
        Some("binary") => {
            let bytes = BASE64_STANDARD
                .decode(text.replace('\n', ""))
                .map_err(|_| "!!binary takes base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        Some(name @ ("null" | "bool" | "int" | "float")) => match (name, resolve(text)) {
            ("null", plain @ Plain::Null)
            | ("bool", plain @ Plain::Bool(_))
            | ("int" | "float", plain @ Plain::Integer(_))
            | ("float", plain @ Plain::Float(_)) => plain,
            _ => return Err(format!("the value is not a !!{name}")),
        },
        _ => Plain::Text,
    };
    let number = match plain {
        Plain::Null => return Ok(Value::Null),
        Plain::Bool(value) => return Ok(value.into()),
        Plain::Text => return Ok(text.into()),
        Plain::Integer(number) => Number::from_i128(number),
        Plain::Float(number) => whole_or_float(number),
    };
    number
        .map(Value::Number)
        .ok_or_else(|| format!("{text} is not a finite number; quote it if it is text"))
}

/// kubectl sends `1e3` and `420.0` as integers.
pub(crate) fn whole_or_float(number: f64) -> Option<Number> {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
        Some((number as i64).into())
    } else {
        Number::from_f64(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_across_the_documents_of_a_file() {
        let mut spent = Spent { nodes: MAX_NODES - 4, ..Spent::default() };
        assert!(Builder::new("[a, b]\n", 0, &mut spent).document().is_ok());
        let error = Builder::new("[a, b]\n", 2, &mut spent).document().unwrap_err();
        assert_eq!(error, Error::at(3, "more than 4000000 keys and values"));
    }
}
