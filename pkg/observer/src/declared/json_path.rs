//! JSONPath as kubectl's users write it, evaluated as RFC 9535 defines it.

use std::iter::Peekable;
use std::str::Chars;

use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

use super::obstacle::{Obstacle, Reason};
use crate::engine::count_nodes;

/// The parser takes time that is exponential in the nesting.
const DEEPEST_NESTING: usize = 4;
const LARGEST_VALUE: usize = 64 << 10;
/// Keys and values within one value.
const MOST_NODES: usize = 5_000;
/// The evaluator spells out the path of each field that it visits. This bounds their sum, in bytes.
const LARGEST_SEARCH: usize = 16 << 20;

/// A path that is cheap to evaluate.
pub struct JsonPath {
    query: JpQuery,
    /// It has a wildcard or a slice, so its value is a list however many fields match.
    gives_list: bool,
    has_filter: bool,
}

impl JsonPath {
    /// Refuses the forms whose cost can grow faster than the object: `..`, unions, regular
    /// expressions, and a filter that looks at the root.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let text =
            text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text).trim();
        let mut characters = text.strip_prefix('$').unwrap_or(text).chars().peekable();
        let (mut standard, mut depth) = (String::from("$"), 0usize);
        let (mut gives_list, mut has_filter) = (false, false);
        while let Some(character) = characters.next() {
            match character {
                '\'' | '"' => copy_quoted(character, &mut characters, &mut standard),
                // Any other dot is a number's.
                '.' if standard.ends_with(['$', '@', ']']) => match characters.peek() {
                    Some('.') => return Err("`..` is not supported; write the whole path".into()),
                    Some('[') => {}
                    _ => {
                        let name = take_name(&mut characters);
                        gives_list |= name == "*" && depth == 0;
                        standard += &match name.as_str() {
                            "" => return Err("a dot must be followed by a field's name".into()),
                            "*" => "[*]".into(),
                            name => format!("[{}]", Value::from(name)),
                        };
                    }
                },
                ',' | '$' => return Err(format!("`{character}` is not supported there")),
                _ => {
                    match character {
                        '[' | '(' => depth += 1,
                        ']' | ')' => depth = depth.saturating_sub(1),
                        '*' | ':' => gives_list |= depth == 1,
                        '?' => has_filter = true,
                        _ => {}
                    }
                    if depth > DEEPEST_NESTING {
                        return Err(format!("it nests more than {DEEPEST_NESTING} brackets"));
                    }
                    standard.push(character);
                }
            }
        }
        let invalid = |_| "it is not a JSONPath such as .spec.ports[0].port".to_owned();
        Ok(Self { query: parse_json_path(&standard).map_err(invalid)?, gives_list, has_filter })
    }

    /// An obstacle's message has no subject: the caller knows the path and the object.
    pub fn select(&self, object: &Value) -> Result<Value, Obstacle> {
        if (self.gives_list || self.has_filter) && path_bytes(object, 1) > LARGEST_SEARCH {
            let message = "cannot use a wildcard or a filter, as the object has too many fields";
            return Err(Obstacle::new(Reason::ValueTooLarge, message));
        }
        let found = js_path_process(&self.query, object)
            .map_err(|error| Obstacle::new(Reason::InvalidPath, format!("fails: {error}")))?;
        let value = match &found[..] {
            all if self.gives_list => all.iter().map(|field| field.val.clone()).collect(),
            [field] => field.val.clone(),
            [] => return Err(Obstacle::new(Reason::FieldNotFound, "matches no field")),
            all => {
                let message =
                    format!("matches {} fields; only `*` or a slice gives a list", all.len());
                return Err(Obstacle::new(Reason::InvalidPath, message));
            }
        };
        let json = Value::to_string(&value);
        if json.len() > LARGEST_VALUE || count_nodes(&json) > MOST_NODES {
            let message = format!(
                "is larger than {} KiB or {MOST_NODES} keys and values",
                LARGEST_VALUE >> 10
            );
            return Err(Obstacle::new(Reason::ValueTooLarge, message));
        }
        Ok(value)
    }
}

