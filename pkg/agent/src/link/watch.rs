//! Keeps the agent's view of its MachineOSNode current.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use machinist_runtime::ApiErrorExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Link, Seen, retry_delay, within_deadline};

/// A watch begins with the object, if there is one. After this much silence it may be missing.
const FIRST_EVENT: Duration = Duration::from_secs(5);
/// How long after its own timeout a watch counts as cut off.
const GRACE: Duration = Duration::from_secs(5);
/// A watch that ends sooner is reopened only after a pause.
const SHORTEST_WATCH: Duration = Duration::from_secs(10);

impl Link {
    pub(crate) async fn watch(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let start = Instant::now();
            if let Err(error) = self.watch_once().await {
                tracing::warn!(error = error.message(), "cannot watch the MachineOSNode");
            }
            if start.elapsed() < SHORTEST_WATCH {
                sleep(retry_delay(failures)).await;
                failures = failures.saturating_add(1);
            } else {
                failures = 0;
            }
        }
    }

    /// Each watch starts from the state in the server's cache. Its version therefore cannot expire,
    /// and it works after a restore of etcd.
    async fn watch_once(&self) -> anyhow::Result<()> {
        // That cache may lag, which only a version that is known to be current can reveal.
        if *self.seen.borrow() == Seen::Unknown {
            self.read().await?;
        }
        let seconds = fastrand::u32(200..290);
        let parameters = WatchParams::default().fields(&self.selector()).timeout(seconds);
        let mut events = pin!(within_deadline(self.api.watch(&parameters, "0")).await?);
        let end = Instant::now() + Duration::from_secs(seconds.into()) + GRACE;
        let mut doubt_at = Some(Instant::now() + FIRST_EVENT);
        let mut is_first = true;
        loop {
            let event = timeout_at(doubt_at.unwrap_or(end), events.try_next()).await;
            if event.is_err() && doubt_at.take().is_some() {
                if *self.seen.borrow() != Seen::Absent {
                    self.read().await?;
                }
                continue;
            }
            let (node, is_deleted) = match event.context("the connection has gone silent")?? {
                None => return Ok(()),
                Some(WatchEvent::Added(node) | WatchEvent::Modified(node)) => (node, false),
                Some(WatchEvent::Deleted(node)) => (node, true),
                Some(WatchEvent::Bookmark(_)) => continue,
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
            };
            if !self.is_outdated(&node) {
                self.publish(if is_deleted { Seen::Absent } else { Seen::Node(node.into()) });
            } else if is_first {
                // Either this server lags, or etcd has been restored.
                self.read().await?;
            }
            (doubt_at, is_first) = (None, false);
        }
    }
}
