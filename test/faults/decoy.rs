//! An object that comes and goes, for a watch that a workload leaves idle.

use machinist_harness::Api;
use serde_json::{Map, Value, json};

use crate::pool::key;
use crate::proxy::Watched;
use crate::world::schemaless_crd;

pub(crate) const NAME: &str = "decoy";

/// Creates an object that the watch selects. Gives its path, unless it has been deleted again
/// because the workload may need its name.
pub(crate) async fn plant(api: &Api, watched: &Watched) -> Option<String> {
    let page = api.request("GET", &format!("{}?limit=1", watched.path), None).await.unwrap();
    let kind = page["kind"].as_str().unwrap().trim_end_matches("List");
    let labels = watched.labels.split_terminator(',').map(|term| {
        let (label, value) = term.split_once('=').unwrap_or((term, ""));
        (label.to_owned(), value.into())
    });
    let name = watched.name.as_deref().unwrap_or(NAME);
    let metadata = json!({"name": name, "labels": labels.collect::<Map<_, _>>()});
    // The manager's own namespace cannot come and go, so a label does.
    if kind == "Namespace" && watched.name.is_some() {
        for value in [json!(NAME), Value::Null] {
            api.patch(kind, name, json!({"metadata": {"labels": {NAME: value}}})).await;
        }
        return None;
    }
    let mut object = json!({"apiVersion": page["apiVersion"], "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &content(kind, &metadata["labels"]));

    let path = format!("{}/{}", api.collection_path(kind).await, crate::pool::name(&object));
    api.create(object).await;
    if watched.name.is_none() {
        return Some(path);
    }
    remove(api, &path).await;
    None
}

pub(crate) async fn remove(api: &Api, path: &str) {
    let options = json!({"propagationPolicy": "Background"});
    if let Err(error) = api.request("DELETE", path, Some(("application/json", &options))).await {
        assert_eq!(error.code, 404, "cannot delete {path}: {error}");
    }
}

/// The minimal object of this kind that the server accepts.
fn content(kind: &str, labels: &Value) -> Value {
    let containers = json!([{"name": NAME, "image": "registry.invalid/decoy"}]);
    let selector = json!({"matchLabels": {key("role"): NAME}});
    let template = |policy| {
        let metadata = json!({"labels": selector["matchLabels"]});
        json!({"metadata": metadata, "spec": {"containers": containers, "restartPolicy": policy}})
    };
    let spec = match kind {
        "CustomResourceDefinition" => return schemaless_crd("example.com/v1", "Decoy"),
        "ConfigMap" | "Secret" => return json!({"metadata": {"labels": labels}}),
        "Pod" => json!({"containers": containers}),
        "Job" => json!({"template": template("Never")}),
        "DaemonSet" | "Deployment" => json!({"selector": selector, "template": template("Always")}),
        "MachineConfigPool" => json!({"machineConfigSelector": selector}),
        "MachineOSConfig" => json!({
            "machineConfigPool": {"name": NAME},
            "imageBuilder": {"imageBuilderType": "Job"},
            "renderedImagePushSecret": {"name": "push"},
            "renderedImagePushSpec": "registry.invalid/decoy:latest",
        }),
        "ClusterResourceOverride" => json!({"podResourceOverride": {"spec": {}}}),
        "ConfigObserver" => json!({"serviceAccountName": "app"}),
        "ResourceOverride" => json!({"podResourceOverride": {}}),
        _ => json!({}),
    };
    json!({"spec": spec})
}
