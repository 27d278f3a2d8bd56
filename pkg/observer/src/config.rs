//! A component's configuration, or a fragment of one, as a JSON object.

use serde::Serialize;
use serde_json::{Map, Value};

/// Paths into it are keys joined by dots.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Config(pub(crate) Map<String, Value>);

impl Config {
    pub(crate) fn get(&self, path: &str) -> Option<&Value> {
        let mut keys = path.split('.');
        let top = self.0.get(keys.next()?)?;
        keys.try_fold(top, |value, key| value.get(key))
    }

    /// Sets a path that has no value yet.
    pub(crate) fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let nest = |inner, key: &str| Value::Object(Map::from_iter([(key.to_owned(), inner)]));
        if let Value::Object(nested) = path.rsplit('.').fold(value.into(), nest) {
            merge(&mut self.0, &nested);
        }
        self
    }

    /// As [`with`](Self::with), but null or an empty string, list or map sets nothing.
    pub(crate) fn with_non_empty(self, path: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if is_empty(&value) { self } else { self.with(path, value) }
    }

    /// A copy with these paths and no others.
    pub(crate) fn only(&self, paths: &[&str]) -> Self {
        let present = paths.iter().filter_map(|path| Some((path, self.get(path)?)));
        present.fold(Self::default(), |kept, (path, value)| kept.with(path, value.clone()))
    }

    /// Merges objects recursively. Of other values, the first that is not empty wins.
    pub(crate) fn merged<'a>(fragments: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Map::new();
        fragments.for_each(|fragment| merge(&mut merged, &fragment.0));
        Self(merged)
    }
}

fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (key, value) in from {
        match (into.entry(key).or_insert(Value::Null), value) {
            (Value::Object(into), Value::Object(from)) => merge(into, from),
            (slot, value) if is_empty(slot) => slot.clone_from(value),
            _ => {}
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
