//! How each kind of field is read, checked and merged.
//!
//! Serde's derive cannot match keys in any case, drop keys by version or go on after an error, so
//! [`objects!`] derives these three walks from one declaration.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::report::{FieldReport, Segment};

/// A value that can be read from JSON.
pub(crate) trait Read: Default {
    /// Reads a value that is not `null`. After an error, the result is only a placeholder.
    fn read(value: Value, report: &mut FieldReport) -> Self;

    fn read_nullable(value: Value, report: &mut FieldReport) -> Self {
        if value.is_null() { Self::default() } else { Self::read(value, report) }
    }
}

/// A part of a config.
pub(crate) trait Field: Read {
    fn is_unset(&self) -> bool;

    fn check(&self, _key: Key, _report: &mut FieldReport) {}

    /// Merges what several configs say here, earliest first. Taking them all at once, where a
    /// fold would index the growing result again for each, keeps the merge linear.
    fn merge(layers: Vec<Self>, _key: Key) -> Self {
        layers.into_iter().rfind(|layer| !layer.is_unset()).unwrap_or_default()
    }
}

/// What an object needs beyond the treatment of its fields one by one.
pub(crate) trait Rules: Sized {
    fn validate(&self, _report: &mut FieldReport) {}

    /// Removes from earlier layers what later ones make void.
    fn before_merge(_layers: &mut [Self]) {}
}

/// An item of a list.
pub(crate) trait Entry: Field {
    /// What makes two entries the same one.
    fn id(&self) -> Cow<'_, str>;

    /// Whether this entry removes the earlier one instead of merging with it.
    fn removes(&self) -> bool {
        false
    }
}

/// How a field appears in JSON.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    since: u8,
    repeats: bool,
}

impl Key {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, since: 0, repeats: false }
    }

    /// The key is known from version 3.`minor` on.
    pub(crate) const fn since(self, minor: u8) -> Self {
        Self { since: minor, ..self }
    }

    /// The list may repeat entries, and merges by concatenation.
    pub(crate) const fn repeats(self) -> Self {
        Self { repeats: true, ..self }
    }
}

fn wrong_type<T: Default>(wanted: &str, found: &Value, report: &mut FieldReport) -> T {
    let found = match found {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    report.error(format_args!("must be {wanted}, not {found}"));
    T::default()
}

impl Read for String {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        match value {
            Value::String(text) => text,
            other => wrong_type("a string", &other, report),
        }
    }
}

impl Read for bool {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        value.as_bool().unwrap_or_else(|| wrong_type("true or false", &value, report))
    }
}

fn integer<T: TryFrom<i64> + Default>(value: &Value, report: &mut FieldReport) -> T {
    let Value::Number(number) = value else { return wrong_type("an integer", value, report) };
    // The API server stores 420.0 as 420, and a file must mean the same without it.
    let whole = || number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e15).map(|n| n as i64);
    number.as_i64().or_else(whole).and_then(|n| n.try_into().ok()).unwrap_or_else(|| {
        report.error(format_args!("{number} is out of range, or not a whole number"));
        T::default()
    })
}

impl Read for i64 {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        integer(&value, report)
    }
}

impl Read for u32 {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        integer(&value, report)
    }
}

impl<T: Read> Read for Option<T> {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        Some(T::read(value, report))
    }
}

impl<T: Read> Read for Vec<T> {
    fn read(value: Value, report: &mut FieldReport) -> Self {
        let Value::Array(items) = value else { return wrong_type("a list", &value, report) };
        let read = |(index, item)| report.at(Segment::Index(index), |r| T::read_nullable(item, r));
        items.into_iter().enumerate().map(read).collect()
    }
}

impl Field for String {
    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

impl Field for i64 {
    fn is_unset(&self) -> bool {
        *self == 0
    }
}

impl<T: Read> Field for Option<T> {
    fn is_unset(&self) -> bool {
        self.is_none()
    }
}

impl Entry for String {
    fn id(&self) -> Cow<'_, str> {
        self.into()
    }
}

impl<T: Entry> Field for Vec<T> {
    fn is_unset(&self) -> bool {
        self.is_empty()
    }

    fn check(&self, key: Key, report: &mut FieldReport) {
        let unique = self.len() > 1 && !key.repeats && !report.allow_repeats;
        let mut seen = HashSet::new();
        for (index, entry) in self.iter().enumerate() {
            report.at(index, |report| entry.check(key, report));
            if unique && !seen.insert(entry.id()) {
                report.error_at(index, "repeats an earlier entry of this list");
            }
        }
    }

    fn merge(layers: Vec<Self>, key: Key) -> Self {
        let mut merged = Vec::with_capacity(layers.iter().map(Vec::len).sum());
        let entries = layers.into_iter().flatten();
        if key.repeats {
            merged.extend(entries);
            return merged;
        }
        // Most entries appear once, so only the others get a list, by the position of the first.
        let mut positions = HashMap::<String, usize>::new();
        let (mut overrides, mut removed) = (HashMap::<usize, Vec<T>>::new(), HashSet::new());
        for entry in entries {
            match positions.get(&*entry.id()).copied() {
                // An entry that comes back after its removal goes last.
                Some(position) if entry.removes() => {
                    positions.remove(&*entry.id());
                    removed.insert(position);
                }
                Some(position) => overrides.entry(position).or_default().push(entry),
                None => {
                    positions.insert(entry.id().into_owned(), merged.len());
                    merged.push(entry);
                }
            }
        }
        for (position, mut layers) in overrides {
            layers.insert(0, std::mem::take(&mut merged[position]));
            merged[position] = T::merge(layers, key);
        }
        let mut is_removed = (0..).map(|position| removed.contains(&position));
        merged.retain(|_| is_removed.next() == Some(false));
        merged
    }
}

