//! What the API server says of a new object, worked out from our CRDs with no server.

mod observer;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use machinist_ignition::nearest;
use serde_json::{Map, Value};

const MAX_VIOLATIONS: usize = 100;
/// The API server's own test of `format: byte`.
const BASE64: &str = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{4})$";
/// A CRD's schema leaves `metadata` to the API server.
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// By kind. They lack `status`, which the API server ignores in a new object.
static SCHEMAS: LazyLock<BTreeMap<String, JSONSchemaProps>> = LazyLock::new(|| {
    let anything =
        JSONSchemaProps { x_kubernetes_preserve_unknown_fields: Some(true), ..Default::default() };
    let all_of = |names: &[&str]| -> BTreeMap<_, _> {
        names.iter().map(|&name| (name.to_owned(), anything.clone())).collect()
    };
    let metadata =
        JSONSchemaProps { properties: Some(all_of(&METADATA_FIELDS)), ..Default::default() };
    let schemas = machinist_api::crds().into_iter().flatten().filter_map(|crd| {
        let root = crd.pointer("/spec/versions/0/schema/openAPIV3Schema")?.to_string();
        let mut root: JSONSchemaProps = serde_json::from_str(&root).ok()?;
        let fields = root.properties.get_or_insert_default();
        fields.extend(all_of(&["apiVersion", "kind", "status"]));
        fields.insert("metadata".into(), metadata.clone());
        Some((crd["spec"]["names"]["kind"].as_str()?.to_owned(), root))
    });
    schemas.collect()
});

/// One reason for which the API server refuses an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The field, such as `spec.containerFile[0].content`. Empty for the whole object.
    pub field: String,
    /// The cause. It never quotes the value.
    pub message: String,
}

/// Why `kubectl create` would fail for an object of one of our kinds: its unknown fields, and where
/// it breaks its CRD's schema or rules. The values in `metadata` are not checked.
pub fn violations(object: &Value) -> Vec<Violation> {
    let mut found = Violations::default();
    if let Some(schema) = object["kind"].as_str().and_then(|kind| SCHEMAS.get(kind)) {
        found.value("", object, schema);
        if object["kind"] == "ConfigObserver" && found.0.is_empty() {
            let spec = schema.properties.as_ref().and_then(|fields| fields.get("spec"));
            let rules =
                spec.into_iter().flat_map(|it| it.x_kubernetes_validations.iter().flatten());
            for (rule, _) in rules.zip(observer::rules_hold(&object["spec"])).filter(|it| !it.1) {
                let field = format!("spec{}", rule.field_path.as_deref().unwrap_or_default());
                found.add(&field, rule.message.as_ref().unwrap_or(&rule.rule));
            }
        }
    }
    found.0
}

#[derive(Default)]
struct Violations(Vec<Violation>);

impl Violations {
    fn add(&mut self, field: &str, message: impl Into<String>) {
        if self.0.len() < MAX_VIOLATIONS {
            let field = field.strip_prefix('.').unwrap_or(field).to_owned();
            self.0.push(Violation { field, message: message.into() });
        }
    }

    fn value(&mut self, field: &str, value: &Value, schema: &JSONSchemaProps) {
        if value.is_null() && schema.nullable == Some(true) {
            return;
        }
        let (has_type, wanted) = match schema.type_.as_deref() {
            Some("object") => (value.is_object(), "a mapping"),
            Some("array") => (value.is_array(), "a list"),
            Some("string") => (value.is_string(), "a string"),
            Some("boolean") => (value.is_boolean(), "true or false"),
            Some("integer") => (value.is_i64(), "a whole number, without quotes"),
            _ => (true, ""),
        };
        if !has_type {
            return self.add(field, format!("must be {wanted}"));
        }
        if let Some(allowed) = &schema.enum_
            && !allowed.iter().any(|one| one.0 == *value)
        {
            let names = Vec::from_iter(allowed.iter().filter_map(|one| one.0.as_str()));
            self.add(field, format!("must be one of {}", names.join(", ")));
        }
        let earlier = self.0.len();
        match value {
            Value::Object(fields) => self.object(field, fields, schema),
            Value::Array(items) => self.list(field, items, schema),
            Value::String(text) => self.text(field, text, schema),
            Value::Number(number) => self.number(field, number.as_f64(), schema),
            _ => {}
        }
        // The rules may rely on the rest of the schema.
        if self.0.len() == earlier {
            for rule in schema.x_kubernetes_validations.iter().flatten() {
                if rules::holds(&rule.rule, value) == Some(false) {
                    self.add(field, rule.message.as_ref().unwrap_or(&rule.rule));
                }
            }
        }
    }

    fn object(&mut self, field: &str, fields: &Map<String, Value>, schema: &JSONSchemaProps) {
        let known = |name: &str| schema.properties.as_ref()?.get(name);
        let of_any_name = match &schema.additional_properties {
            Some(JSONSchemaPropsOrBool::Schema(schema)) => Some(&**schema),
            _ => None,
        };
        for (name, value) in fields {
            let inner = format!("{field}.{name}");
            match known(name).or(of_any_name) {
                // The API server drops a null, or else keeps it unchecked.
                Some(_) if value.is_null() => {}
                Some(schema) => self.value(&inner, value, schema),
                None if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
                None => {
                    let names = schema.properties.iter().flatten().map(|(name, _)| name.as_str());
                    let hint = nearest(name, names).map(|meant| format!("; did you mean {meant}?"));
                    let cause = "unknown field, which kubectl refuses or the API server drops";
                    self.add(&inner, format!("{cause}{}", hint.unwrap_or_default()));
                }
            }
        }
        for name in schema.required.iter().flatten() {
            let has_default = known(name).is_some_and(|schema| schema.default.is_some());
            if fields.get(name).is_none_or(Value::is_null) && !has_default {
                self.add(field, format!("missing field `{name}`"));
            }
        }
    }

