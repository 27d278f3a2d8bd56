//! The sections that Butane shares with Ignition. Most of their keys only change their spelling.

use serde_json::{Map, Value};

use crate::translator::{Field, Translator, camel_case};

/// The keys whose values are numbers or booleans. All other scalars are text.
const TYPED_KEYS: [&str; 32] = [
    "dir_mode",
    "discard",
    "enabled",
    "file_mode",
    "fips",
    "gid",
    "hard",
    "http_response_headers",
    "http_total",
    "id",
    "mask",
    "mode",
    "needs_network",
    "no_create_home",
    "no_log_init",
    "no_user_group",
    "number",
    "overwrite",
    "resize",
    "should_exist",
    "size_mib",
    "spares",
    "start_mib",
    "system",
    "threshold",
    "tpm2",
    "uid",
    "wipe_filesystem",
    "wipe_partition_entry",
    "wipe_table",
    "wipe_volume",
    "with_mount_unit",
];
/// The keys whose mappings stand for bytes.
const RESOURCE_KEYS: [&str; 6] =
    ["append", "certificate_authorities", "contents", "key_file", "merge", "replace"];

impl Translator<'_> {
    /// Translates the value of `key`, or an item of its list.
    pub(crate) fn value(&mut self, key: &str, field: &Field) -> Value {
        self.map_line(&field.target, field);
        if field.node.is_mapping() {
            return self.object(key, field);
        }
        if field.node.items().is_some() {
            return self.items(field).iter().map(|item| self.value(key, item)).collect();
        }
        match field.node.as_written() {
            Some(text) if !TYPED_KEYS.contains(&key) && !field.node.is_null() => text.into(),
            _ => field.node.to_value(),
        }
    }

    /// Translates the mapping under the key `parent`. The result is always an object.
    pub(crate) fn object(&mut self, parent: &str, mapping: &Field) -> Value {
        self.map_line(&mapping.target, mapping);
        let is_resource = RESOURCE_KEYS.contains(&parent);
        let (mut object, mut local_fields) = (Map::new(), Vec::new());
        for (key, field) in self.entries(mapping) {
            match (parent, key.as_str()) {
                // These add entries to other lists, once those are known.
                ("storage", "trees")
                | ("filesystems", "with_mount_unit")
                | ("systemd", "units") => {}
                (_, "inline" | "local") if is_resource => local_fields.push((key, field)),
                ("units" | "dropins", "contents_local")
                | ("users", "ssh_authorized_keys_local") => {
                    local_fields.push((key, field));
                }
                _ => {
                    let value = self.value(&key, &field);
                    if !is_empty(&value) {
                        object.insert(camel_case(&key), value);
                    }
                }
            }
        }
        let mut object = Value::Object(object);
        for (key, field) in local_fields {
            match key.as_str() {
                "inline" | "local" => self.add_source(&key, &field, mapping, &mut object),
                "contents_local" => self.add_unit_text(&field, mapping, &mut object),
                _ => self.add_ssh_keys(&field, mapping, &mut object),
            }
        }
        object
    }
}

/// Whether Butane leaves a value out of its output.
pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

/// The items of a list, and none for any other value.
pub(crate) fn items_of(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
