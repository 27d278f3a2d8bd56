//! The copy of the rendered MachineConfig that an image carries, without credentials or contents.

use machinist_ignition::secrets::{is_secret_key, is_url_key};
use serde_json::{Value, json};
use url::Url;

use super::contents::Contents;
use super::tree::Tree;
use super::{LayerError, about};

pub(crate) const PATH: &str = "/etc/machine-config-daemon/currentconfig";

pub(super) fn write(tree: &mut Tree, name: &str, spec: &Value) -> Result<(), LayerError> {
    let mut object = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": name},
    });
    object["spec"] = redact(spec);
    object.sort_all_objects();
    tree.write(PATH, 0o600, Contents::of(object.to_string())).map_err(about("file", PATH))
}

fn redact(value: &Value) -> Value {
    let redact_field = |(key, value): (&String, &Value)| {
        let kept = match value {
            _ if is_secret_key(key) => return None,
            // The text of a unit or a drop-in.
            Value::String(_) if key.eq_ignore_ascii_case("contents") => return None,
            Value::String(_) if key.eq_ignore_ascii_case("inline") => return None,
            Value::String(url) if is_url_key(key) => without_credentials(url)?.into(),
            _ => redact(value),
        };
        Some((key.clone(), kept))
    };
    match value {
        Value::Array(items) => items.iter().map(redact).collect(),
        Value::Object(fields) => Value::Object(fields.iter().filter_map(redact_field).collect()),
        _ => value.clone(),
    }
}

/// The URL's scheme, host and path. `None` for a URL without a host, such as a data URL.
fn without_credentials(text: &str) -> Option<String> {
    // Data URLs can be large, and need no parsing.
    if text.starts_with("data:") {
        return None;
    }
    let mut url = Url::parse(text).ok()?;
    url.set_password(None).and(url.set_username("")).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    Some(url.into())
}
