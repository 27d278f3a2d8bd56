//! A loopback relay in front of a real API server, through which a test breaks the network.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use machinist_harness::Cluster;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Default)]
struct Route {
    upstream: Option<kube::Client>,
    /// Ends the open watches.
    closed: CancellationToken,
    /// Keeps the open watches open, with nothing on them.
    silenced: CancellationToken,
    expire_watches: bool,
    /// The answer while there is no upstream, if not 502.
    refusal: Option<StatusCode>,
    delay: Duration,
}

#[derive(Default)]
struct Shared {
    route: Route,
    requests: Vec<String>,
}

pub(super) struct Relay {
    shared: Arc<Mutex<Shared>>,
    url: String,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    pub(super) async fn to(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        let router = axum::Router::new().fallback(forward).with_state(Arc::clone(&shared));
        let server = tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        let relay = Self { shared, url, _server: AbortOnDropHandle::new(server) };
        relay.connect(cluster).await;
        relay
    }

    pub(super) fn config(&self) -> kube::Config {
        kube::Config::new(self.url.parse().unwrap())
    }

    /// Ends the open watches, and leads to `cluster` from now on.
    pub(super) async fn connect(&self, cluster: &Cluster) {
        let upstream = Some(cluster.kube_config().await.try_into().unwrap());
        self.reroute(Route { upstream, ..Route::default() });
    }

    /// Ends the open watches, and answers 502 from now on.
    pub(super) fn cut(&self) {
        self.reroute(Route::default());
    }

    /// As [`cut`](Self::cut), but answers 404, as an ingress does that has lost its route.
    pub(super) fn lose_route(&self) {
        self.reroute(Route { refusal: Some(StatusCode::NOT_FOUND), ..Route::default() });
    }

    pub(super) fn delay_requests(&self, delay: Duration) {
        self.shared.lock().route.delay = delay;
    }

    pub(super) fn silence_open_watches(&self) {
        std::mem::take(&mut self.shared.lock().route.silenced).cancel();
    }

    /// Ends every watch as a server does that no longer has the version asked for.
    pub(super) fn expire_watches(&self) {
        let upstream = self.shared.lock().route.upstream.clone();
        self.reroute(Route { upstream, expire_watches: true, ..Route::default() });
    }

    /// The method and URI of each request since the last call.
    pub(super) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().requests)
    }

    fn reroute(&self, route: Route) {
        std::mem::replace(&mut self.shared.lock().route, route).closed.cancel();
    }
}

async fn forward(State(shared): State<Arc<Mutex<Shared>>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    shared.lock().requests.push(format!("{} {}", head.method, head.uri));
    let route = shared.lock().route.clone();
    let Some(upstream) = route.upstream else {
        return route.refusal.unwrap_or(StatusCode::BAD_GATEWAY).into_response();
    };
    tokio::time::sleep(route.delay).await;
    let uri = head.uri.to_string();
    if route.expire_watches && uri.contains("watch=true") {
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410});
        return format!("{}\n", json!({"type": "ERROR", "object": status})).into_response();
    }
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let response = upstream.send(Request::from_parts(head, body.into())).await.unwrap();
    if !uri.contains("watch=true") {
        return response.map(Body::new);
    }
    response.map(|body| {
        let events =
            Body::new(body).into_data_stream().take_until(route.silenced.clone().cancelled_owned());
        let silence = futures::stream::pending().take_until(async move {
            if route.silenced.is_cancelled() {
                std::future::pending().await
            }
        });
        Body::from_stream(events.chain(silence).take_until(route.closed.cancelled_owned()))
    })
}
