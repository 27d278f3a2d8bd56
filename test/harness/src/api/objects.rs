//! Reading and writing objects.

use serde_json::{Value, json};

use super::{Api, ApiError, parse_yaml, send};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

fn must<T>(result: Result<T, ApiError>, verb: &str, kind: &str, name: &str) -> T {
    result.unwrap_or_else(|error| panic!("cannot {verb} {kind} {name}: {error}"))
}

fn kind_and_name(object: &Value) -> (&str, &str) {
    (
        object["kind"].as_str().unwrap_or_default(),
        object["metadata"]["name"].as_str().unwrap_or_default(),
    )
}

impl Api {
    /// Creates or updates an object by server-side apply. A field that an earlier `apply` set
    /// and this one leaves out is removed.
    pub async fn apply(&self, object: Value) -> Value {
        let (kind, name) = kind_and_name(&object);
        must(self.try_apply(object.clone()).await, "apply", kind, name)
    }

    /// [`apply`](Self::apply), where a refusal is expected.
    pub async fn try_apply(&self, object: Value) -> Result<Value, ApiError> {
        let name = kind_and_name(&object).1;
        let path =
            format!("{}/{name}?fieldManager=test&force=true", self.collection_of(&object).await);
        self.request("PATCH", &path, Some(("application/apply-patch+yaml", &object))).await
    }

    /// Applies each document of a YAML stream, in order.
    pub async fn apply_yaml(&self, text: &str) -> Vec<Value> {
        let mut applied = Vec::new();
        for object in parse_yaml(text) {
            applied.push(self.apply(object).await);
        }
        applied
    }

    /// Creates an object, and gives it as stored.
    pub async fn create(&self, object: Value) -> Value {
        let (kind, name) = kind_and_name(&object);
        must(self.try_create(object.clone()).await, "create", kind, name)
    }

    /// [`create`](Self::create), where a refusal is expected.
    pub async fn try_create(&self, object: Value) -> Result<Value, ApiError> {
        self.request("POST", &self.collection_of(&object).await, Some((JSON, &object))).await
    }

    /// Gives what `create` would store, after admission, and stores nothing.
    pub async fn dry_run(&self, object: Value) -> Result<Value, ApiError> {
        let path = format!("{}?dryRun=All", self.collection_of(&object).await);
        self.request("POST", &path, Some((JSON, &object))).await
    }

    /// Replaces an object that was read and edited.
    pub async fn try_replace(&self, object: Value) -> Result<Value, ApiError> {
        let path = format!("{}/{}", self.collection_of(&object).await, kind_and_name(&object).1);
        self.request("PUT", &path, Some((JSON, &object))).await
    }

    /// Creates a namespace, if it is missing, and gives a client that works in it.
    pub async fn create_namespace(&self, name: &str) -> Api {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
        self.in_namespace(name)
    }

    /// Reads an object that must exist.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        must(self.try_get(kind, name).await, "get", kind, name)
    }

    /// Reads an object that may not exist.
    pub async fn get_opt(&self, kind: &str, name: &str) -> Option<Value> {
        match self.try_get(kind, name).await {
            Err(error) if error.code == 404 => None,
            result => Some(must(result, "get", kind, name)),
        }
    }

    /// [`get`](Self::get), for when the server may be down.
    pub async fn try_get(&self, kind: &str, name: &str) -> Result<Value, ApiError> {
        self.request("GET", &self.path(kind, name).await, None).await
    }

    /// Lists a kind, in order of name.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.list_labelled(kind, "").await
    }

    /// Lists the objects that match a label selector.
    pub async fn list_labelled(&self, kind: &str, selector: &str) -> Vec<Value> {
        must(self.try_list(kind, selector).await, "list", kind, selector)
    }

    /// [`list_labelled`](Self::list_labelled), for when the server may be down.
    pub async fn try_list(&self, kind: &str, selector: &str) -> Result<Vec<Value>, ApiError> {
        let request = self
            .builder("GET", &self.collection_path(kind).await)
            .query(&[("labelSelector", selector)]);
        Ok(send(request).await?["items"].as_array().cloned().unwrap_or_default())
    }

    /// The events about objects called `name`, from every namespace.
    pub async fn events(&self, name: &str) -> Vec<Value> {
        let mut events = self.in_namespace("").list("Event").await;
        events.retain(|event| event["involvedObject"]["name"] == name);
        events
    }

    /// Sends a JSON merge patch, or a JSON patch if `patch` is an array.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        must(self.try_patch(kind, name, patch).await, "patch", kind, name)
    }

    /// [`patch`](Self::patch), where a refusal is expected.
    pub async fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value, ApiError> {
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { MERGE_PATCH };
        self.request("PATCH", &self.path(kind, name).await, Some((content_type, &patch))).await
    }

    /// Merges `status`, which is the content of that field, into an object's status.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        must(self.try_patch_status(kind, name, status).await, "patch the status of", kind, name)
    }

    /// [`patch_status`](Self::patch_status), where a refusal is expected.
    pub async fn try_patch_status(
        &self,
        kind: &str,
        name: &str,
        status: Value,
    ) -> Result<Value, ApiError> {
        self.try_patch(kind, &format!("{name}/status"), json!({"status": status})).await
    }

    /// Asks for an object's deletion, which finalizers may hold up.
    pub async fn delete(&self, kind: &str, name: &str) {
        must(self.try_delete(kind, name, json!({})).await, "delete", kind, name);
    }

    /// [`delete`](Self::delete) with DeleteOptions, such as `{"propagationPolicy": "Foreground"}`.
    pub async fn try_delete(
        &self,
        kind: &str,
        name: &str,
        options: Value,
    ) -> Result<Value, ApiError> {
        self.request("DELETE", &self.path(kind, name).await, Some((JSON, &options))).await
    }
}
