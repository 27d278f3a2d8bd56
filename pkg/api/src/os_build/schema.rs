//! Schemas that the derive cannot express.
//!
//! Validation messages that clients may match on are the same as in OpenShift's CRDs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{Containerfile, ResourceReference};

/// A host, a port and a path. The registry client is stricter about the path, and says why.
const REPOSITORY: &str =
    "([a-zA-Z0-9][a-zA-Z0-9.-]*|[[][0-9a-fA-F:]+[]])(:[0-9]{1,5})?(/[a-zA-Z0-9._-]+)+";
const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const MAX_REFERENCE_LENGTH: usize = 447;

fn rule(rule: &str, message: &str) -> Value {
    json!({ "rule": rule, "message": message })
}

fn string(max_length: usize, check: &str, message: &str) -> Schema {
    json_schema!({
        "type": "string",
        "minLength": 1,
        "maxLength": max_length,
        "x-kubernetes-validations": [rule(check, message)],
    })
}

fn keyed_list(items: Schema, keys: &[&str], max_items: usize) -> Schema {
    json_schema!({
        "type": "array",
        "items": items,
        "maxItems": max_items,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": keys,
    })
}

/// A string that matches `pattern`. CEL's `format` library has such checks, but Kubernetes 1.30 and
/// 1.31 refuse it in a new CRD.
fn matching(pattern: &str, max_length: usize, message: &str) -> Schema {
    string(max_length, &format!("self.matches('^{pattern}$')"), message)
}

pub(crate) fn object_name(_: &mut SchemaGenerator) -> Schema {
    matching(
        &format!("{LABEL}([.]{LABEL})*"),
        253,
        "must be a lowercase RFC 1123 subdomain, as in a-1.b",
    )
}

pub(crate) fn namespace(_: &mut SchemaGenerator) -> Schema {
    matching(LABEL, 63, "must be a lowercase RFC 1123 label, as in a-1")
}

pub(super) fn resource(_: &mut SchemaGenerator) -> Schema {
    matching("[a-z]([-a-z0-9]*[a-z0-9])?", 63, "must be a lowercase RFC 1035 label, as in jobs")
}

pub(super) fn push_spec(_: &mut SchemaGenerator) -> Schema {
    string(
        MAX_REFERENCE_LENGTH,
        &format!("self.matches('^{REPOSITORY}(:[a-zA-Z0-9._-]+)?$')"),
        "the OCI Image name should follow the host[:port][/namespace]/name format, resembling a \
         valid URL without the scheme. Or it must be a valid .svc followed by a port, repository, \
         image name, and tag.",
    )
}

pub(crate) fn digest_spec(_: &mut SchemaGenerator) -> Schema {
    string(
        MAX_REFERENCE_LENGTH,
        &format!("self.matches('^{REPOSITORY}@sha256:[a-f0-9]{{64}}$')"),
        "must have the form host[:port]/path@sha256:<64 hexadecimal digits>",
    )
}

pub(super) fn containerfiles(generator: &mut SchemaGenerator) -> Schema {
    keyed_list(generator.subschema_for::<Containerfile>(), &["containerfileArch"], 4)
}

pub(super) fn related_objects(generator: &mut SchemaGenerator) -> Schema {
    keyed_list(generator.subschema_for::<ResourceReference>(), &["name", "resource"], 10)
}

pub(crate) fn conditions(generator: &mut SchemaGenerator) -> Schema {
    let mut condition = generator.subschema_for::<Condition>();
    let limits = [
        (
            "type",
            json!({ "maxLength": 316, "pattern": "^[A-Za-z0-9]([A-Za-z0-9./_-]*[A-Za-z0-9])?$" }),
        ),
        ("status", json!({ "enum": ["True", "False", "Unknown"] })),
        ("reason", json!({ "maxLength": 1024, "pattern": "^[A-Za-z][A-Za-z0-9_,:]*$" })),
        ("message", json!({ "maxLength": 32768 })),
    ];
    for (field, limits) in limits {
        let property = condition.pointer_mut(&format!("/properties/{field}"));
        if let (Some(Value::Object(property)), Value::Object(limits)) = (property, limits) {
            property.extend(limits);
        }
    }
    keyed_list(condition, &["type"], 32)
}

/// Conditions that freeze once the build has ended.
pub(super) fn build_conditions(generator: &mut SchemaGenerator) -> Schema {
    let frozen = [("a", "Failed"), ("an", "Interrupted"), ("a", "Succeeded")].map(|(a, end)| {
        rule(
            &format!(
                "self == oldSelf || !oldSelf.exists(c, c.type == '{end}' && c.status == 'True')"
            ),
            &format!("once {a} {end} condition is set, conditions are immutable"),
        )
    });
    let mut list = conditions(generator);
    list.insert("maxItems".into(), json!(8));
    list.insert("x-kubernetes-validations".into(), json!(frozen));
    list
}

pub(super) fn write_once_time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "format": "date-time",
        "x-kubernetes-validations": [rule("self == oldSelf", "cannot change once set")],
    })
}

pub(super) fn observed_generation(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "integer",
        "format": "int64",
        "minimum": -1,
        "x-kubernetes-validations": [rule("self >= oldSelf", "cannot decrease")],
    })
}
