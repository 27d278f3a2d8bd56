//! What the CRDs need beyond the schemas that are derived from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps,
};
use schemars::Schema;
use serde_json::json;

/// The root schema of each of a CRD's versions.
pub(crate) fn roots(
    crd: &mut CustomResourceDefinition,
) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Adds the fields that OpenShift's kind has and machinist does not read.
///
/// The fields are listed by name. Preserving all unknown fields instead would stop the API server
/// from refusing a misspelt one.
pub(crate) fn unused_fields(names: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| {
        let properties = schema.ensure_object().entry("properties").or_insert(json!({}));
        for name in names {
            properties[name] = json!({
                "description": "Stored for OpenShift's controllers. machinist does not read it.",
                "nullable": true,
                "x-kubernetes-preserve-unknown-fields": true,
            });
        }
    }
}

/// Gives a new object the status `observedGeneration: -1`. kstatus treats an object with no status
/// as healthy, so Helm would not wait for the controller.
pub(crate) fn start_unobserved(crd: &mut CustomResourceDefinition) {
    for status in roots(crd).filter_map(|root| root.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(json!({"observedGeneration": -1})));
        // A null would otherwise stay in place of the default.
        status.nullable = None;
    }
}
