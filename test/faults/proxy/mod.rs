//! Stands between managers and the real API server and registry. It records what passes, checks
//! the invariants, and injects the faults.

mod call;
mod ledger;
mod trap;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use machinist_harness::{Cluster, http_client};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(crate) use self::call::Call;
pub(crate) use self::ledger::{Counts, Ledger, Watched};
pub(crate) use self::trap::{Aim, Effect, Trap};
pub(crate) use self::watch::{Trouble, WatchFault};
use crate::invariants::Invariants;
use crate::store::Store;

/// A reply, or why the connection closes without one.
type ProxyResult = Result<Response, String>;

/// The state of one manager's connection to the servers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Line {
    /// Requests and events wait until the line is mended.
    pub(crate) is_cut: bool,
    /// The same, for those about the Lease only.
    pub(crate) is_lease_cut: bool,
    /// The year that its clock seems to show, in the Lease that it writes.
    pub(crate) year: Option<&'static str>,
}

pub(crate) struct Proxy {
    http: reqwest::Client,
    api_url: String,
    registry_url: String,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) invariants: Invariants,
    trap: Mutex<Option<Arc<Trap>>>,
    watch_fault: Mutex<Option<Arc<WatchFault>>>,
    lines: tokio::sync::watch::Sender<HashMap<usize, Line>>,
    pub(crate) closed: CancellationToken,
}

impl Proxy {
    pub(crate) fn new(cluster: &Cluster, store: &Store) -> Arc<Self> {
        Arc::new(Self {
            http: http_client(Some(&cluster.ca_pem())),
            api_url: cluster.url().into(),
            registry_url: format!("http://{}", store.registry.host()),
            ledger: Mutex::new(Ledger::new()),
            invariants: Invariants::new(cluster, store),
            trap: Mutex::default(),
            watch_fault: Mutex::default(),
            lines: Default::default(),
            closed: CancellationToken::new(),
        })
    }

