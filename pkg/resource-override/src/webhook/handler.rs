//! Answers one HTTP request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use kube::ResourceExt;
use machinist_runtime::{ControllerContext, Recorder};
use machinist_sizing::{EXEMPT_NAMESPACES, Operation, SizingPlan, choose_policy};
use tower::{ServiceExt, service_fn};

use super::byte_limit::{ByteLimit, LARGEST_BODY};
use super::metrics::WebhookMetrics;
use super::review::{AdmissionRequest, Denial, Mutation};
use super::scope::RuleSources;
use crate::names::WEBHOOK_PATH;
use crate::watched::NamespacedPolicy;

const CONFLICT_REPORT_PERIOD: Duration = Duration::from_secs(60);

struct Reviewer {
    sources: RuleSources,
    metrics: WebhookMetrics,
    recorder: Recorder,
}

pub(super) fn router(context: &ControllerContext) -> prometheus::Result<Router> {
    let handler = Arc::new(Reviewer {
        sources: RuleSources::new(context),
        metrics: WebhookMetrics::register(context.metrics())?,
        recorder: context.unfenced_recorder(super::NAME),
    });
    let inner = Arc::clone(&handler);
    let limited = ByteLimit::new(service_fn(move |request| Arc::clone(&inner).answer(request)));
    // The metrics include the wait for room.
    let handle = move |request: Request| async move {
        let in_flight = handler.metrics.begin();
        let answer = limited.oneshot(request).await;
        let response = answer.map(|it| ([(CONTENT_TYPE, "application/json")], it)).into_response();
        in_flight.end(response.status());
        response
    };
    Ok(Router::new().route(WEBHOOK_PATH, post(handle)))
}

impl Reviewer {
    async fn answer(
        self: Arc<Self>,
        mut request: Request,
    ) -> Result<Vec<u8>, (StatusCode, String)> {
        DefaultBodyLimit::max(LARGEST_BODY as usize).apply(&mut request);
        let body =
            Bytes::from_request(request, &()).await.map_err(|failure| match failure.status() {
                code @ StatusCode::PAYLOAD_TOO_LARGE => (code, "the body is over 7 MiB\n".into()),
                code => (code, failure.body_text()),
            })?;
        let review = AdmissionRequest::parse(&body).map_err(|cause| {
            (
                StatusCode::BAD_REQUEST,
                format!("the body is no AdmissionReview: {:.300}\n", cause.to_string()),
            )
        })?;
        let verdict = if review.is_probe() {
            Ok(Mutation::answer_to_probe())
        } else {
            let verdict = self.review(&review).await;
            self.metrics.count_review(verdict.as_ref().ok());
            verdict
        };
        review
            .answer(verdict)
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }

    async fn review(&self, review: &AdmissionRequest<'_>) -> Result<Mutation, Denial> {
        let Some((pod, former)) = review.pods()? else { return Ok(Mutation::default()) };
        let namespace = &*review.namespace.0;
        if EXEMPT_NAMESPACES.contains(&namespace) {
            return Ok(Mutation::default());
        }
        let scope = self.sources.scope(namespace, &pod).await?;
        let (true, Some(cluster)) = (scope.is_opted_in, scope.cluster) else {
            return Ok(Mutation::default());
        };
        let (policy, matching) = choose_policy(&pod, cluster, &scope.overrides, |it| &it.spec);
        let operation = former.as_ref().map_or(Operation::Create, Operation::Resize);
        let plan = SizingPlan::new(&pod, operation, &policy, &scope.bounds);

        if former.is_none() && review.dry_run != Some(true) {
            self.metrics.count_requests(&plan);
            if let [winner, losers @ ..] = &matching[..] {
                losers.iter().for_each(|loser| self.report_conflict(loser, winner));
            }
        }
        let mutation = Mutation { patch: plan.patch(), warnings: plan.warnings };
        tracing::debug!(namespace, ?mutation, "reviewed a pod");
        Ok(mutation)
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
