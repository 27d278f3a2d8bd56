mod contents;
mod merging;
mod modes;
mod parsing;
mod properties;

use serde_json::{Value, json};

use crate::{Config, Invalid, Parsed, parse_value};

fn versioned(version: &str, mut sections: Value) -> Result<Parsed, Invalid> {
    sections["ignition"]["version"] = json!(version);
    parse_value(sections)
}

fn config(sections: Value) -> Config {
    versioned("3.5.0", sections).unwrap().config
}

fn storage(list: &str, entry: Value) -> Value {
    json!({"storage": {list: [entry]}})
}

/// The JSON pointer of every value in `value`, its own last.
fn pointers(value: &Value) -> Vec<String> {
    let members = value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items =
        value.as_array().into_iter().flatten().zip(0..).map(|(item, at)| (at.to_string(), item));
    let below = members.chain(items).flat_map(|(step, value)| {
        pointers(value).into_iter().map(move |rest| format!("/{step}{rest}"))
    });
    below.chain([String::new()]).collect()
}
