//! The kinds that have nothing to do with a pool: ConfigObservers and resource overrides.

use machinist_api::autoscaling::{ClusterResourceOverrideSpec, ResourceOverrideSpec};
use machinist_sizing::{validate_cluster, validate_namespaced};
use serde::Deserialize;

use crate::finding::{Finding, Report};
use crate::input::{FileObject, Manifests, drop_nulls};

const CLUSTER_OVERRIDE: &str = "ClusterResourceOverride";
const OVERRIDE: &str = "ResourceOverride";
const KINDS: [(&str, &str); 3] = [
    (CLUSTER_OVERRIDE, "operator.autoscaling.openshift.io/v1"),
    (OVERRIDE, "autoscaling.openshift.io/v1"),
    ("ConfigObserver", "machinist.dev/v1alpha1"),
];

/// The `apiVersion` that the object must have, if it is of one of these kinds.
fn api_version_of(object: &FileObject) -> Option<&'static str> {
    KINDS.iter().find(|(kind, _)| *kind == object.kind()).map(|(_, api_version)| *api_version)
}

pub(super) fn is_one(object: &FileObject) -> bool {
    api_version_of(object).is_some()
}

pub(super) fn check(manifests: &Manifests, report: &mut Report) {
    for object in manifests.ignored() {
        match api_version_of(object) {
            None => {}
            Some(wanted) if object.api_version() != wanted => {
                report.errors.push(object.finding("apiVersion", format!("must be {wanted}")));
            }
            Some(_) => report.errors.extend(faults(object)),
        }
    }
}

fn faults(object: &FileObject) -> Vec<Finding> {
    if let Some(cause) = object.excess() {
        return vec![object.finding("", cause)];
    }
    let mut value = object.value();
    let violations = machinist_osconfig::schema::violations(&value);
    if !violations.is_empty() {
        return violations.into_iter().map(|it| object.finding(&it.field, it.message)).collect();
    }
    drop_nulls(&mut value);
    let spec = &value["spec"];
    let invalid = match object.kind() {
        CLUSTER_OVERRIDE if object.name() != "cluster" => {
            Some("metadata.name: must be cluster, since no other has any effect".to_owned())
        }
        CLUSTER_OVERRIDE => (ClusterResourceOverrideSpec::deserialize(spec).ok())
            .and_then(|spec| validate_cluster(&spec.policy()).err()),
        OVERRIDE => (ResourceOverrideSpec::deserialize(spec).ok())
            .and_then(|spec| validate_namespaced(&spec).err()),
        _ => None,
    };
    Vec::from_iter(invalid.map(|text| {
        let (field, cause) = text.split_once(": ").unwrap_or(("", &text));
        object.finding(field, cause)
    }))
}
