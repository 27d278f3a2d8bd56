//! A request of a manager or an agent, and what it is called.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::request::Parts;

use crate::nodes::Machine;

#[derive(Clone)]
pub(crate) enum Sender {
    /// One of the run's managers.
    Manager(usize),
    /// Any of a node's agents.
    Agent(Arc<Machine>),
}

impl fmt::Display for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Manager(id) => write!(formatter, "manager {id}"),
            Self::Agent(_) => formatter.write_str("agent"),
        }
    }
}

impl Sender {
    /// An agent's calls and watches have its node's name in front of theirs.
    pub(super) fn qualify(&self, name: &str) -> String {
        match self {
            Self::Manager(_) => name.into(),
            Self::Agent(machine) => format!("{}-{name}", machine.name),
        }
    }
}

pub(crate) struct Call {
    pub(crate) sender: Sender,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    pub(crate) arrived: Instant,
    /// An API resource such as `jobs`, a host's program, or else `manifest`, `blob`, `upload` or
    /// `mount`.
    pub(crate) resource: String,
    /// The same in every run, such as `patch-machineosbuilds-status`, `put-manifest` or
    /// `node1-run-bootc-switch`.
    pub(crate) label: String,
}

impl Call {
    pub(super) fn new(sender: Sender, head: Parts, body: Bytes, arrived: Instant) -> Self {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let query = head.uri.query().unwrap_or_default();
        let (resource, subresource) = match segments.as_slice() {
            ["host", program, verb] => (*program, Some(*verb)),
            ["v2", _, "manifests", ..] => ("manifest", None),
            ["v2", _, "blobs", "uploads", ""] if query.contains("mount=") => ("mount", None),
            ["v2", _, "blobs", "uploads", ""] => ("upload", None),
            ["v2", _, "blobs", ..] => ("blob", None),
            ["api", _, "namespaces", _, resource, rest @ ..]
            | ["apis", _, _, "namespaces", _, resource, rest @ ..]
            | ["api", _, resource, rest @ ..]
            | ["apis", _, _, resource, rest @ ..] => (*resource, rest.get(1).copied()),
            _ => ("discovery", None),
        };
        let is_for_host = segments.first() == Some(&"host");
        let method = if is_for_host { "run".into() } else { head.method.as_str().to_lowercase() };
        let dry_run = query.contains("dryRun=").then_some("dry-run");
        let words = [Some(method.as_str()), Some(resource), subresource, dry_run];
        let label = sender.qualify(&words.into_iter().flatten().collect::<Vec<_>>().join("-"));
        Self { sender, resource: resource.into(), label, head, body, arrived }
    }

    /// The ID of the manager that sent it.
    pub(crate) fn manager(&self) -> Option<usize> {
        match self.sender {
            Sender::Manager(id) => Some(id),
            Sender::Agent(_) => None,
        }
    }

    /// The node whose bootc or systemctl it runs.
    pub(crate) fn host(&self) -> Option<&Machine> {
        match &self.sender {
            Sender::Agent(machine) if self.head.uri.path().starts_with("/host/") => Some(machine),
            _ => None,
        }
    }

    /// A client of a proxy names the host in its request line.
    pub(crate) fn is_for_registry(&self) -> bool {
        self.head.uri.authority().is_some()
    }

    /// The override's probe is none: it changes nothing, and is repeated until it passes.
    pub(crate) fn is_write(&self) -> bool {
        !self.head.method.is_safe() && self.label != "patch-configmaps-dry-run"
    }

    pub(crate) fn is_for_lease(&self) -> bool {
        self.resource == "leases"
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
    }
}
