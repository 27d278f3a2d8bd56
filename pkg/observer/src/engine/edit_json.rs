//! Rewrites the entries of a JSON file that changed. The others keep their text and their order.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// Edits the object `text`, which means `old`, to mean `new`. New keys come last.
pub(super) fn edit(text: &str, old: &Fields, new: &Fields, indent: &str) -> String {
    let written =
        serde_json::Deserializer::from_str(text).deserialize_map(Entries).unwrap_or_default();
    let inner = format!("{indent}  ");
    let afresh = |value: &Value| format!("{value:#}").replace('\n', &format!("\n{inner}"));
    let (mut entries, mut changed) = (Vec::new(), BTreeSet::new());
    // Of a repeated key, the last counts. If its value changes, the earlier ones go.
    for (key, text) in written.iter().rev() {
        let text = match (old.get(key), new.get(key)) {
            (_, None) => continue,
            (old, new) if old == new => text.get().to_owned(),
            _ if !changed.insert(key) => continue,
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                edit(text.get(), old, new, &inner)
            }
            (_, Some(new)) => afresh(new),
        };
        entries.push((key, text));
    }
    entries.reverse();
    let added = new.iter().filter(|(key, _)| !old.contains_key(*key));
    entries.extend(added.map(|(key, value)| (key, afresh(value))));
    let lines = entries.iter().map(|(key, text)| format!("\n{inner}{}: {text}", json!(key)));
    format!("{{{}\n{indent}}}", lines.collect::<Vec<_>>().join(","))
}

/// Reads an object's entries in order. A key may repeat, as `"//"` does for comments.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| source.next_entry().transpose()).collect()
    }
}
