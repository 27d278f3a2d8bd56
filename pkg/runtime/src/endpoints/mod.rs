//! What the process serves over HTTP.

mod authorization;
mod health;
mod server;
mod tls;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

pub(crate) use self::authorization::require_authorization;
pub use self::health::Health;
pub use self::server::Server;
pub use self::tls::{ServingCertificate, TlsOptions};
use crate::Metrics;

pub(crate) fn metrics_router(metrics: Metrics) -> Router {
    let scrape = async move || match metrics.encode() {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Router::new().route("/metrics", get(scrape))
}