    /// Opens a port for one manager, and gives its URL.
    pub(crate) async fn listen(self: &Arc<Self>, manager: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, proxy) = (format!("http://{}", listener.local_addr().unwrap()), self.clone());
        self.spawn(async move {
            loop {
                let (socket, _) = listener.accept().await.unwrap();
                let _ = socket.set_nodelay(true);
                let handler = proxy.clone();
                let service = service_fn(move |request| handler.clone().accept(manager, request));
                proxy.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        url
    }

    pub(crate) fn set_trap(&self, aim: Aim, effect: Effect) -> Arc<Trap> {
        self.trap.lock().insert(Arc::new(Trap::new(aim, effect))).clone()
    }

    pub(crate) fn set_watch_fault(&self, resource: &str, trouble: Trouble) -> Arc<WatchFault> {
        self.note(&format!("watches of {resource}: {trouble:?}"));
        let (resource, has_struck, lifted) = (resource.into(), false.into(), Default::default());
        let fault = Arc::new(WatchFault { resource, trouble, has_struck, lifted });
        self.watch_fault.lock().insert(fault).clone()
    }

    pub(crate) fn set_line(&self, manager: usize, line: Line) {
        self.lines.send_modify(|lines| _ = lines.insert(manager, line));
    }

    pub(crate) fn note(&self, line: &str) {
        self.ledger.lock().note(line);
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(work))
    }

    /// Handles a request in its own task, so that the request outlives its sender.
    async fn accept(self: Arc<Self>, manager: usize, request: Request<Incoming>) -> ProxyResult {
        let (arrived, (head, body)) = (Instant::now(), request.into_parts());
        let body = to_bytes(Body::new(body), usize::MAX).await.map_err(|e| e.to_string())?;
        let handled = self.spawn(self.clone().handle(Call::new(manager, head, body, arrived)));
        handled.await.unwrap().unwrap_or(Err("the run is over".into()))
    }

    async fn handle(self: Arc<Self>, call: Call) -> ProxyResult {
        self.invariants.on_arrival(&call);
        let trap = self.trap.lock().clone();
        let position = {
            let mut ledger = self.ledger.lock();
            ledger.note_activity(&call, Duration::ZERO);
            ledger.note_start(&call)
        };
        let catching = |is_early: bool, position: Option<usize>| {
            let trap = trap.as_deref().filter(|trap| trap.effect.is_early() == is_early)?;
            trap.catches(&call, position?).then(|| self.note_strike(trap, &call))?;
            Some(trap)
        };
        match catching(true, position) {
            Some(Trap { effect: Effect::Refuse(code), .. }) => {
                self.ledger.lock().note_end(&call, false);
                return Ok(trap::refusal(&call, *code));
            }
            Some(trap) => trap.released.cancelled().await,
            None => {}
        }
        self.wait_for_line(&call).await;

        if call.parameter("watch").is_some() {
            let reply = self.send(&call).await?;
            return Ok(head_of(&reply).map(|()| self.relay_watch(call, reply)));
        }
        self.ledger.lock().unanswered += usize::from(!call.is_for_lease());
        let reply = self.exchange(&call).await;
        self.ledger.lock().unanswered -= usize::from(!call.is_for_lease());
        let has_succeeded = reply.as_ref().is_ok_and(|reply| reply.status().is_success());
        let position = self.ledger.lock().note_end(&call, has_succeeded);
        match catching(false, position) {
            None => Ok(reply?.map(Body::from)),
            Some(trap) if trap.effect == Effect::Withhold => {
                trap.released.cancelled().await;
                Err("the reply is lost".into())
            }
            Some(trap) => Ok(reply?.map(|body| trap.damage(body))),
        }
    }

    async fn exchange(&self, call: &Call) -> Result<Response<axum::body::Bytes>, String> {
        let reply = self.send(call).await?;
        let (head, status) = (head_of(&reply), reply.status());
        let body = reply.bytes().await.map_err(|error| error.to_string())?;
        let mut stored = Value::Null;
        if call.is_write() && status.is_success() && call.parameter("dryRun").is_none() {
            stored = serde_json::from_slice(&body).unwrap_or_default();
            self.invariants.after(call, &stored).await;
        }

        let mut ledger = self.ledger.lock();
        ledger.note_activity(call, Duration::ZERO);
        let path = call.head.uri.path();
        if status == 201 {
            ledger.note_creation(call, &stored["metadata"]);
        }
        if call.is_write() && !(call.is_for_lease() && status == 200) {
            let name = stored["reason"].as_str().or(path.rsplit('/').next()).unwrap();
            ledger.note(&format!("manager {}: {} {name}: {status}", call.manager, call.label));
        }
        Ok(head.map(|()| body))
    }

    async fn send(&self, call: &Call) -> Result<reqwest::Response, String> {
        let server = if call.is_for_registry() { &self.registry_url } else { &self.api_url };
        let url = format!("{server}{}", call.head.uri.path_and_query().unwrap());
        let (mut headers, mut body) = (call.head.headers.clone(), call.body.clone());
        let year = self.lines.borrow().get(&call.manager).and_then(|line| line.year);
        if let Some(year) = year.filter(|_| call.is_for_lease() && call.is_write()) {
            let mut lease: Value = serde_json::from_slice(&body).unwrap();
            let time = lease["spec"]["renewTime"].as_str().unwrap();
            lease["spec"]["renewTime"] = format!("{year}{}", &time[year.len()..]).into();
            body = lease.to_string().into();
        }
        headers.remove("transfer-encoding");
        headers.insert("content-length", body.len().into());
        let request = self.http.request(call.head.method.clone(), url).headers(headers).body(body);
        request.send().await.map_err(|error| error.to_string())
    }

    async fn wait_for_line(&self, call: &Call) {
        let is_cut = |line: &Line| line.is_cut || line.is_lease_cut && call.is_for_lease();
        let mut lines = self.lines.subscribe();
        let _ = lines.wait_for(|lines| !lines.get(&call.manager).is_some_and(is_cut)).await;
    }

    fn note_strike(&self, trap: &Trap, call: &Call) {
        self.note(&format!("manager {}: {}: {:?}", call.manager, call.label, trap.effect));
    }
}

fn head_of(reply: &reqwest::Response) -> Response<()> {
    let mut head = Response::new(());
    *head.status_mut() = reply.status();
    *head.headers_mut() = reply.headers().clone();
    head.headers_mut().remove("transfer-encoding");
    head
}
