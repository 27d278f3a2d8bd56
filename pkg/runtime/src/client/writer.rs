//! Requests whose bodies are plain JSON, so that they carry only the fields that the caller means.

use http::HeaderValue;
use http::header::ACCEPT;
use kube::api::{
    DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
};
use kube::core::{ObjectMeta, Request};
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ApiErrorExt;
use crate::Key;

const METADATA_ONLY: HeaderValue =
    HeaderValue::from_static("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");

/// The object as the server stored it.
pub struct Written {
    /// Its metadata, with the new `resourceVersion`.
    pub metadata: ObjectMeta,
    json: String,
}

impl Written {
    /// Reads the whole object, or the part of it that `T` has.
    pub fn decode<T: DeserializeOwned>(&self) -> kube::Result<T> {
        serde_json::from_str(&self.json).map_err(kube::Error::SerdeError)
    }
}

/// A JSON patch of this list of operations.
pub fn json_patch(operations: Value) -> kube::Result<Patch<&'static Value>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Writes objects under one field manager. The type parameter of each method only names the kind.
///
/// If a leader freezes during a write, that write can arrive after those of the next leader. Put
/// `metadata.resourceVersion` into any patch that would then do harm. The server answers 409 if it
/// is outdated.
#[derive(Clone)]
pub struct Writer {
    client: Client,
    field_manager: String,
}

impl Writer {
    /// A writer over any client. For a writer that works only on the leader, use
    /// [`ControllerContext::writer`](crate::ControllerContext::writer).
    pub fn new(client: Client, field_manager: impl Into<String>) -> Self {
        Self { client, field_manager: field_manager.into() }
    }

    /// Reads an object from the server, for when a cache that may lag is not proof enough.
    pub async fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        key: &Key,
    ) -> kube::Result<Option<K>> {
        let (collection, params) = (collection::<K>(key), GetParams::default());
        let request = match K::metadata_api() {
            true => collection.get_metadata(&key.name, &params),
            false => collection.get(&key.name, &params),
        };
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome?.decode().map(Some),
        }
    }

    /// Creates `object` in the namespace that its metadata names.
    pub async fn create<K: Resource<DynamicType = ()>>(
        &self,
        object: &Value,
    ) -> kube::Result<Written> {
        let (collection, body) = (collection::<K>(&key_of(object)), object.to_string());
        self.send(collection.create(&self.post_params(), body.into_bytes())).await
    }

    /// Sends `object` through validation and admission, and returns it as it would be stored.
    pub async fn dry_run_create<K: Resource<DynamicType = ()>>(
        &self,
        object: &Value,
    ) -> kube::Result<Written> {
        let params = PostParams { dry_run: true, ..self.post_params() };
        self.send(collection::<K>(&key_of(object)).create(&params, object.to_string().into())).await
    }

    /// As [`create`](Self::create), for an object so large that a JSON tree of it would be a waste.
    /// The server sends back only its metadata.
    pub async fn create_typed<K: Resource<DynamicType = ()> + Serialize>(
        &self,
        object: &K,
    ) -> kube::Result<Written> {
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        let request = collection::<K>(&Key::from(object.meta())).create(&self.post_params(), body);
        self.send(request.map(|mut request| {
            request.headers_mut().insert(ACCEPT, METADATA_ONLY);
            request
        }))
        .await
    }

    /// Server-side applies `object`, taking over the fields that it sets.
    pub async fn apply<K: Resource<DynamicType = ()>>(
        &self,
        object: &Value,
    ) -> kube::Result<Written> {
        self.patch::<K>(&key_of(object), Patch::Apply(object)).await
    }

    /// Patches an object. An apply patch is forced.
    pub async fn patch<K: Resource<DynamicType = ()>>(
        &self,
        key: &Key,
        patch: Patch<&Value>,
    ) -> kube::Result<Written> {
        self.send(collection::<K>(key).patch(&key.name, &self.params(&patch), &patch)).await
    }

    /// Patches an object's `status` subresource. An apply patch is forced.
    pub async fn patch_status<K: Resource<DynamicType = ()>>(
        &self,
        key: &Key,
        patch: Patch<&Value>,
    ) -> kube::Result<Written> {
        self.send(collection::<K>(key).patch_subresource(
            "status",
            &key.name,
            &self.params(&patch),
            &patch,
        ))
        .await
    }

    /// Adds a finalizer, unless the object has it. Returns the object if it was written.
    pub async fn add_finalizer<K: Resource<DynamicType = ()>>(
        &self,
        object: &K,
        finalizer: &str,
    ) -> kube::Result<Option<Written>> {
        let mut finalizers = object.finalizers().to_vec();
        if finalizers.iter().any(|it| it == finalizer) {
            return Ok(None);
        }
        finalizers.push(finalizer.to_owned());
        self.set_finalizers(object, finalizers).await.map(Some)
    }

    /// Removes a finalizer, unless it or the object is gone. Returns the object if it was written.
    pub async fn remove_finalizer<K: Resource<DynamicType = ()>>(
        &self,
        object: &K,
        finalizer: &str,
    ) -> kube::Result<Option<Written>> {
        let mut finalizers = object.finalizers().to_vec();
        if !finalizers.iter().any(|it| it == finalizer) {
            return Ok(None);
        }
        finalizers.retain(|it| it != finalizer);
        match self.set_finalizers(object, finalizers).await {
            Err(error) if error.is_not_found() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The patch replaces the whole list, so its resourceVersion protects other people's finalizers.
    async fn set_finalizers<K: Resource<DynamicType = ()>>(
        &self,
        object: &K,
        finalizers: Vec<String>,
    ) -> kube::Result<Written> {
        let version = object.resource_version();
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
        self.patch::<K>(&Key::from(object.meta()), Patch::Merge(&patch)).await
    }

    /// Deletes the object with this name and UID, and never a later one of the same name.
    ///
    /// Returns `false` if that object was already gone.
    pub async fn delete<K: Resource<DynamicType = ()>>(
        &self,
        metadata: &ObjectMeta,
        dependents: PropagationPolicy,
    ) -> kube::Result<bool> {
        let key = Key::from(metadata);
        let params = DeleteParams {
            propagation_policy: Some(dependents),
            preconditions: Some(Preconditions {
                uid: metadata.uid.clone(),
                resource_version: None,
            }),
            ..DeleteParams::default()
        };
        match self.send(collection::<K>(&key).delete(&key.name, &params)).await {
            Err(error) if error.is_not_found() || is_uid_mismatch(&error) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn post_params(&self) -> PostParams {
        PostParams { dry_run: false, field_manager: Some(self.field_manager.clone()) }
    }

    fn params(&self, patch: &Patch<&Value>) -> PatchParams {
        PatchParams {
            force: matches!(patch, Patch::Apply(_)),
            ..PatchParams::apply(&self.field_manager)
        }
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<Written> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            metadata: ObjectMeta,
        }
        let json = self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
        let Reply { metadata } = serde_json::from_str(&json).map_err(kube::Error::SerdeError)?;
        Ok(Written { metadata, json })
    }
}

/// Whether a UID precondition failed. Other conflicts do not show that the object is gone.
fn is_uid_mismatch(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409 && status.message.contains("UID in"))
}

fn collection<K: Resource<DynamicType = ()>>(key: &Key) -> Request {
    Request::new(K::url_path(
        &(),
        Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty()),
    ))
}

fn key_of(object: &Value) -> Key {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    Key::namespaced(field("namespace"), field("name"))
}
