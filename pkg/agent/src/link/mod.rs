//! All that the agent says to the API server: one watch of its MachineOSNode, and that object's
//! status.

mod status;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::HeaderValue;
use http::header::USER_AGENT;
use kube::api::ListParams;
use kube::{Api, Client, Config};
use machinist_api::node::{MachineOSNode, MachineOSNodeSpec, MachineOSNodeStatus};
use tokio::sync::watch::{Receiver, Sender};

const AGENT: &str = concat!("machinist/", env!("CARGO_PKG_VERSION"), " (agent)");
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// What the agent knows of its MachineOSNode. An outage of the API server does not change it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Seen {
    /// The API server has not answered since the agent started.
    #[default]
    Unknown,
    Absent,
    Node(Arc<MachineOSNode>),
}

impl Seen {
    pub(crate) fn node(&self) -> Option<&MachineOSNode> {
        match self {
            Self::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The spec, without a request that the agent may not act on. It is empty if there is none.
    pub(crate) fn spec(&self) -> MachineOSNodeSpec {
        let spec = |node: &MachineOSNode| MachineOSNodeSpec {
            request: node.request().cloned(),
            ..node.spec.clone()
        };
        self.node().map(spec).unwrap_or_default()
    }
}

pub(crate) struct Link {
    api: Api<MachineOSNode>,
    name: String,
    seen: Sender<Seen>,
    status: Sender<MachineOSNodeStatus>,
}

impl Link {
    pub(crate) fn new(mut config: Config, name: &str) -> anyhow::Result<Self> {
        // kube's own retries last up to an hour.
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        let api = Api::all(Client::try_from(config)?);
        Ok(Self { api, name: name.into(), seen: Sender::default(), status: Sender::default() })
    }

    /// The object, and its changes.
    pub(crate) fn node(&self) -> Receiver<Seen> {
        self.seen.subscribe()
    }

    /// Edits the status. It is written if it differs from the server's, once it has a boot ID.
    pub(crate) fn report(&self, edit: impl FnOnce(&mut MachineOSNodeStatus)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            edit(status);
            *status != before
        });
    }

    /// The status as the agent wants it, and its changes.
    pub(crate) fn reported(&self) -> Receiver<MachineOSNodeStatus> {
        self.status.subscribe()
    }

    /// Reads the object from the server's storage. A watch may lag, or be cut off without a sign.
    pub(crate) async fn read(&self) -> anyhow::Result<Seen> {
        Ok(self.list().await?.0)
    }

    /// Also gives the version from which to watch.
    async fn list(&self) -> anyhow::Result<(Seen, String)> {
        let parameters = ListParams::default().fields(&self.selector());
        loop {
            let before = self.node();
            let mut list = within_deadline(self.api.list(&parameters)).await?;
            // An event that has come meanwhile may be newer than the list.
            if !before.has_changed()? {
                let seen = list.items.pop().map_or(Seen::Absent, |node| Seen::Node(node.into()));
                self.publish(seen.clone());
                return Ok((
                    seen,
                    list.metadata.resource_version.context("a list has no version")?,
                ));
            }
        }
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.name)
    }

    fn publish(&self, seen: Seen) {
        if *self.seen.borrow() == Seen::Unknown {
            tracing::info!(node = self.name, exists = seen.node().is_some(), "watching");
        }
        self.seen.send_if_modified(|known| std::mem::replace(known, seen) != *known);
    }

    /// Whether a later version of this object has been seen.
    fn is_outdated(&self, node: &MachineOSNode) -> bool {
        let version = |node: &MachineOSNode| -> Option<u128> {
            node.metadata.resource_version.as_ref()?.parse().ok()
        };
        let known = self.seen.borrow().node().and_then(version);
        version(node).zip(known).is_some_and(|(version, known)| version < known)
    }
}

async fn within_deadline<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(REQUEST_DEADLINE, request).await;
    Ok(outcome.context("the API server did not answer in time")??)
}

/// The pause after a request has failed, when `failures` had before it. Its random part keeps a
/// cluster's agents from coming back all at once.
pub(crate) fn retry_delay(failures: u32) -> Duration {
    let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_RETRY);
    delay.mul_f64(0.5 + fastrand::f64() / 2.0)
}
