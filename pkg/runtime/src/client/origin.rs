//! Tells the API server's 404, which proves absence, from that of a proxy that has lost its route.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};

/// The API server sets this header on every reply. The body cannot identify the server, since its
/// text for an unknown kind is the same as that of some proxies.
const SERVERS_MARK: &str = "audit-id";

#[derive(Default)]
pub(super) struct Origin {
    /// Set once a successful reply has lacked the header: a proxy drops it, so its absence proves
    /// nothing.
    is_mark_dropped: AtomicBool,
    /// Until a reply has had the header, a 404 in JSON is more likely the server's than a proxy's.
    is_mark_seen: AtomicBool,
}

impl Origin {
    pub(super) fn is_foreign_404(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        if headers.contains_key(SERVERS_MARK) {
            self.is_mark_seen.store(true, Relaxed);
            return false;
        }
        let is_dropped = self.is_mark_dropped.fetch_or(status.is_success(), Relaxed);
        let is_json = headers.get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
        let may_be_servers = is_dropped || (is_json && !self.is_mark_seen.load(Relaxed));
        status == StatusCode::NOT_FOUND && !may_be_servers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_404_counts_only_behind_a_proxy_that_drops_the_mark() {
        let origin = Origin::default();
        for (code, header, is_foreign) in [
            (404, ("content-type", "text/plain"), true),
            (404, ("content-type", "application/json"), false),
            (404, ("audit-id", "1"), false),
            (404, ("content-type", "application/json"), true),
            (200, ("audit-id", "2"), false),
            (502, ("content-type", "text/html"), false),
            (404, ("content-type", "text/html"), true),
            (200, ("content-type", "application/json"), false),
            (404, ("content-type", "text/plain"), false),
        ] {
            let reply = http::Response::builder().status(code).header(header.0, header.1);
            let reply = reply.body(()).unwrap();
            assert_eq!(
                origin.is_foreign_404(reply.status(), reply.headers()),
                is_foreign,
                "{reply:?}"
            );
        }
    }
}
