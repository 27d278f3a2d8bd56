//! The copy of the rendered MachineConfig that an image carries.

use machinist_ignition::secrets::{is_secret_key, is_url_key};
use serde_json::{Value, json};
use url::Url;

use super::contents::Contents;
use super::tree::Tree;
use super::{LayerError, about};

const PATH: &str = "/etc/machine-config-daemon/currentconfig";

pub(super) fn write(tree: &mut Tree, name: &str, spec: &Value) -> Result<(), LayerError> {
    let mut spec = spec.clone();
    if let Some(references) = spec.pointer_mut("/config/ignition/config") {
        remove_inline_configs(references);
    }
    remove_credentials(&mut spec);
    let mut object = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": name},
    });
    object["spec"] = spec;
    object.sort_all_objects();
    tree.write(PATH, 0o600, Contents::of(object.to_string())).map_err(about("file", PATH))
}

/// A config in a data URL may hold credentials of its own.
fn remove_inline_configs(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_inline_configs),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.as_str().is_some_and(|url| url.starts_with("data:")));
            fields.values_mut().for_each(remove_inline_configs);
        }
        _ => {}
    }
}

fn remove_credentials(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_credentials),
        Value::Object(fields) => {
            fields.retain(|key, _| !is_secret_key(key));
            for (key, value) in fields {
                match value {
                    Value::String(url) if is_url_key(key) => remove_login(url),
                    _ => remove_credentials(value),
                }
            }
        }
        _ => {}
    }
}

fn remove_login(text: &mut String) {
    if !text.starts_with("data:")
        && let Ok(mut url) = Url::parse(text)
        && (!url.username().is_empty() || url.password().is_some())
        && url.set_password(None).and(url.set_username("")).is_ok()
    {
        *text = url.into();
    }
}
