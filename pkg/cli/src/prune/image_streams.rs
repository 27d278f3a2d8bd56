//! OpenShift's internal registry, whose tags are deleted through the API server.

use anyhow::Context;
use k8s_openapi::api::core::v1::Service;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind};
use machinist_registry::Reference;

use crate::cluster::{Cluster, Query, answer, status_code};

const NAMESPACE: &str = "openshift-image-registry";

/// Whether a Route or a Service of the internal registry has the image's host.
pub(super) async fn is_internal(cluster: &Cluster, image: &Reference) -> anyhow::Result<bool> {
    let served = cluster.served("route.openshift.io").await?;
    let Some(routes) = served.into_iter().find(|resource| resource.kind == "Route") else {
        return Ok(false);
    };
    for resource in [routes, ApiResource::erase::<Service>(&())] {
        let objects = match cluster.list(&Query::new(resource).within(NAMESPACE)).await {
            // Users of other registries need no right to list these. If this is the internal
            // registry after all, its refusal to delete is reported.
            Err(error) if status_code(&error) == Some(403) => continue,
            listing => listing?.objects,
        };
        if objects.iter().filter_map(host).any(|host| host == image.registry()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Deletes ImageStreamTags. OpenShift's own pruner then removes the untagged manifests.
pub(super) async fn delete_tags(
    cluster: &Cluster,
    repository: &Reference,
    tags: &[String],
) -> anyhow::Result<()> {
    let (namespace, stream) = (repository.repository().split_once('/'))
        .with_context(|| format!("{} is not NAMESPACE/IMAGESTREAM", repository.repository()))?;
    let kind = GroupVersionKind::gvk("image.openshift.io", "v1", "ImageStreamTag");
    let api = cluster.api(&Query::new(ApiResource::from_gvk(&kind)).within(namespace));
    for tag in tags {
        match answer(api.delete(&format!("{stream}:{tag}"), &DeleteParams::default())).await {
            Err(error) if status_code(&error) != Some(404) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// The registry host of a Route or a Service.
fn host(object: &DynamicObject) -> Option<String> {
    let (name, spec) = (object.metadata.name.as_ref()?, &object.data["spec"]);
    match spec["host"].as_str() {
        Some(host) => Some(host.to_owned()),
        None => Some(format!("{name}.{NAMESPACE}.svc:{}", spec["ports"][0]["port"].as_u64()?)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn routes_and_services_give_the_internal_hosts() {
        let of =
            |spec| host(&from_value(json!({"metadata": {"name": "r"}, "spec": spec})).unwrap());
        assert_eq!(of(json!({"host": "r.apps.example.com"})).unwrap(), "r.apps.example.com");
        let service = of(json!({"ports": [{"port": 5000}, {"port": 1}]})).unwrap();
        assert_eq!(service, "r.openshift-image-registry.svc:5000");
    }
}
