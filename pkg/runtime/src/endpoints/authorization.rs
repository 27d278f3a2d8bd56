//! Lets the API server decide who may scrape: a TokenReview, then a SubjectAccessReview.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::Writer;

const TOKEN_TTL: Duration = Duration::from_secs(60);
const ALLOWED_TTL: Duration = Duration::from_secs(5 * 60);
const DENIED_TTL: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 1024;

pub(crate) fn require_authorization(router: Router, writer: Writer) -> Router {
    let reviewer = Arc::new(Reviewer {
        writer,
        users: Remembered::default(),
        verdicts: Remembered::default(),
    });
    router.route_layer(middleware::from_fn(move |request, next| {
        Arc::clone(&reviewer).admit(request, next)
    }))
}

#[derive(Deserialize)]
struct Review {
    status: Verdict,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    authenticated: bool,
    user: Value,
    allowed: bool,
}

struct Reviewer {
    writer: Writer,
    /// By the token's hash, so that no token is kept.
    users: Remembered<[u8; 32], Option<Value>>,
    verdicts: Remembered<String, bool>,
}

impl Reviewer {
    async fn admit(self: Arc<Self>, request: Request, next: Next) -> Response {
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header.and_then(|value| value.split_once(' '));
        let token = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        match self.judge(token.unwrap_or_default(), request.uri().path()).await {
            Ok(StatusCode::OK) => next.run(request).await,
            Ok(refusal) => {
                (refusal, refusal.canonical_reason().unwrap_or_default()).into_response()
            }
            Err(error) => {
                tracing::warn!(%error, "cannot review a request for metrics");
                (StatusCode::INTERNAL_SERVER_ERROR, "the API server could not review this request")
                    .into_response()
            }
        }
    }

    async fn judge(&self, token: &str, path: &str) -> kube::Result<StatusCode> {
        let user = if token.is_empty() { None } else { self.authenticate(token).await? };
        Ok(match user {
            None => StatusCode::UNAUTHORIZED,
            Some(user) if self.may_get(&user, path).await? => StatusCode::OK,
            Some(_) => StatusCode::FORBIDDEN,
        })
    }

    async fn authenticate(&self, token: &str) -> kube::Result<Option<Value>> {
        let hash = Sha256::digest(token).into();
        if let Some(user) = self.users.get(&hash) {
            return Ok(user);
        }
        let Review { status } = self
            .writer
            .create::<TokenReview>(&json!({"spec": {"token": token}}))
            .await?
            .decode()?;
        let user = status.authenticated.then_some(status.user);
        self.users.insert(hash, user.clone(), TOKEN_TTL);
        Ok(user)
    }

    async fn may_get(&self, user: &Value, path: &str) -> kube::Result<bool> {
        let review = json!({"spec": {
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"verb": "get", "path": path},
        }});
        let question = review.to_string();
        if let Some(allowed) = self.verdicts.get(&question) {
            return Ok(allowed);
        }
        let Review { status } =
            self.writer.create::<SubjectAccessReview>(&review).await?.decode()?;
        self.verdicts.insert(
            question,
            status.allowed,
            if status.allowed { ALLOWED_TTL } else { DENIED_TTL },
        );
        Ok(status.allowed)
    }
}

struct Remembered<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Remembered<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Remembered<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.0
            .lock()
            .get(key)
            .filter(|(_, expiry)| Instant::now() < *expiry)
            .map(|(value, _)| value.clone())
    }

    fn insert(&self, key: K, value: V, ttl: Duration) {
        let mut entries = self.0.lock();
        // Bound the cache, since callers can send any number of different tokens.
        if entries.len() >= MOST_REMEMBERED {
            entries.clear();
        }
        entries.insert(key, (value, Instant::now() + ttl));
    }
}
