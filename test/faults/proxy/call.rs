//! A manager's request, and what it is called.

use std::time::Instant;

use axum::body::Bytes;
use axum::http::request::Parts;

pub(crate) struct Call {
    /// Which of the run's managers sent it.
    pub(crate) manager: usize,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    pub(crate) arrived: Instant,
    /// An API resource such as `jobs`, or else `manifest`, `blob`, `upload` or `mount`.
    pub(crate) resource: String,
    /// The same in every run, such as `patch-machineosbuilds-status` or `put-manifest`.
    pub(crate) label: String,
}

impl Call {
    pub(super) fn new(manager: usize, head: Parts, body: Bytes, arrived: Instant) -> Self {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let query = head.uri.query().unwrap_or_default();
        let (resource, subresource) = match segments.as_slice() {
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
        let method = head.method.as_str().to_lowercase();
        let dry_run = query.contains("dryRun=").then_some("dry-run");
        let words = [Some(method.as_str()), Some(resource), subresource, dry_run];
        let label = words.into_iter().flatten().collect::<Vec<_>>().join("-");
        Self { manager, resource: resource.into(), label, head, body, arrived }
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
