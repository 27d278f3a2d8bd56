//! Decodes an object, and finds the field that keeps it from decoding.
//!
//! serde_path_to_error would do this, but it copies the decoder of every kind, which adds a
//! megabyte to the binary and slows down the objects that decode well.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Error, Value};

/// Deeper than any typed field, and within what serde_json reads.
const MAX_DEPTH: usize = 32;

/// The field at which an object does not fit its type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct BadField {
    /// Its path, such as `spec.replicas`, or `.` for the whole object.
    pub field: String,
    /// What is wrong with it. This may quote its value.
    pub cause: String,
}

/// Decodes an object. Prefer this to `from_value`, which compiles a second decoder for the type.
pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, BadField> {
    serde_json::from_str(json)
        .map_err(|error| bad_field(json, error, |json| serde_json::from_str::<T>(json).err()))
}

/// What [`from_json`] reports, for a type that borrows its input. `error` is how `decode` failed on
/// `json`.
pub fn bad_field(json: &str, error: Error, decode: fn(&str) -> Option<Error>) -> BadField {
    // With one value on each line, the error's line tells the field.
    let value = shallow(json, MAX_DEPTH);
    let (path, cause) = match decode(&format!("{value:#}")) {
        Some(error) => {
            let cause = cause(&error);
            (path_at(&value, &mut error.line(), cause.starts_with("missing field")), cause)
        }
        // What was cut off is at fault.
        None => (Some(deepest(&value).1), cause(&error)),
    };
    let field = path.as_deref().and_then(|path| path.strip_prefix('.')).unwrap_or(".").to_owned();
    BadField { field, cause }
}

/// Each field or item of `value`, with its step in a path.
fn members(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let fields = value.as_object().into_iter().flatten().map(|(name, it)| (format!(".{name}"), it));
    let items = value.as_array().into_iter().flatten().enumerate();
    fields.chain(items.map(|(index, it)| (format!("[{index}]"), it)))
}

/// The depth and the path of the most deeply nested part of `value`.
fn deepest(value: &Value) -> (usize, String) {
    let below = members(value).map(|(step, member)| (deepest(member), step)).max();
    below.map(|((depth, rest), step)| (depth + 1, step + &rest)).unwrap_or_default()
}

/// `json`, with null for whatever lies deeper than `depth`.
fn shallow(json: &str, depth: usize) -> Value {
    let Some(depth) = depth.checked_sub(1) else { return Value::Null };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        fields.into_iter().map(|(name, it)| (name, shallow(it.get(), depth))).collect()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        items.into_iter().map(|it| shallow(it.get(), depth)).collect()
    } else {
        serde_json::from_str(json).unwrap_or_default()
    }
}

/// The position is one in JSON that the user never sees.
fn cause(error: &Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}

/// Counts `lines` down over the lines of `value`, and gives the path of the line at which it ends.
fn path_at(value: &Value, lines: &mut usize, is_field_missing: bool) -> Option<String> {
    let is_reached = |lines: &mut usize| {
        *lines = lines.saturating_sub(1);
        *lines == 0
    };
    if is_reached(lines) {
        return Some(String::new());
    }
    let mut last = None;
    for (step, member) in members(value) {
        if let Some(rest) = path_at(member, lines, is_field_missing) {
            return Some(step + &rest);
        }
        last = Some(step);
    }
    // A value that is refused after it has been read is noticed at the bracket that follows it.
    let last = last?;
    is_reached(lines).then(|| if is_field_missing { String::new() } else { last })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Sample {
        count: u8,
        even: Option<Even>,
        items: Vec<Item>,
        labels: BTreeMap<String, String>,
        nested: Option<Box<Sample>>,
    }

    #[derive(Deserialize)]
    struct Item {
        #[serde(rename = "name")]
        _name: String,
    }

    #[derive(Deserialize)]
    #[serde(try_from = "u8")]
    struct Even;

    impl TryFrom<u8> for Even {
        type Error = &'static str;

        fn try_from(number: u8) -> Result<Self, Self::Error> {
            number.is_multiple_of(2).then_some(Self).ok_or("odd")
        }
    }

    #[test]
    fn names_the_field_and_cause_that_serde_path_to_error_names() {
        let deep = format!(r#"{{"labels": {{"a": {}{}}}}}"#, "[".repeat(1000), "]".repeat(1000));
        for json in [
            &*deep,
            r#""text""#,
            r#"{"count": "1"}"#,
            r#"{"count": 300, "items": []}"#,
            r#"{"a": [[], {}, [1, {"b": "\n"}]], "count": {"c": 1}}"#,
            r#"{"count": [1], "z": 1}"#,
            r#"{"even": 1}"#,
            r#"{"even": 1, "z": 1}"#,
            r#"{"nested": {"even": 1}, "z": 1}"#,
            r#"{"items": [{"name": "a"}, {}]}"#,
            r#"{"items": [{"other": 1}, {"name": "a"}]}"#,
            r#"{"items": [{"name": "a"}, 1]}"#,
            r#"{"labels": {"a": "b", "c.d/e": true}}"#,
            r#"{"nested": {"nested": {"items": [{"name": null}]}}}"#,
        ] {
            let input = &mut serde_json::Deserializer::from_str(json);
            let expected = serde_path_to_error::deserialize::<_, Sample>(input).err().unwrap();
            let expected =
                BadField { field: expected.path().to_string(), cause: cause(expected.inner()) };
            assert_eq!(from_json::<Sample>(json).err(), Some(expected), "{json}");
        }
    }

    #[test]
    fn nesting_past_the_parsers_limit_is_traced_to_its_field() {
        let json = format!(r#"{{"a": {{"b": {}{}}}, "c": [1]}}"#, "[".repeat(200), "]".repeat(200));
        let BadField { field, cause } = from_json::<Value>(&json).unwrap_err();
        assert_eq!((&field[..9], &*cause), ("a.b[0][0]", "recursion limit exceeded"));
    }
}
