//! Lengths of time in a resource's fields.

use std::time::Duration;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The bounds on the digits keep any sum with the present time in range.
const PATTERN: &str = "^([0-9]{1,4}d)?([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$";

/// A length of time, written as `30s`, `1h30m` or `7d`.
///
/// A field of this type names [`Period::schema`] or [`Period::positive_schema`] as its schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    /// The schema of a field that may be `0s`.
    pub fn schema(_: &mut SchemaGenerator) -> Schema {
        schema_with_rule("self != ''", "must be a length of time, such as 30s, 1h30m or 7d")
    }

    /// The schema of a field that is at least `1s`.
    pub fn positive_schema(_: &mut SchemaGenerator) -> Schema {
        schema_with_rule(
            "self.matches('[1-9]')",
            "must be a length of time of at least 1s, such as 30s, 1h30m or 7d",
        )
    }
}

fn schema_with_rule(rule: &str, message: &str) -> Schema {
    let rule = json!({"rule": format!("self.matches('{PATTERN}') && {rule}"), "message": message});
    json_schema!({"type": "string", "maxLength": 32, "x-kubernetes-validations": [rule]})
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        humantime::parse_duration(&text)
            .map(Self)
            .map_err(|_| format!("{text:?} is not a length of time, such as 30s, 1h30m or 7d"))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{}s", period.0.as_secs())
    }
}