    fn list(&mut self, field: &str, items: &[Value], schema: &JSONSchemaProps) {
        self.size(field, items.len(), [schema.min_items, schema.max_items], "items");
        let Some(JSONSchemaPropsOrArray::Schema(of_item)) = &schema.items else { return };
        let key_of = |item: &Value, key: &String| {
            let default = || Some(&of_item.properties.as_ref()?.get(key)?.default.as_ref()?.0);
            item.get(key).filter(|value| !value.is_null()).or_else(default).cloned()
        };
        let keys = schema.x_kubernetes_list_map_keys.as_deref().unwrap_or_default();
        let mut seen = BTreeSet::new();
        for (index, item) in items.iter().enumerate() {
            let inner = format!("{field}[{index}]");
            self.value(&inner, item, of_item);
            let (identity, what) = match schema.x_kubernetes_list_type.as_deref() {
                Some("set") => (item.clone(), "value".to_owned()),
                Some("map") => {
                    (keys.iter().map(|key| key_of(item, key)).collect(), keys.join(" and "))
                }
                _ => continue,
            };
            if !seen.insert(identity.to_string()) {
                self.add(&inner, format!("an earlier item has the same {what}"));
            }
        }
    }

    fn text(&mut self, field: &str, text: &str, schema: &JSONSchemaProps) {
        self.size(
            field,
            text.chars().count(),
            [schema.min_length, schema.max_length],
            "characters",
        );
        if let Some(pattern) = &schema.pattern
            && rules::matches(pattern, text) == Some(false)
        {
            self.add(field, format!("must match {pattern}"));
        }
        if schema.format.as_deref() == Some("byte") && rules::matches(BASE64, text) == Some(false) {
            self.add(field, "must be base64, on one line");
        }
    }

    fn number(&mut self, field: &str, number: Option<f64>, schema: &JSONSchemaProps) {
        match (number, schema.minimum, schema.maximum) {
            (Some(number), Some(least), _) if number < least => {
                self.add(field, format!("must be at least {least}"));
            }
            (Some(number), _, Some(most)) if number > most => {
                self.add(field, format!("must be at most {most}"));
            }
            _ => {}
        }
    }

    fn size(&mut self, field: &str, size: usize, [least, most]: [Option<i64>; 2], unit: &str) {
        let size = i64::try_from(size).unwrap_or(i64::MAX);
        match (least, most) {
            (Some(1), _) if size == 0 => self.add(field, "must not be empty"),
            (Some(least), _) if size < least => {
                self.add(field, format!("must have at least {least} {unit}"));
            }
            (_, Some(most)) if size > most => {
                self.add(field, format!("has {size} {unit}, over the limit of {most}"));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Fails on any part of `schema` that [`violations`] would pass over.
    fn assert_understood(schema: &Value) {
        for (keyword, value) in schema.as_object().unwrap() {
            let is_among = |names: &[&str]| names.contains(&value.as_str().unwrap());
            match keyword.as_str() {
                "properties" => value.as_object().unwrap().values().for_each(assert_understood),
                "items" | "additionalProperties" => assert_understood(value),
                "type" => {
                    let types = ["object", "array", "string", "boolean", "integer"];
                    assert!(is_among(&types), "{schema}");
                }
                // The bounds say all that the format does.
                "format" if value == "uint32" => assert!(schema["maximum"].is_number(), "{schema}"),
                "format" => assert!(is_among(&["byte"]), "{schema}"),
                "pattern" => assert!(rules::matches(value.as_str().unwrap(), "").is_some()),
                "x-kubernetes-validations" => {
                    let sample = match schema["type"].as_str() {
                        Some("string") => json!(""),
                        Some("integer") => json!(0),
                        _ => json!({}),
                    };
                    for rule in value.as_array().unwrap() {
                        let rule = rule["rule"].as_str().unwrap();
                        assert!(rules::holds(rule, &sample).is_some(), "{rule}");
                    }
                }
                "default" | "description" | "enum" | "maxItems" | "maxLength" | "minItems"
                | "minLength" | "maximum" | "minimum" | "nullable" | "required" | "title" => {}
                "x-kubernetes-list-map-keys"
                | "x-kubernetes-list-type"
                | "x-kubernetes-map-type" => {}
                "x-kubernetes-preserve-unknown-fields" => {}
                other => panic!("{other} is not checked offline, in {schema}"),
            }
        }
    }

    #[test]
    fn every_keyword_and_rule_of_the_kinds_that_commands_read_is_evaluated() {
        for kind in [
            "ControllerConfig",
            "MachineConfig",
            "MachineConfigPool",
            "MachineOSConfig",
            "MachineOSPolicy",
        ] {
            assert_understood(&json!(SCHEMAS[kind]));
        }
        let mut observer = json!(SCHEMAS["ConfigObserver"]);
        let spec = observer["properties"]["spec"].as_object_mut().unwrap();
        let rules = spec.remove("x-kubernetes-validations").unwrap();
        assert_eq!(rules.as_array().unwrap().len(), observer::rules_hold(&Value::Null).len());
        assert_understood(&observer);
    }
}
