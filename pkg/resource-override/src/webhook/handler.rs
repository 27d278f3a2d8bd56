//! Answers one HTTP request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use kube::ResourceExt;
use machinist_runtime::{ControllerContext, Recorder};

use super::metrics::WebhookMetrics;
use super::review::{Refusal, Review};
use super::scope::Sources;
use crate::mutation::Mutation;
use crate::names::WEBHOOK_PATH;
use crate::watched::NamespacedPolicy;

/// Twice what an API server takes as an object, and a little more: an update's review holds two.
const LARGEST_BODY: usize = 7 << 20;
const CONFLICT_REPORT_PERIOD: Duration = Duration::from_secs(60);

struct Handler {
    sources: Sources,
    metrics: WebhookMetrics,
    recorder: Recorder,
}

pub(super) fn router(context: &ControllerContext) -> prometheus::Result<Router> {
    let handler = Handler {
        sources: Sources::new(context),
        metrics: WebhookMetrics::register(context.metrics())?,
        recorder: context.unfenced_recorder(super::NAME),
    };
    Ok(Router::new().route(WEBHOOK_PATH, post(handle)).with_state(Arc::new(handler)))
}

async fn handle(State(handler): State<Arc<Handler>>, request: Request) -> Response {
    let in_flight = handler.metrics.begin();
    let response = match handler.answer(request).await {
        Ok(answer) => ([(CONTENT_TYPE, "application/json")], answer).into_response(),
        Err(failure) => failure.into_response(),
    };
    in_flight.end(response.status());
    response
}

impl Handler {
    async fn answer(&self, mut request: Request) -> Result<Vec<u8>, (StatusCode, String)> {
        DefaultBodyLimit::max(LARGEST_BODY).apply(&mut request);
        let body =
            Bytes::from_request(request, &()).await.map_err(|failure| match failure.status() {
                code @ StatusCode::PAYLOAD_TOO_LARGE => (code, "the body is over 7 MiB\n".into()),
                code => (code, failure.body_text()),
            })?;
        let review = Review::parse(&body).map_err(|cause| {
            (
                StatusCode::BAD_REQUEST,
                format!("the body is no AdmissionReview: {:.300}\n", cause.to_string()),
            )
        })?;
        let verdict = self.review(&review).await;
        self.metrics.count_review(verdict.as_ref().ok());
        review
            .answer(verdict)
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    async fn review(&self, review: &Review<'_>) -> Result<Mutation, Refusal> {
        let Some(pod) = review.new_pod()? else { return Ok(Mutation::default()) };
        let namespace = &*review.namespace.0;
        let scope = self.sources.scope(namespace, &pod).await?;
        let decision = scope.decide(&pod);
        tracing::debug!(namespace, mutation = ?decision.mutation, "reviewed a pod");
        if let [winner, losers @ ..] = &decision.matching[..]
            && review.dry_run != Some(true)
        {
            losers.iter().for_each(|loser| self.report_conflict(loser, winner));
        }
        Ok(decision.mutation)
    }

    fn report_conflict(&self, loser: &NamespacedPolicy, winner: &NamespacedPolicy) {
        let mut reported = loser.conflict_reported.lock();
        if reported.is_none_or(|at| at.elapsed() > CONFLICT_REPORT_PERIOD) {
            *reported = Some(Instant::now());
            let note = format!(
                "a new pod was also selected by {}, which comes first by name and was used",
                winner.name_any()
            );
            self.recorder.warning(loser, "OverrideConflict", note);
        }
    }
}
