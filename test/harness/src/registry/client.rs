//! The registry API, in plain HTTP calls.

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Account;
use crate::http::http_client;

pub(super) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";

/// `sha256:` and the hash of `bytes`.
pub fn sha256_digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// A client of one registry.
///
/// A reference is `repository:tag` or `repository@digest`, with or without the host in front.
#[derive(Clone)]
pub struct RegistryClient {
    http: reqwest::Client,
    scheme: &'static str,
    host: String,
    pub(super) account: Option<Account>,
}

impl RegistryClient {
    /// A client of the registry at `host:port`, over HTTPS if an authority is given.
    pub fn new(host: &str, ca_pem: Option<&str>) -> Self {
        let scheme = if ca_pem.is_some() { "https" } else { "http" };
        Self { http: http_client(ca_pem), scheme, host: host.into(), account: None }
    }

    /// `host:port`, as references and `--insecure-registry` name it.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Begins any request, with the login if there is one.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let origin = format!("{}://{}", self.scheme, self.host);
        let url = format!("{origin}{}", path.trim_start_matches(&origin));
        let request =
            self.http.request(Method::from_bytes(method.as_bytes()).expect("an HTTP method"), url);
        match self.account {
            Some(account) => request.basic_auth(account.user, Some(account.password)),
            None => request,
        }
    }

    /// Uploads a blob, and gives its descriptor.
    pub async fn push_blob(&self, repository: &str, media_type: &str, bytes: Vec<u8>) -> Value {
        let (digest, size) = (sha256_digest(&bytes), bytes.len());
        let upload =
            succeed(self.request("POST", &format!("/v2/{repository}/blobs/uploads/"))).await;
        let location = upload.headers()["location"].to_str().unwrap();
        succeed(self.request("PUT", location).query(&[("digest", &digest)]).body(bytes)).await;
        json!({"mediaType": media_type, "digest": digest, "size": size})
    }

    /// Uploads a manifest or an index of the type in its `mediaType`, and gives its descriptor.
    /// A bare repository as the reference leaves it untagged.
    pub async fn push_manifest(&self, reference: &str, manifest: &Value) -> Value {
        let bytes = manifest.to_string().into_bytes();
        let (digest, size) = (sha256_digest(&bytes), bytes.len());
        let (repository, tag) = self.split(reference);
        let path =
            format!("/v2/{repository}/manifests/{}", if tag.is_empty() { &digest } else { tag });
        let media_type = manifest["mediaType"].as_str().expect("a mediaType");
        succeed(self.request("PUT", &path).header("content-type", media_type).body(bytes)).await;
        json!({"mediaType": media_type, "digest": digest, "size": size})
    }

    /// Downloads a blob, and checks it against its digest.
    pub async fn blob(&self, repository: &str, digest: &str) -> Vec<u8> {
        let response =
            succeed(self.request("GET", &format!("/v2/{repository}/blobs/{digest}"))).await;
        let bytes = response.bytes().await.expect("a whole blob");
        assert_eq!(sha256_digest(&bytes), digest, "the content of a blob");
        bytes.into()
    }

    /// The digest and content of a manifest or an index, if the registry has it.
    pub async fn manifest(&self, reference: &str) -> Option<(String, Value)> {
        let accept = [OCI_MANIFEST, OCI_INDEX, DOCKER_MANIFEST, DOCKER_LIST].join(", ");
        let response =
            optional(self.request("GET", &self.manifest_path(reference)).header("accept", accept))
                .await?;
        let bytes = response.bytes().await.expect("a whole manifest");
        Some((sha256_digest(&bytes), serde_json::from_slice(&bytes).expect("a manifest in JSON")))
    }

    /// Whether the registry has this image.
    pub async fn has(&self, reference: &str) -> bool {
        self.manifest(reference).await.is_some()
    }

    /// Deletes an image, with all its tags.
    pub async fn delete(&self, reference: &str) {
        let (digest, _) =
            self.manifest(reference).await.unwrap_or_else(|| panic!("no image {reference}"));
        succeed(
            self.request("DELETE", &format!("/v2/{}/manifests/{digest}", self.split(reference).0)),
        )
        .await;
    }

    /// The tags of a repository, sorted.
    pub async fn tags(&self, repository: &str) -> Vec<String> {
        let path = format!("/v2/{}/tags/list", self.split(repository).0);
        let Some(response) = optional(self.request("GET", &path)).await else { return Vec::new() };
        let mut list: Value = response.json().await.expect("a list of tags");
        let mut tags = serde_json::from_value::<Option<Vec<String>>>(list["tags"].take())
            .unwrap()
            .unwrap_or_default();
        tags.sort();
        tags
    }

    /// The repository of a reference, and its digest, else its tag, else `""`.
    pub(super) fn split<'a>(&self, reference: &'a str) -> (&'a str, &'a str) {
        let local = reference.strip_prefix(&format!("{}/", self.host)).unwrap_or(reference);
        let (name, digest) = local.split_once('@').unwrap_or((local, ""));
        let (repository, tag) = name.split_once(':').unwrap_or((name, ""));
        (repository, if digest.is_empty() { tag } else { digest })
    }

    fn manifest_path(&self, reference: &str) -> String {
        let (repository, version) = self.split(reference);
        format!(
            "/v2/{repository}/manifests/{}",
            if version.is_empty() { "latest" } else { version }
        )
    }
}

async fn optional(request: RequestBuilder) -> Option<Response> {
    let response = request.send().await.expect("an answer from the registry");
    match response.status() {
        StatusCode::NOT_FOUND => None,
        status if status.is_success() => Some(response),
        status => panic!("{}: {status}: {:?}", response.url().clone(), response.text().await),
    }
}

async fn succeed(request: RequestBuilder) -> Response {
    let described = format!("{request:?}");
    optional(request).await.unwrap_or_else(|| panic!("404 for {described}"))
}
