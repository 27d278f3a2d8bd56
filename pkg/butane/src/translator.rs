//! The state of one translation, and its result.

use std::collections::HashMap;

use machinist_yaml::Node;
use serde_json::Value;

use crate::LocalFiles;

const MAX_REPORTED: usize = 100;

/// The MachineConfig that a Butane document stands for.
#[derive(Debug, Default)]
pub struct Translation {
    /// The object. It is incomplete if there are errors.
    pub machine_config: Value,
    /// The first 100 errors.
    pub errors: Vec<SourceError>,
    /// The first 100 keys that were ignored.
    pub warnings: Vec<SourceError>,
    lines: HashMap<String, usize>,
}

impl Translation {
    /// The line of the Butane file that gave a field such as `spec.config.storage.files[2].mode`,
    /// or else its nearest parent.
    pub fn line_of(&self, field: &str) -> usize {
        let parents = field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end]);
        let mut fields = [field].into_iter().chain(parents).chain([""]);
        fields.find_map(|field| self.lines.get(field).copied()).unwrap_or(1)
    }
}

/// An error or a warning about one field of the Butane file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceError {
    /// Counted from 1.
    pub line: usize,
    /// The field, as Butane names it.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

/// A value of the Butane file, with its path there and its path in the MachineConfig.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub(crate) node: Node<'a>,
    source: String,
    pub(crate) target: String,
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: Node<'a>) -> Self {
        Self { node, source: String::new(), target: String::new() }
    }

    /// The entries of a mapping that are not null.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (String, Self)> {
        let set = self.node.entries().into_iter().filter(|(_, node)| !node.is_null());
        set.map(|(key, node)| (key.to_string(), self.child(&key, node)))
    }

    pub(crate) fn get(&self, key: &str) -> Option<Self> {
        self.node.get(key).filter(|node| !node.is_null()).map(|node| self.child(key, node))
    }

    /// The same value, going to another field of the MachineConfig.
    pub(crate) fn at(self, target: impl Into<String>) -> Self {
        Self { target: target.into(), ..self }
    }

    fn child(&self, key: &str, node: Node<'a>) -> Self {
        let join = |parent: &str, key: &str| match parent {
            "" => key.to_owned(),
            _ => format!("{parent}.{key}"),
        };
        Self { node, source: join(&self.source, key), target: join(&self.target, &camel_case(key)) }
    }

    fn error(&self, cause: impl ToString) -> SourceError {
        SourceError { line: self.node.line(), field: self.source.clone(), cause: cause.to_string() }
    }
}

/// Ignition's name for one of Butane's keys.
pub(crate) fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let mut name = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = if word == "mib" { "miB" } else { word }.chars();
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        name.extend(letters);
    }
    name
}

pub(crate) struct Translator<'f> {
    pub(crate) files: &'f mut dyn LocalFiles,
    pub(crate) result: Translation,
}

impl Translator<'_> {
    pub(crate) fn error(&mut self, field: &Field, cause: impl ToString) {
        if self.result.errors.len() < MAX_REPORTED {
            self.result.errors.push(field.error(cause));
        }
    }

    pub(crate) fn ignore(&mut self, field: &Field, cause: impl ToString) {
        if self.result.warnings.len() < MAX_REPORTED {
            self.result.warnings.push(field.error(cause));
        }
    }

    /// Records that `field` gave the MachineConfig's field `target`.
    pub(crate) fn map_line(&mut self, target: &str, field: &Field) {
        self.result.lines.insert(target.to_owned(), field.node.line());
    }

    /// Butane takes any scalar for text where it expects text, so `inline: 1.10` keeps its zero.
    pub(crate) fn text<'a>(&mut self, field: &Field<'a>) -> Option<&'a str> {
        let text = field.node.as_written();
        if text.is_none() {
            self.error(field, "must be text");
        }
        text
    }

    pub(crate) fn items<'a>(&mut self, list: &Field<'a>) -> Vec<Field<'a>> {
        let Some(items) = list.node.items() else {
            self.error(list, "must be a list");
            return Vec::new();
        };
        let item = |(index, node)| Field {
            node,
            source: format!("{}[{index}]", list.source),
            target: format!("{}[{index}]", list.target),
        };
        items.enumerate().map(item).collect()
    }

    /// The entries of a field that must be a mapping.
    pub(crate) fn entries<'a>(&mut self, mapping: &Field<'a>) -> Vec<(String, Field<'a>)> {
        if !mapping.node.is_mapping() {
            self.error(mapping, "must be a mapping");
        }
        mapping.entries().collect()
    }
}
