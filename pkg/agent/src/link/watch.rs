//! Keeps the agent's view of its MachineOSNode current.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};
use kube::core::Request;
use machinist_api::node::MachineOSNode;
use machinist_runtime::{ApiErrorExt, from_json};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Link, Seen, retry_delay, within_deadline};

/// A silent watch must be replaced well within the 5 minutes that the controller waits for an answer.
const WATCH_SECONDS: Range<u32> = 120..180;
/// How far from its timeout a watch may end, and still count as having run its course.
const GRACE: Duration = Duration::from_secs(5);
/// After a watch that has lasted this long, the pauses between retries start again.
const STEADY: Duration = Duration::from_secs(30);

impl Link {
    pub(crate) async fn watch(&self) -> Infallible {
        let mut failures = 0;
        loop {
            let start = Instant::now();
            let Err(error) = self.list_and_watch().await;
            tracing::warn!(error = error.message(), "cannot watch the MachineOSNode");
            failures = if start.elapsed() < STEADY { failures } else { 0 };
            sleep(retry_delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Only a watch that has run its course is resumed. After any other, etcd may have been restored.
    async fn list_and_watch(&self) -> anyhow::Result<Infallible> {
        let (_, mut version) = self.list().await?;
        loop {
            self.watch_from(&mut version).await?;
        }
    }

    async fn watch_from(&self, version: &mut String) -> anyhow::Result<()> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let parameters = WatchParams::default().fields(&self.selector()).timeout(seconds);
        let end = Instant::now() + Duration::from_secs(seconds.into());
        let request = Request::new(self.api.resource_url()).watch(&parameters, version)?;
        // Typed events would compile two more decoders of the whole object.
        let client = self.api.clone().into_client();
        let mut events = pin!(within_deadline(client.request_events::<Value>(request)).await?);
        loop {
            let event = timeout_at(end + GRACE, events.try_next()).await;
            let (node, is_deleted) = match event.context("the connection has gone silent")?? {
                None if Instant::now() + GRACE < end => anyhow::bail!("the watch has ended early"),
                None => return Ok(()),
                Some(WatchEvent::Added(node) | WatchEvent::Modified(node)) => (node, false),
                Some(WatchEvent::Deleted(node)) => (node, true),
                Some(WatchEvent::Bookmark(bookmark)) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
            };
            let node: MachineOSNode = from_json(&node.to_string())?;
            *version = node.metadata.resource_version.clone().context("an event has no version")?;
            if !self.is_outdated(&node) {
                self.publish(if is_deleted { Seen::Absent } else { Seen::Node(node.into()) });
            }
        }
    }
}
