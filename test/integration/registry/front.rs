//! A loopback server that stands before a real registry, and misbehaves on request.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use machinist_harness::http_client;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// A request that reached the front.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub method: String,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub(crate) fn is(&self, method: &str, part: &str) -> bool {
        self.method == method && self.target.contains(part)
    }

    pub(crate) fn is_write(&self) -> bool {
        !matches!(self.method.as_str(), "GET" | "HEAD")
    }

    /// A header's value, or `""`.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// What to do with a request.
pub(crate) enum Act {
    Pass,
    /// Answer in the registry's place.
    Answer(Response),
    /// Pass on another request instead.
    PassAs(Seen),
    /// Pass it on, and edit the body of the reply.
    Edit(fn(&mut Vec<u8>)),
    /// Pass it on, and end the reply after this much of its body.
    Cut(usize),
    /// Pass it on, and fall silent after this much of the reply's body.
    Stall(usize),
    /// Pass it on, and answer as a gateway that heard nothing back.
    LoseReply,
    /// Pass it on once the token is cancelled.
    HoldUntil(CancellationToken),
    /// Never answer.
    Hang,
}

impl Act {
    pub(crate) fn answer(
        status: u16,
        headers: &[(&'static str, &str)],
        body: impl Into<Body>,
    ) -> Self {
        let mut response = (StatusCode::from_u16(status).unwrap(), body.into()).into_response();
        for (name, value) in headers {
            response.headers_mut().append(*name, value.parse().unwrap());
        }
        Self::Answer(response)
    }

    pub(crate) fn status(status: u16) -> Self {
        Self::answer(status, &[], "")
    }

    pub(crate) fn endless() -> Self {
        let chunks = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).map(Ok::<_, std::io::Error>);
        Self::answer(200, &[], Body::from_stream(chunks))
    }

    pub(crate) fn redirect(url: &str) -> Self {
        Self::answer(307, &[("location", url)], "")
    }
}

type Rule = Box<dyn FnMut(&Seen) -> Act + Send>;

pub(crate) struct Front {
    pub host: String,
    state: Arc<Mutex<(Rule, Vec<Seen>)>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Front {
    /// Passes everything to the plain registry at `upstream`, until it is given a rule.
    pub(crate) async fn before(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new((Box::new(|_: &Seen| Act::Pass) as Rule, Vec::new())));
        let (shared, upstream, http) = (state.clone(), upstream.to_owned(), http_client(None));
        let router = Router::new().fallback(move |request: Request| async move {
            let (head, body) = request.into_parts();
            let Ok(body) = to_bytes(body, usize::MAX).await else {
                return StatusCode::BAD_REQUEST.into_response();
            };
            let target = head.uri.path_and_query().unwrap().to_string();
            let seen =
                Seen { method: head.method.to_string(), target, headers: head.headers, body };
            let act = {
                let (rule, log) = &mut *shared.lock();
                log.push(seen.clone());
                rule(&seen)
            };
            perform(&http, &upstream, seen, act).await
        });
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Self { host, state, _server: AbortOnDropHandle::new(server) }
    }

    /// A server with nothing behind it.
    pub(crate) async fn serving(rule: impl FnMut(&Seen) -> Act + Send + 'static) -> Self {
        let front = Self::before("").await;
        front.rule(rule);
        front
    }

    pub(crate) fn rule(&self, rule: impl FnMut(&Seen) -> Act + Send + 'static) {
        self.state.lock().0 = Box::new(rule);
    }

    /// Does `act` to the first `times` requests with this method and this in their target.
    pub(crate) fn on(
        &self,
        method: &'static str,
        part: &str,
        mut times: usize,
        act: impl Fn() -> Act + Send + 'static,
    ) {
        let part = part.to_owned();
        self.rule(move |seen| {
            if times == 0 || !seen.is(method, &part) {
                return Act::Pass;
            }
            times -= 1;
            act()
        });
    }

    pub(crate) fn count(&self, method: &str, part: &str) -> usize {
        self.state.lock().1.iter().filter(|seen| seen.is(method, part)).count()
    }

    /// The requests since the last call.
    pub(crate) fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.state.lock().1)
    }
}

async fn perform(http: &reqwest::Client, upstream: &str, seen: Seen, act: Act) -> Response {
    let (seen, act) = match act {
        Act::Answer(response) => return response,
        Act::Hang => return std::future::pending().await,
        Act::HoldUntil(release) => {
            release.cancelled().await;
            (seen, Act::Pass)
        }
        Act::PassAs(other) => (other, Act::Pass),
        act => (seen, act),
    };
    // The Host header goes along, so that the registry's links lead back here.
    let request =
        http.request(seen.method.parse().unwrap(), format!("http://{upstream}{}", seen.target));
    let reply = request.headers(seen.headers).body(seen.body).send().await.unwrap();
    let (status, mut headers) = (reply.status(), reply.headers().clone());
    let mut bytes = Vec::from(reply.bytes().await.unwrap());
    let start = |length| stream::iter([Ok::<_, std::io::Error>(bytes[..length].to_vec())]);
    let body = match act {
        Act::LoseReply => return StatusCode::BAD_GATEWAY.into_response(),
        Act::Stall(length) => Body::from_stream(start(length).chain(stream::pending())),
        Act::Cut(length) => {
            // Without a stated length, the reply ends cleanly but short.
            headers.remove("content-length");
            Body::from_stream(start(length))
        }
        Act::Edit(edit) => {
            headers.remove("content-length");
            edit(&mut bytes);
            bytes.into()
        }
        _ => bytes.into(),
    };
    (status, headers, body).into_response()
}
