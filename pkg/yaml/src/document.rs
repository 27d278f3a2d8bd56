//! A parsed document, and the meaning that kubectl gives to its values.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Number, Value};

use crate::Error;
use crate::parse::{Allowance, Stored, parse};
use crate::resolve::{Plain, resolve, whole_or_float};

/// One document of a file.
#[derive(Debug)]
pub struct Document {
    text: Arc<String>,
    lines_before: usize,
    root: Stored,
}

impl Document {
    pub(crate) fn parse(
        mut text: String,
        lines_before: usize,
        allowance: &mut Allowance,
    ) -> Result<Self, Error> {
        let root = parse(&mut text, allowance)
            .map_err(|error| Error { line: lines_before + error.line, ..error })?;
        text.shrink_to_fit();
        let document = Self { text: text.into(), lines_before, root };
        let size = document.root().size();
        allowance.nodes = allowance.nodes.saturating_sub(size.nodes);
        allowance.bytes = allowance.bytes.saturating_sub(size.bytes);
        document.root().check_is_json()?;
        Ok(document)
    }

    /// The outermost value.
    pub fn root(&self) -> Node<'_> {
        Node { document: self, stored: &self.root, line: self.line(&self.root), is_standard: false }
    }

    /// The whole document as JSON.
    pub fn value(&self) -> Value {
        self.root().to_value()
    }

    /// Takes the items out of the list under this key of the root, each as a document of its own.
    pub fn take_items(&mut self, key: &str) -> Option<impl ExactSizeIterator<Item = Self> + use<>> {
        let Stored::Mapping { entries, .. } = &self.root else { return None };
        let is_key = |stored| self.root().child(stored).as_str() == Some(key);
        let index = entries.iter().rposition(|(stored, _)| is_key(stored))?;
        let Stored::Mapping { entries, .. } = &mut self.root else { return None };
        let Stored::Sequence { items, .. } = &mut entries[index].1 else { return None };
        let (text, lines_before) = (self.text.clone(), self.lines_before);
        let items = std::mem::take(items).into_iter();
        Some(items.map(move |root| Self { text: text.clone(), lines_before, root }))
    }

    fn line(&self, stored: &Stored) -> usize {
        let (Stored::Plain { line, .. }
        | Stored::Text { line, .. }
        | Stored::Tagged { line, .. }
        | Stored::Sequence { line, .. }
        | Stored::Mapping { line, .. }) = stored;
        self.lines_before + *line as usize
    }
}

/// A value in a document.
#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    stored: &'a Stored,
    line: usize,
    is_standard: bool,
}

/// How large a value is, with its aliases expanded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// The number of keys and values.
    pub nodes: usize,
    /// The length of their text.
    pub bytes: usize,
}

impl<'a> Node<'a> {
    /// The line of the value's key, or else its own, counted from 1.
    pub fn line(self) -> usize {
        self.line
    }

    /// The line of a field such as `spec.files[2].path`, or else of its nearest parent that is there.
    pub fn line_of(self, field: &str) -> usize {
        const SEPARATORS: [char; 3] = ['.', '[', ']'];
        let (mut node, mut rest) = (self, field.trim_start_matches(SEPARATORS));
        // The last key may itself hold dots, as a label's does.
        while node.step(rest).is_none()
            && let Some((name, after)) = rest.split_once(SEPARATORS)
            && let Some(child) = node.step(name)
        {
            (node, rest) = (child, after.trim_start_matches(SEPARATORS));
        }
        node.step(rest).unwrap_or(node).line
    }

    /// This value as the YAML standard reads it: `<<` yields to every key beside it. For kubectl,
    /// `<<` replaces the keys written above it.
    pub fn with_standard_merges(self) -> Self {
        Self { is_standard: true, ..self }
    }

    /// Whether the value is empty, `~` or `null`.
    pub fn is_null(self) -> bool {
        match self.stored {
            Stored::Tagged { value, .. } => value.is_null(),
            _ => self.plain().is_some_and(|text| resolve(text) == Plain::Null),
        }
    }

    /// Whether the value has keys.
    pub fn is_mapping(self) -> bool {
        matches!(self.stored, Stored::Mapping { .. })
    }

