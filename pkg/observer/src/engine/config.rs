//! A component's configuration, or a fragment of one, as a JSON object.

use serde::Serialize;
use serde_json::{Map, Value};

use super::path::keys;

/// Its parts are named by paths: keys joined by dots.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Config(pub(crate) Map<String, Value>);

impl Config {
    /// The value at a path.
    pub fn get(&self, path: &str) -> Option<&Value> {
        let mut keys = keys(path).into_iter();
        let top = self.0.get(&keys.next()?)?;
        keys.try_fold(top, |value, key| value.get(key))
    }

    /// Sets a path. Anything but a mapping on the way there is replaced.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        set(&mut self.0, &keys(path), value.into());
        self
    }

    /// Whether setting the path would replace a value on the way there.
    pub(crate) fn blocks(&self, path: &str) -> bool {
        let (keys, mut fields) = (keys(path), &self.0);
        for key in &keys[..keys.len() - 1] {
            match fields.get(key) {
                Some(Value::Object(inner)) => fields = inner,
                value => return value.is_some_and(|value| !value.is_null()),
            }
        }
        false
    }

    /// A copy in which each of `paths` is as in `observed`, or gone if that lacks it.
    pub fn replaced(&self, paths: &[&str], observed: &Self) -> Self {
        let mut new = self.clone();
        for path in paths {
            match observed.get(path) {
                Some(value) => set(&mut new.0, &keys(path), value.clone()),
                None => _ = remove(&mut new.0, &keys(path)),
            }
        }
        new
    }

    /// As [`with`](Self::with), but null or an empty string, list or map sets nothing.
    pub(crate) fn with_non_empty(self, path: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if is_empty(&value) { self } else { self.with(path, value) }
    }

    /// A copy with these paths and no others.
    pub(crate) fn only(&self, paths: &[&str]) -> Self {
        Self::default().replaced(paths, self)
    }

    /// Merges objects recursively. Of other values, the first that is not empty wins.
    pub(crate) fn merged<'a>(fragments: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Map::new();
        fragments.for_each(|fragment| merge(&mut merged, &fragment.0));
        Self(merged)
    }
}

fn set(fields: &mut Map<String, Value>, keys: &[String], value: Value) {
    let [key, rest @ ..] = keys else { return };
    match fields.entry(key).or_insert(Value::Null) {
        slot if rest.is_empty() => *slot = value,
        Value::Object(inner) => set(inner, rest, value),
        slot => {
            let mut inner = Map::new();
            set(&mut inner, rest, value);
            *slot = inner.into();
        }
    }
}

/// Removes the mappings that this empties, too. Returns whether the path was there.
fn remove(fields: &mut Map<String, Value>, keys: &[String]) -> bool {
    let [key, rest @ ..] = keys else { return false };
    if rest.is_empty() {
        return fields.remove(key).is_some();
    }
    let Some(Value::Object(inner)) = fields.get_mut(key) else { return false };
    let was_there = remove(inner, rest);
    if was_there && inner.is_empty() {
        fields.remove(key);
    }
    was_there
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
