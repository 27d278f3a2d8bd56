//! The writes to a node's two objects, which the controller and `machinist cleanup` share.

use kube::api::{ListParams, Patch, PropagationPolicy};
use kube::core::{ListMeta, ObjectMeta, Request};
use kube::{Client, Resource, ResourceExt};
use machinist_api::node::{MachineOSNode, MachineOSNodeSpec};
use machinist_runtime::{ApiErrorExt, Key, Writer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::marks;
use crate::objects::Node;

/// The merge patch from `old` to `new`. It names no field that is the same in both.
pub(crate) fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
        .map(|(key, value)| (key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(Map::from_iter(removed.chain(changed)))
}

pub(crate) async fn store_spec(
    writer: &Writer,
    object: &MachineOSNode,
    spec: &MachineOSNodeSpec,
) -> kube::Result<ObjectMeta> {
    let patch = json!({
        "metadata": {"resourceVersion": object.resource_version()},
        "spec": difference(&json!(object.spec), &json!(spec)),
    });
    Ok(writer.patch::<MachineOSNode>(&Key::of(object), Patch::Merge(&patch)).await?.metadata)
}

/// Returns the Node's metadata if it was written.
pub(crate) async fn mark(
    writer: &Writer,
    node: &Node,
    object: Option<&MachineOSNode>,
) -> kube::Result<Option<ObjectMeta>> {
    let Some(patch) = marks::patch(node, object) else { return Ok(None) };
    match writer.patch::<Node>(&Key::of(node), Patch::Merge(&patch)).await {
        Err(error) if error.is_not_found() => Ok(None),
        written => Ok(Some(written?.metadata)),
    }
}

pub(crate) async fn delete(writer: &Writer, object: &MachineOSNode) -> kube::Result<bool> {
    writer.delete::<MachineOSNode>(&object.metadata, PropagationPolicy::Background).await
}

#[derive(Deserialize)]
pub(crate) struct List<K> {
    metadata: ListMeta,
    pub(crate) items: Vec<K>,
}

impl<K> List<K> {
    /// Versions of one kind can be compared, if they are numbers.
    pub(crate) fn version(&self) -> Option<u128> {
        self.metadata.resource_version.as_ref()?.parse().ok()
    }
}

/// Lists a kind in one namespace, or in all.
pub(crate) async fn list_in<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
) -> kube::Result<List<K>> {
    let request = Request::new(K::url_path(&(), namespace)).list(params);
    let text = client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    serde_json::from_str(&text).map_err(kube::Error::SerdeError)
}

/// Lists a kind in all namespaces.
pub(crate) async fn list<K: Resource<DynamicType = ()> + DeserializeOwned>(
    client: &Client,
    params: &ListParams,
) -> kube::Result<Vec<K>> {
    Ok(list_in(client, None, params).await?.items)
}