    /// The value, if it is text.
    pub fn as_str(self) -> Option<&'a str> {
        match self.stored {
            Stored::Text { text, .. } => Some(text),
            _ => self.plain().filter(|text| resolve(text) == Plain::Text),
        }
    }

    /// A scalar as it was typed, even if it looks like a number or a boolean.
    pub fn as_written(self) -> Option<&'a str> {
        self.plain().or_else(|| self.as_str())
    }

    /// The items, if the value is a list.
    pub fn items(self) -> Option<impl Iterator<Item = Self>> {
        let Stored::Sequence { items, .. } = self.stored else { return None };
        Some(items.iter().map(move |item| self.child(item)))
    }

    /// The entries of a mapping, and none for any other value.
    pub fn entries(self) -> BTreeMap<Cow<'a, str>, Self> {
        let mut entries = BTreeMap::new();
        self.each_entry(&mut |key, value| {
            entries.insert(key, value);
        });
        entries
    }

    /// The value of a key of a mapping.
    pub fn get(self, name: &str) -> Option<Self> {
        self.find(|key| key == name)
    }

    /// The value as the JSON that kubectl would send.
    pub fn to_value(self) -> Value {
        match self.stored {
            Stored::Plain { .. } => self.plain().and_then(scalar).unwrap_or_default(),
            Stored::Text { text, .. } => (**text).into(),
            Stored::Tagged { value, .. } => (**value).clone(),
            Stored::Sequence { .. } => self.children().map(Self::to_value).collect(),
            Stored::Mapping { .. } => {
                let mut object = Map::new();
                self.each_entry(&mut |key, value| {
                    object.insert(key.into_owned(), value.to_value());
                });
                object.into()
            }
        }
    }

    /// The size of the value and all that it contains.
    pub fn size(self) -> Size {
        let own = Size { nodes: 1, bytes: self.as_written().map_or(0, str::len) };
        self.children().map(Self::size).fold(own, |sum, child| Size {
            nodes: sum.nodes + child.nodes,
            bytes: sum.bytes + child.bytes,
        })
    }

    /// The line and name of each key, at any depth, that replaces an equal key of its mapping.
    pub fn repeated_keys(self) -> Vec<(usize, String)> {
        let mut seen = HashSet::new();
        let keys = self.pairs().filter(|(key, _)| !key.is_merge_key());
        keys.filter_map(|(key, _)| Some((key.line, key.as_key()?)))
            .filter(|(_, name)| !seen.insert(name.clone()))
            .map(|(line, name)| (line, name.into_owned()))
            .chain(self.children().flat_map(Self::repeated_keys))
            .collect()
    }

    fn child(self, stored: &'a Stored) -> Self {
        Self { stored, line: self.document.line(stored), ..self }
    }

    fn plain(self) -> Option<&'a str> {
        let &Stored::Plain { start, end, .. } = self.stored else { return None };
        self.document.text.get(start as usize..end as usize)
    }

    /// The keys and values of a mapping, as they were written.
    fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let entries: &[_] = match self.stored {
            Stored::Mapping { entries, .. } => entries,
            _ => &[],
        };
        entries.iter().map(move |(key, stored)| {
            let key = self.child(key);
            (key, Self { stored, ..key })
        })
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let items = self.items().into_iter().flatten();
        items.chain(self.pairs().flat_map(|(key, value)| [key, value]))
    }

    fn is_merge_key(self) -> bool {
        self.plain() == Some("<<")
    }

    /// The mappings that the value of a `<<` names.
    fn merge_sources(self) -> Vec<Self> {
        self.items().map_or_else(|| vec![self], Iterator::collect)
    }

    fn as_key(self) -> Option<Cow<'a, str>> {
        match self.stored {
            Stored::Sequence { .. } | Stored::Mapping { .. } => None,
            _ if self.is_null() => None,
            _ => Some(self.as_str().map_or_else(|| self.to_value().to_string().into(), Cow::from)),
        }
    }

    /// Visits the entries of a mapping. Of two with the same key, the later one counts.
    fn each_entry(self, visit: &mut dyn FnMut(Cow<'a, str>, Self)) {
        let goes_first = |(key, _): &(Self, Self)| self.is_standard && key.is_merge_key();
        let rest = self.pairs().filter(|pair| !goes_first(pair));
        for (key, value) in self.pairs().filter(goes_first).chain(rest) {
            if key.is_merge_key() {
                value.merge_sources().into_iter().rev().for_each(|source| source.each_entry(visit));
            } else if let Some(name) = key.as_key() {
                visit(name, value);
            }
        }
    }

    fn find(self, is_wanted: impl Fn(&str) -> bool) -> Option<Self> {
        let mut found = None;
        self.each_entry(&mut |key, value| {
            if is_wanted(&key) {
                found = Some(value);
            }
        });
        found
    }

    /// The item with this index, or the entry with this key, in any case if need be.
    fn step(self, name: &str) -> Option<Self> {
        match self.stored {
            Stored::Sequence { items, .. } => {
                Some(self.child(items.get(name.parse::<usize>().ok()?)?))
            }
            _ => self.get(name).or_else(|| self.find(|key| key.eq_ignore_ascii_case(name))),
        }
    }

    /// Refuses what YAML allows and JSON cannot hold.
    fn check_is_json(self) -> Result<(), Error> {
        if let Some(text) = self.plain()
            && matches!(resolve(text), Plain::Float(number) if !number.is_finite())
        {
            let cause = format!("{text} is not a finite number; quote it if it is text");
            return Err(Error::at(self.line, cause));
        }
        for (key, value) in self.pairs() {
            if key.as_key().is_none() {
                let cause = "a key must be text; is this a template that was not filled in?";
                return Err(Error::at(key.line, cause));
            }
            if key.is_merge_key() && !value.merge_sources().into_iter().all(Self::is_mapping) {
                return Err(Error::at(key.line, "<< takes a mapping or a list of mappings"));
            }
        }
        self.children().try_for_each(Self::check_is_json)
    }
}

fn scalar(text: &str) -> Option<Value> {
    Some(match resolve(text) {
        Plain::Null => Value::Null,
        Plain::Bool(value) => value.into(),
        Plain::Text => text.into(),
        Plain::Integer(number) => Number::from_i128(number)?.into(),
        Plain::Float(number) => whole_or_float(number)?.into(),
    })
}
