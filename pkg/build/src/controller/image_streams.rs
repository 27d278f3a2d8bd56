//! OpenShift's internal registry, whose tags are removed through the API server.

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams};
use machinist_image::Reference;
use machinist_runtime::ApiErrorExt;

use super::Shared;

const NAMESPACE: &str = "openshift-image-registry";

fn resource(group: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
}

/// The registry host of a Route or a Service.
fn host(object: &DynamicObject) -> Option<String> {
    let (name, spec) = (object.metadata.name.as_ref()?, &object.data["spec"]);
    match spec["host"].as_str() {
        Some(host) => Some(host.to_owned()),
        None => Some(format!("{name}.{NAMESPACE}.svc:{}", spec["ports"][0]["port"].as_u64()?)),
    }
}

/// The namespace and name of a tag's ImageStreamTag.
fn stream_tag(tag: &Reference) -> Option<(&str, String)> {
    let (namespace, stream) = tag.repository().split_once('/')?;
    Some((namespace, format!("{stream}:{}", tag.tag()?)))
}

fn is_out_of_reach(error: &kube::Error) -> bool {
    matches!(error.code(), Some(403 | 404))
}

/// Without the Route API, or the right to look, every registry is external.
pub(super) async fn is_internal(shared: &Shared, image: &Reference) -> kube::Result<bool> {
    // Anyone may ask discovery, whereas listing a kind that does not exist is refused.
    match shared.client.list_api_group_resources("route.openshift.io/v1").await {
        Err(error) if is_out_of_reach(&error) => return Ok(false),
        outcome => outcome?,
    };
    for resource in [resource("route.openshift.io", "Route"), resource("", "Service")] {
        let api =
            Api::<DynamicObject>::namespaced_with(shared.client.clone(), NAMESPACE, &resource);
        let objects = match api.list(&ListParams::default()).await {
            Err(error) if is_out_of_reach(&error) => break,
            objects => objects?,
        };
        if objects.iter().filter_map(host).any(|host| host == image.registry()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) async fn delete_tag(shared: &Shared, tag: &Reference) -> kube::Result<()> {
    let Some((namespace, name)) = stream_tag(tag) else { return Ok(()) };
    let resource = resource("image.openshift.io", "ImageStreamTag");
    let api = Api::<DynamicObject>::namespaced_with(shared.client.clone(), namespace, &resource);
    match api.delete(&name, &DeleteParams::default()).await {
        Err(error) if !is_out_of_reach(&error) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn internal_hosts_and_tags_are_recognised() {
        let of =
            |spec| host(&from_value(json!({"metadata": {"name": "r"}, "spec": spec})).unwrap());
        assert_eq!(of(json!({"host": "r.apps.example.com"})).unwrap(), "r.apps.example.com");
        let service = of(json!({"ports": [{"port": 5000}, {"port": 1}]})).unwrap();
        assert_eq!(service, "r.openshift-image-registry.svc:5000");
        let tag = format!("{service}/team/os:worker-1").parse().unwrap();
        assert_eq!(stream_tag(&tag), Some(("team", "os:worker-1".to_owned())));
    }
}
