//! Stands between managers and agents, and the real API server, the registry and the hosts. It
//! records what passes, checks the invariants, and injects the faults.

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

pub(crate) use self::call::{Call, Sender};
pub(crate) use self::ledger::{Counts, Ledger, Watched};
pub(crate) use self::trap::{Aim, Effect, Trap};
pub(crate) use self::watch::{Trouble, WatchFault};
use crate::invariants::Invariants;
use crate::nodes::Machine;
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

    /// Opens a port for one sender, and gives its URL.
    pub(crate) async fn listen(self: &Arc<Self>, sender: Sender) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, proxy) = (format!("http://{}", listener.local_addr().unwrap()), self.clone());
        self.spawn(async move {
            loop {
                let (socket, _) = listener.accept().await.unwrap();
                let _ = socket.set_nodelay(true);
                let (handler, sender) = (proxy.clone(), sender.clone());
                let service =
                    service_fn(move |request| handler.clone().accept(sender.clone(), request));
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
    async fn accept(self: Arc<Self>, sender: Sender, request: Request<Incoming>) -> ProxyResult {
        let (arrived, (head, body)) = (Instant::now(), request.into_parts());
        let body = to_bytes(Body::new(body), usize::MAX).await.map_err(|e| e.to_string())?;
        let handled = self.spawn(self.clone().handle(Call::new(sender, head, body, arrived)));
        handled.await.unwrap().unwrap_or(Err("the run is over".into()))
    }

    async fn handle(self: Arc<Self>, call: Call) -> ProxyResult {
        self.invariants.on_arrival(&call).await;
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
            Some(trap) if trap.effect == Effect::Discard => {
                self.ledger.lock().note_end(&call, false);
                trap.released.cancelled().await;
                return Err("the request is lost".into());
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
        let (head, body) = match call.host() {
            Some(machine) => (run_on_host(machine, call).await, Default::default()),
            None => {
                let reply = self.send(call).await?;
                (head_of(&reply), reply.bytes().await.map_err(|error| error.to_string())?)
            }
        };
        let status = head.status();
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
            ledger.note(&format!(
                "{}: {} {name}{}: {status}",
                call.sender,
                call.label,
                summary(&stored)
            ));
        }
        Ok(head.map(|()| body))
    }

    async fn send(&self, call: &Call) -> Result<reqwest::Response, String> {
        let server = if call.is_for_registry() { &self.registry_url } else { &self.api_url };
        let url = format!("{server}{}", call.head.uri.path_and_query().unwrap());
        let (mut headers, mut body) = (call.head.headers.clone(), call.body.clone());
        let year = call.manager().and_then(|id| self.lines.borrow().get(&id)?.year);
        if let Some(year) = year.filter(|_| call.is_for_lease() && call.is_write()) {
            let mut lease: Value = serde_json::from_slice(&body).unwrap();
            // The second Lease, which marks that there has been a leader, has no time.
            if let Some(Value::String(time)) = lease.pointer_mut("/spec/renewTime") {
                time.replace_range(..year.len(), year);
            }
            body = lease.to_string().into();
        }
        headers.remove("transfer-encoding");
        headers.insert("content-length", body.len().into());
        let request = self.http.request(call.head.method.clone(), url).headers(headers).body(body);
        request.send().await.map_err(|error| error.to_string())
    }

    async fn wait_for_line(&self, call: &Call) {
        let is_cut = |line: &Line| line.is_cut || line.is_lease_cut && call.is_for_lease();
        let (Some(manager), mut lines) = (call.manager(), self.lines.subscribe()) else { return };
        let _ = lines.wait_for(|lines| !lines.get(&manager).is_some_and(is_cut)).await;
    }

    fn note_strike(&self, trap: &Trap, call: &Call) {
        if let Sender::Agent(machine) = &call.sender {
            *machine.has_had_trouble.lock() = true;
        }
        self.note(&format!("{}: {}: {:?}", call.sender, call.label, trap.effect));
    }
}

/// Runs the program that a host has forwarded a call of. The body has an argument on each line.
async fn run_on_host(machine: &Machine, call: &Call) -> Response<()> {
    let mut command = tokio::process::Command::new(machine.real(&call.resource));
    let output = command.args(String::from_utf8_lossy(&call.body).lines()).output().await;
    let has_succeeded = output.is_ok_and(|output| output.status.success());
    Response::builder().status(if has_succeeded { 200 } else { 500 }).body(()).unwrap()
}

/// How far a MachineOSNode is, for the report of a failure.
fn summary(stored: &Value) -> String {
    let fields =
        ["spec/step", "spec/waitingFor/reason", "spec/request/action", "status/attempt/state"];
    let words = fields.iter().filter_map(|field| stored.pointer(&format!("/{field}"))?.as_str());
    words.flat_map(|word| [" ", word]).collect()
}

fn head_of(reply: &reqwest::Response) -> Response<()> {
    let mut head = Response::new(());
    *head.status_mut() = reply.status();
    *head.headers_mut() = reply.headers().clone();
    head.headers_mut().remove("transfer-encoding");
    head
}
