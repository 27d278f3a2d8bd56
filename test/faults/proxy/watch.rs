//! Watches, and the faults that strike all of one kind's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::body::Body;
use futures::{TryStreamExt, stream};
use serde_json::json;
use tokio::io::AsyncBufReadExt;
use tokio::sync::mpsc;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Call, Proxy};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    /// Each event arrives this much later.
    Lag(Duration),
    /// No event arrives until lifted. Then the connection breaks.
    Dropped,
    /// No event arrives until lifted. Then the server says 410, so they are lost for good.
    Expired,
    /// One connection stays open, and carries nothing ever again.
    Silent,
}

pub(crate) struct WatchFault {
    pub(super) resource: String,
    pub(super) trouble: Trouble,
    pub(super) has_struck: AtomicBool,
    pub(crate) lifted: CancellationToken,
}

impl WatchFault {
    pub(crate) fn has_struck(&self) -> bool {
        self.has_struck.load(Ordering::Relaxed)
    }
}

struct Event {
    line: String,
    arrived: Instant,
    fault: Option<Arc<WatchFault>>,
}

impl Proxy {
    pub(super) fn relay_watch(self: Arc<Self>, call: Call, reply: reqwest::Response) -> Body {
        self.ledger.lock().note_watch(&call);
        let (call, (sender, events)) = (Arc::new(call), mpsc::unbounded_channel());
        let (proxy, watch) = (self.clone(), call.clone());
        let reader = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut lines =
                StreamReader::new(reply.bytes_stream().map_err(io::Error::other)).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                let _ = sender.send(proxy.receive(&watch, line + "\n"));
            }
        }));
        Body::from_stream(stream::unfold((events, reader), move |(mut events, reader)| {
            let (proxy, call) = (self.clone(), call.clone());
            async move {
                let line = events.recv().await?.deliver().await;
                proxy.wait_for_line(&call).await;
                Some((line, (events, reader)))
            }
        }))
    }

    fn receive(&self, watch: &Call, line: String) -> Event {
        let mut event = Event { line, arrived: Instant::now(), fault: None };
        if event.line.starts_with(r#"{"type":"BOOKMARK""#) {
            return event;
        }
        let resource = watch.sender.qualify(&watch.resource);
        event.fault = self.watch_fault.lock().clone().filter(|fault| {
            let strikes = fault.resource == resource && !fault.lifted.is_cancelled();
            strikes
                && !(fault.has_struck.swap(true, Ordering::Relaxed)
                    && fault.trouble == Trouble::Silent)
        });
        let delay = match event.fault.as_ref().map(|fault| fault.trouble) {
            Some(Trouble::Lag(lag)) => lag,
            _ => Duration::ZERO,
        };
        let mut ledger = self.ledger.lock();
        ledger.counts.eventful.insert(resource);
        ledger.note_activity(watch, delay);
        event
    }
}

impl Event {
    async fn deliver(self) -> Result<String, &'static str> {
        let Some(fault) = self.fault else { return Ok(self.line) };
        match fault.trouble {
            Trouble::Lag(lag) => {
                tokio::time::sleep_until((self.arrived + lag).into()).await;
                Ok(self.line)
            }
            Trouble::Silent => std::future::pending().await,
            Trouble::Dropped => {
                fault.lifted.cancelled().await;
                Err("dropped")
            }
            Trouble::Expired => {
                fault.lifted.cancelled().await;
                let status = json!({
                    "apiVersion": "v1", "kind": "Status", "status": "Failure",
                    "code": 410, "reason": "Expired", "message": "too old resource version",
                });
                Ok(format!("{}\n", json!({"type": "ERROR", "object": status})))
            }
        }
    }
}
