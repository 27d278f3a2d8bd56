mod contents;
mod merging;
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
