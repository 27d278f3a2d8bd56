//! What the API server was asked, from its audit log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use crate::wait::eventually;

/// Longer than the pauses between the steps of a controller that is still at work.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// One request. A field that does not apply is empty.
#[derive(Clone, Debug)]
pub struct Request {
    /// The authenticated user's name.
    pub user: String,
    /// The User-Agent header.
    pub user_agent: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The path and query.
    pub uri: String,
    /// The resource, in the plural, as in `configmaps`.
    pub resource: String,
    /// The subresource, such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// When it arrived, in RFC 3339 to the microsecond, so these sort as text.
    pub received: String,
}

impl Request {
    /// Whether it asked for a change, which a dry run does not.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }

    /// Whether a manager at rest may send it: a watch, or a request for the lease.
    pub fn is_upkeep(&self) -> bool {
        self.verb == "watch" || self.resource == "leases"
    }

    fn parse(event: &Value) -> Self {
        let text = |pointer| {
            event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_string()
        };
        Self {
            user: text("/user/username"),
            user_agent: text("/userAgent"),
            verb: text("/verb"),
            uri: text("/requestURI"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
            received: text("/requestReceivedTimestamp"),
        }
    }
}

/// The requests since a point in time, except those of [`Api`](crate::Api) and of the control plane
/// itself. A request appears just after its answer is sent.
#[derive(Clone)]
pub struct Audit {
    path: PathBuf,
    offset: u64,
}

impl Audit {
    pub(crate) fn from_now(path: PathBuf) -> Self {
        Self { offset: fs::metadata(&path).map_or(0, |metadata| metadata.len()), path }
    }

    /// All requests, in the order answered.
    pub fn requests(&self) -> Vec<Request> {
        let mut file = File::open(&self.path).expect("the audit log");
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(self.offset))
            .and_then(|_| file.read_to_end(&mut bytes))
            .expect("the audit log");
        bytes
            .split(|&byte| byte == b'\n')
            // The first and last lines may be partial.
            .filter_map(|line| serde_json::from_slice::<Value>(line).ok())
            // A watch is logged when it opens, and again when it closes.
            .filter(|event| event["verb"] != "watch" || event["stage"] == "ResponseStarted")
            .map(|event| Request::parse(&event))
            .collect()
    }

    /// The requests whose User-Agent holds `text`.
    pub fn requests_by(&self, text: &str) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.user_agent.contains(text)).collect()
    }

    /// The writes, except those to a Lease.
    pub fn writes(&self) -> Vec<Request> {
        self.requests()
            .into_iter()
            .filter(|request| request.is_write() && !request.is_upkeep())
            .collect()
    }

    /// Waits for 2 s in which the only requests are watches and those for a Lease.
    pub async fn assert_at_rest(&self) {
        eventually("the API server gets no more requests", async || {
            let audit = Self::from_now(self.path.clone());
            sleep(QUIET_PERIOD).await;
            let work = audit.requests().into_iter().filter(|request| !request.is_upkeep());
            let lines: String = work
                .map(|request| format!("\n{} {} {}", request.code, request.verb, request.uri))
                .collect();
            if lines.is_empty() { Ok(()) } else { Err(lines) }
        })
        .await;
    }
}