/// After a dot, kubectl takes names with dashes and slashes, and with dots written `\.`.
fn take_name(characters: &mut Peekable<Chars>) -> String {
    let is_in_name = |next: &char| !next.is_whitespace() && !".[](){}=!<>&|,'\"".contains(*next);
    let mut name = String::new();
    while let Some(character) = characters.next_if(is_in_name) {
        name.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    name
}

/// kubectl needs `\.` even within quotes, where the standard forbids it.
fn copy_quoted(quote: char, characters: &mut Peekable<Chars>, standard: &mut String) {
    standard.push(quote);
    while let Some(character) = characters.next() {
        if character == '\\' && characters.peek() == Some(&'.') {
            continue;
        }
        standard.push(character);
        if character == '\\' {
            standard.extend(characters.next());
        } else if character == quote {
            return;
        }
    }
}

/// About the summed length of the paths of `value`, which is `own`, and of all that it holds.
fn path_bytes(value: &Value, own: usize) -> usize {
    let below = match value {
        Value::Array(items) => items.iter().map(|item| path_bytes(item, own + 8)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| path_bytes(field, own + key.len() + 4)).sum()
        }
        _ => 0,
    };
    own + below
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn select(path: &str) -> Result<Value, Reason> {
        let object = json!({
            "metadata": {"labels": {"app.kubernetes.io/name": "db"}},
            "data": {"log-level": "debug", "ca.crt": "pem", "big": "x".repeat(LARGEST_VALUE)},
            "many": vec![0; MOST_NODES],
            "spec": {"clusterIP": "10.0.0.1", "none": [], "ports": [
                {"name": "a,b", "port": 80, "app-protocol": "h2"}, {"name": "sql", "port": 5432},
            ]},
        });
        let path = JsonPath::parse(path).map_err(|_| Reason::InvalidPath)?;
        path.select(&object).map_err(|obstacle| obstacle.reason)
    }

    #[test]
    fn kubectls_and_the_standards_spellings_work() {
        for (path, expected) in [
            (".spec.clusterIP", json!("10.0.0.1")),
            ("{.spec.clusterIP}", json!("10.0.0.1")),
            (" { $.spec.clusterIP }\n", json!("10.0.0.1")),
            (".data.log-level", json!("debug")),
            (r".data.ca\.crt", json!("pem")),
            (".data['ca.crt']", json!("pem")),
            (r".data['ca\.crt']", json!("pem")),
            (r#"$["data"]["ca.crt"]"#, json!("pem")),
            (r".metadata.labels.app\.kubernetes\.io/name", json!("db")),
            (".metadata.labels", json!({"app.kubernetes.io/name": "db"})),
            (".spec.ports[-1].port", json!(5432)),
            (r#".spec.ports[?(@.name=="sql")].port"#, json!(5432)),
            (".spec.ports[?(@.name == 'a,b')].port", json!(80)),
            (".spec.ports[?(@.app-protocol=='h2' && @.port<80.5)].port", json!(80)),
            (".spec.ports[*].port", json!([80, 5432])),
            (".spec.ports[:1].port", json!([80])),
            (".metadata.labels.*", json!(["db"])),
            (".spec.none[*]", json!([])),
        ] {
            assert_eq!(select(path), Ok(expected), "{path}");
        }
    }

    #[test]
    fn what_gives_no_clear_value_is_refused() {
        for (path, expected) in [
            (".spec.clusterIp", Reason::FieldNotFound),
            (".spec.ports[2]", Reason::FieldNotFound),
            (".data.big", Reason::ValueTooLarge),
            (".many", Reason::ValueTooLarge),
            (".spec.ports[?(@.port>0)].port", Reason::InvalidPath),
            ("spec.clusterIP", Reason::InvalidPath),
            (".spec.", Reason::InvalidPath),
            (".spec.ports[", Reason::InvalidPath),
            ("{.spec.clusterIP}:{.spec.ports[0].port}", Reason::InvalidPath),
            ("..port", Reason::InvalidPath),
            (".spec.ports[0,0]", Reason::InvalidPath),
            (".spec.ports[?($.spec)]", Reason::InvalidPath),
            (".spec.ports[?(match(@.name,'s.*'))]", Reason::InvalidPath),
            (".spec.ports[?((((@.port==80))))]", Reason::InvalidPath),
        ] {
            assert_eq!(select(path), Err(expected), "{path}");
        }
    }

    #[test]
    fn a_search_of_too_many_fields_is_refused() {
        let object = json!({"k".repeat(10_000): vec![0; 10_000], "a": 1});
        let select = |path| JsonPath::parse(path).unwrap().select(&object);
        assert_eq!(select(".a"), Ok(json!(1)));
        assert_eq!(select(".*[*].b").unwrap_err().reason, Reason::ValueTooLarge);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_path_selects_what_the_object_lacks(path in r#"(\.spec|\.ports|[.*@?:'"\\()\[\]é0-]){0,12}"#) {
            let value = select(&path).unwrap_or_default().to_string();
            prop_assert!(!value.contains('é'), "{}", value);
        }
    }
}
