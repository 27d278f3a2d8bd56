//! `/healthz` and `/readyz`, with controller-runtime's conventions.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::RwLock;

type Check = Box<dyn Fn() -> Result<(), String> + Send + Sync>;
type Parameters = Vec<(String, String)>;
type Reply = (StatusCode, String);

/// The checks behind the probes. Clones share them.
///
/// A check must answer at once. The reason for a failure is logged, and served only at the check's own path.
#[derive(Clone, Default)]
pub struct Health {
    liveness: Checks,
    readiness: Checks,
}

impl Health {
    /// Adds a check to `/healthz`. Fail it only for what a restart would mend, so never for an API outage.
    pub fn add_liveness(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.liveness.0.write().insert(name.to_owned(), Box::new(check));
    }

    /// Adds a check to `/readyz`.
    pub fn add_readiness(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.readiness.0.write().insert(name.to_owned(), Box::new(check));
    }

    /// The routes of both probes.
    pub fn router(&self) -> Router {
        self.liveness.routes("/healthz").merge(self.readiness.routes("/readyz"))
    }
}

#[derive(Clone, Default)]
struct Checks(Arc<RwLock<BTreeMap<String, Check>>>);

impl Checks {
    fn routes(&self, path: &str) -> Router {
        let (all, one) = (self.clone(), self.clone());
        let all = get(async move |Query(parameters): Query<Parameters>| all.run_all(&parameters));
        let one = get(async move |Path(name): Path<String>| one.run_one(&name));
        Router::new()
            .route(path, all.clone())
            .route(&format!("{path}/"), all)
            .route(&format!("{path}/{{name}}"), one)
    }

    fn run_all(&self, parameters: &Parameters) -> Reply {
        let values =
            |wanted: &'static str| parameters.iter().filter(move |(name, _)| name == wanted);
        let (mut report, mut failed) = (String::new(), false);
        for (name, check) in self.0.read().iter() {
            let excluded = values("exclude").any(|(_, excluded)| excluded.trim() == name);
            let _ = match (!excluded).then(check) {
                None => writeln!(report, "[+]{name} excluded: ok"),
                Some(Ok(())) => writeln!(report, "[+]{name} ok"),
                Some(Err(reason)) => {
                    tracing::debug!(check = name, reason, "a health check failed");
                    failed = true;
                    writeln!(report, "[-]{name} failed: reason withheld")
                }
            };
        }
        match (failed, values("verbose").next()) {
            (true, _) => (StatusCode::INTERNAL_SERVER_ERROR, report + "healthz check failed\n"),
            (false, Some(_)) => (StatusCode::OK, report + "healthz check passed\n"),
            (false, None) => (StatusCode::OK, "ok".into()),
        }
    }

    fn run_one(&self, name: &str) -> Reply {
        match self.0.read().get(name).map(|check| check()) {
            None => (StatusCode::NOT_FOUND, "404 page not found\n".into()),
            Some(Ok(())) => (StatusCode::OK, "ok".into()),
            Some(Err(reason)) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("internal server error: {reason}\n"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use axum::http::Request;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn probes_follow_controller_runtime() {
        let health = Health::default();
        health.add_liveness("ping", || Ok(()));
        health.add_readiness("ping", || Ok(()));
        health.add_readiness("cache", || Err("cold".into()));
        for (uri, status, body) in [
            ("/healthz", 200, "ok"),
            ("/healthz/", 200, "ok"),
            ("/healthz?verbose", 200, "[+]ping ok\nhealthz check passed\n"),
            (
                "/readyz",
                500,
                "[-]cache failed: reason withheld\n[+]ping ok\nhealthz check failed\n",
            ),
            ("/readyz?exclude=cache", 200, "ok"),
            (
                "/readyz?exclude=x&exclude=cache&verbose=1",
                200,
                "[+]cache excluded: ok\n[+]ping ok\nhealthz check passed\n",
            ),
            ("/readyz/ping", 200, "ok"),
            ("/readyz/cache", 500, "internal server error: cold\n"),
            ("/readyz/other", 404, "404 page not found\n"),
        ] {
            let response = health
                .router()
                .oneshot(Request::get(uri).body(Body::empty()).unwrap())
                .await
                .unwrap();
            assert_eq!(response.status(), status, "{uri}");
            assert_eq!(to_bytes(response.into_body(), 1024).await.unwrap(), body, "{uri}");
        }
    }
}