/// Calls `read_field` with the declared name and the value of each known key that is not `null`.
pub(crate) fn read_object(
    value: Value,
    keys: &[Key],
    report: &mut FieldReport,
    read_field: &mut dyn FnMut(&str, Value, &mut FieldReport),
) {
    let object: Map<_, _> = match value {
        Value::Object(object) => object,
        other => wrong_type("an object", &other, report),
    };
    for (name, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
        let ignored = match keys.iter().find(|key| key.name.eq_ignore_ascii_case(&name)) {
            Some(key) if key.since <= report.minor => {
                let step = if key.name == name { key.name.into() } else { name.into() };
                report.at(Segment::Key(step), |report| read_field(key.name, value, report));
                continue;
            }
            _ if is_harmless(&name, &value) => continue,
            Some(key) => format!("ignored: it needs ignition.version 3.{}.0 or later", key.since),
            None => match closest(&name, keys) {
                Some(meant) => format!("unknown key, ignored: did you mean {meant:?}?"),
                None => "unknown key, ignored".to_owned(),
            },
        };
        report.at(Segment::Key(name.into()), |report| report.ignore_key(ignored));
    }
}

/// Whether a key asks for nothing, as those left over from Ignition 2 often do.
fn is_harmless(name: &str, value: &Value) -> bool {
    fn is_empty(value: &Value) -> bool {
        match value {
            Value::Object(fields) => fields.values().all(is_empty),
            Value::Array(items) => items.is_empty(),
            other => other.is_null(),
        }
    }
    is_empty(value) || (name.eq_ignore_ascii_case("filesystem") && value == "root")
}

fn closest(name: &str, keys: &[Key]) -> Option<&'static str> {
    crate::nearest(name, keys.iter().map(|key| key.name))
}

/// Declares structs that are only read. Each field is `name: Type = "jsonKey".option(..)`.
/// `struct Name via function` is read by that function, which calls `Name::read_fields`.
macro_rules! readable {
    (@reader) => { Self::read_fields };
    (@reader $reader:path) => { $reader };
    ($($(#[$meta:meta])* $vis:vis struct $name:ident $(via $reader:path)? {
        $($field:ident: $type:ty = $key:literal $(.$option:ident($($argument:expr)?))*,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Default)]
        $vis struct $name {
            $(#[doc = concat!("`", $key, "`")] $vis $field: $type,)*
        }

        impl $crate::field::Read for $name {
            fn read(value: serde_json::Value, report: &mut $crate::report::FieldReport) -> Self {
                let read = $crate::field::readable!(@reader $($reader)?);
                read(value, report)
            }
        }

        impl $name {
            pub(crate) fn read_fields(
                value: serde_json::Value,
                report: &mut $crate::report::FieldReport,
            ) -> Self {
                use $crate::field::{Key, Read, read_object};
                const KEYS: &[Key] = &[$(Key::new($key)$(.$option($($argument)?))*),*];
                let mut object = Self::default();
                read_object(value, KEYS, report, &mut |key, value, report| match key {
                    $($key => object.$field = Read::read(value, report),)*
                    _ => {}
                });
                object
            }
        }
    )*};
}

/// Declares the structs of a config, which are also checked, merged and written.
macro_rules! objects {
    ($($(#[$meta:meta])* pub struct $name:ident $(via $reader:path)? {
        $($field:ident: $type:ty = $key:literal $(.$option:ident($($argument:expr)?))*,)*
    })*) => {$(
        $crate::field::readable! {
            $(#[$meta])*
            #[derive(Clone, Debug, PartialEq, Eq, Hash)]
            pub struct $name $(via $reader)? { $($field: $type = $key $(.$option($($argument)?))*,)* }
        }

        impl Field for $name {
            fn is_unset(&self) -> bool {
                $(self.$field.is_unset())&&*
            }

            fn check(&self, _: Key, report: &mut FieldReport) {
                $(if !self.$field.is_unset() {
                    let key = Key::new($key)$(.$option($($argument)?))*;
                    report.at($key, |report| self.$field.check(key, report));
                })*
                Rules::validate(self, report);
            }

            fn merge(mut layers: Vec<Self>, _: Key) -> Self {
                if layers.len() < 2 {
                    return layers.pop().unwrap_or_default();
                }
                Self::before_merge(&mut layers);
                Self {
                    $($field: {
                        let values = layers.iter_mut().map(|layer| std::mem::take(&mut layer.$field));
                        let set = values.filter(|value| !value.is_unset()).collect();
                        Field::merge(set, Key::new($key)$(.$option($($argument)?))*)
                    },)*
                }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                debug_assert!([$($key),*].is_sorted());
                let mut object = serializer.serialize_map(None)?;
                $(if !self.$field.is_unset() {
                    object.serialize_entry($key, &self.$field)?;
                })*
                object.end()
            }
        }
    )*};
}

pub(crate) use {objects, readable};
