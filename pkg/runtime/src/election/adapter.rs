//! A tower service between kube-leader-election and the API server, which makes that crate safe.
//!
//! As it ships, the crate patches without a resourceVersion, so two candidates both win. It also
//! compares `renewTime` with the local wall clock, and fails on a Lease that lacks a field.
//! The adapter relies on the order of the crate's requests, so the crate's version is pinned.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::Value;
use tower::BoxError;

use super::marker::Marker;
use super::observed::ObservedLease;
use crate::Leadership;

/// Whether a candidate may take the Lease, by our monotonic clock.
enum Tenure {
    Free,
    Held,
}

pub(super) struct LeaseAdapter {
    pub(super) inner: Client,
    pub(super) observed: Arc<Mutex<ObservedLease>>,
    pub(super) leadership: Leadership,
    pub(super) marker: Arc<Marker>,
    /// The version that the crate last read, and so decided on.
    pub(super) version_read: Mutex<Option<String>>,
    /// The Lease as we last wrote it, used to answer the crate's next read without a request. If it
    /// is outdated, the server refuses the patch that follows.
    pub(super) presumed: Arc<Mutex<Option<Lease>>>,
}

impl LeaseAdapter {
    pub(super) fn into_client(self) -> Client {
        let adapter = Arc::new(self);
        Client::new(tower::service_fn(move |request| Arc::clone(&adapter).call(request)), "")
    }

    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        match *request.method() {
            Method::GET => self.read(request).await,
            Method::PATCH => Ok(self.inner.send(self.with_precondition(request).await?).await?),
            _ => Ok(self.inner.send(request).await?),
        }
    }

    async fn read(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if let Some(lease) = self.presumed.lock().take() {
            return self.answer(lease, Tenure::Held);
        }
        let response = self.inner.send(request).await?;
        if response.status() == StatusCode::NOT_FOUND {
            self.ask_whether_deleted().await;
        }
        let lease: Option<Lease> = match response.status() {
            StatusCode::OK => serde_json::from_slice(&response.into_body().collect_bytes().await?)?,
            StatusCode::NOT_FOUND if self.may_create() => return Ok(response),
            StatusCode::NOT_FOUND => None,
            _ => return Ok(response),
        };
        let mut observed = self.observed.lock();
        observed.see(lease.as_ref());
        let tenure =
            if lease.is_some() && observed.is_free() { Tenure::Free } else { Tenure::Held };
        self.answer(lease.unwrap_or_default(), tenure)
    }

    fn answer(&self, lease: Lease, tenure: Tenure) -> Result<Response<Body>, BoxError> {
        self.version_read.lock().clone_from(&lease.metadata.resource_version);
        Ok(Response::new(serde_json::to_vec(&as_judged(lease, tenure))?.into()))
    }

    /// A Lease that we have never seen may have been deleted just before we started.
    async fn ask_whether_deleted(&self) {
        let is_unknown = self.observed.lock().is_unknown();
        if is_unknown && !self.marker.place().await {
            self.observed.lock().presume_deleted();
        }
    }

    /// A leader restores its deleted Lease at once; everyone else waits until it would have expired.
    fn may_create(&self) -> bool {
        let mut observed = self.observed.lock();
        observed.see(None);
        observed.is_free() || self.leadership.is_leading()
    }

    async fn with_precondition(&self, request: Request<Body>) -> Result<Request<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let mut patch: Value = serde_json::from_slice(&body.collect_bytes().await?)?;
        let version =
            self.version_read.lock().take().ok_or("the Lease was not read before this patch")?;
        patch["metadata"]["resourceVersion"] = version.into();
        Ok(Request::from_parts(head, serde_json::to_vec(&patch)?.into()))
    }
}

/// Fills in the fields that the crate needs. Sets `renewTime` far in the past or the future, so
/// that the crate agrees with `tenure` whatever the wall clock says.
fn as_judged(lease: Lease, tenure: Tenure) -> Lease {
    let spec = lease.spec.unwrap_or_default();
    let renewed = match tenure {
        Tenure::Free => Timestamp::UNIX_EPOCH,
        Tenure::Held => Timestamp::now() + SignedDuration::from_hours(24 * 365),
    };
    let spec = LeaseSpec {
        holder_identity: Some(spec.holder_identity.unwrap_or_default()),
        // The crate adds one, which must not overflow.
        lease_transitions: Some(spec.lease_transitions.unwrap_or(0).min(i32::MAX - 1)),
        lease_duration_seconds: Some(0),
        renew_time: Some(MicroTime(renewed)),
        ..spec
    };
    Lease { metadata: lease.metadata, spec: Some(spec) }
}
