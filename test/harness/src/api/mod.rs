//! The Kubernetes API as plain JSON, which compiles far faster than typed clients.

mod discovery;
mod objects;
mod waiting;

use std::fmt;
use std::sync::Arc;

use reqwest::Method;
use serde_json::Value;

use crate::http::{exchange, http_client};
pub use waiting::condition;

/// An administrator's client.
///
/// A kind is named as in `"ConfigMap"` or, where two groups have one of that name,
/// `"Network.config.openshift.io"`. Namespaced objects are in [`namespace`](Self::namespace),
/// unless their metadata names another.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    url: String,
    token: String,
    namespace: String,
    kinds: Arc<discovery::Kinds>,
}

/// A refusal by the API server. The code is 0 if it did not answer.
#[derive(Debug, Clone)]
pub struct ApiError {
    /// The HTTP status.
    pub code: u16,
    /// The cause, for programs, such as `NotFound`.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}: {}", self.code, self.reason, self.message)
    }
}

impl Api {
    pub(crate) fn new(url: &str, ca_pem: &str, token: &str) -> Self {
        Self {
            http: http_client(Some(ca_pem)),
            url: url.into(),
            token: token.into(),
            namespace: "default".into(),
            kinds: Arc::default(),
        }
    }

    /// The API server's address, such as `https://127.0.0.1:6443`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The namespace that this client works in.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The same client in another namespace. With `""`, lists span all namespaces.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// The server's minor version, such as 34 for Kubernetes 1.34.
    pub async fn minor_version(&self) -> u32 {
        let version = self.request("GET", "/version", None).await.unwrap();
        version["gitVersion"].as_str().unwrap().split('.').nth(1).unwrap().parse().unwrap()
    }

    /// Sends any request, with an optional content type and body. A reply that is not JSON
    /// comes back as a string.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let mut request = self.builder(method, path);
        if let Some((content_type, body)) = body {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        send(request).await
    }

    pub(crate) fn builder(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let method = Method::from_bytes(method.as_bytes()).expect("an HTTP method");
        self.http
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
            .header("user-agent", "test")
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<Value, ApiError> {
    let unanswered = |message| ApiError { code: 0, reason: "NoAnswer".into(), message };
    let (code, text) = exchange(request).await.map_err(unanswered)?;
    let body = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str()));
    if code < 300 {
        return Ok(body);
    }
    let reason = body["reason"].as_str().unwrap_or_default().into();
    Err(ApiError { code, reason, message: body["message"].as_str().unwrap_or(&text).into() })
}

/// The documents of a YAML stream, read as kubectl reads them (`mode: 0644`).
pub fn parse_yaml(text: &str) -> Vec<Value> {
    let documents =
        machinist_yaml::read(text.as_bytes()).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    documents.iter().map(machinist_yaml::Document::value).collect()
}
