//! Times a change by the arrival of its watch event. Polling would add its own period.

use std::time::{Duration, Instant};

use machinist_harness::{Cluster, http_client};
use serde_json::Value;

pub(crate) struct Watch {
    response: reqwest::Response,
    unread: Vec<u8>,
    arrival: Instant,
}

impl Watch {
    /// Follows a collection from now on.
    pub(crate) async fn open(cluster: &Cluster, path: &str) -> Self {
        let list = cluster.request("GET", &format!("{path}?limit=1"), None).await.expect(path);
        let version = list["metadata"]["resourceVersion"].as_str().unwrap();
        let url = format!("{}{path}?watch=true&resourceVersion={version}", cluster.url());
        let request = http_client(Some(&cluster.ca_pem())).get(url).bearer_auth(cluster.token());
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        Self { response: response.expect(path), unread: Vec::new(), arrival: Instant::now() }
    }

    /// The time from the start of `cause` until an object passes `is_effect`, and that object.
    pub(crate) async fn time(
        &mut self,
        cause: impl Future,
        is_effect: impl FnMut(&Value) -> bool,
    ) -> (Duration, Value) {
        let began = Instant::now();
        let (_, object) = tokio::join!(cause, self.until(is_effect));
        (self.arrival - began, object)
    }

    /// When the next event arrived, and its object.
    pub(crate) async fn next(&mut self) -> (Instant, Value) {
        let object = self.until(|_| true).await;
        (self.arrival, object)
    }

    async fn until(&mut self, mut is_wanted: impl FnMut(&Value) -> bool) -> Value {
        loop {
            while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&self.unread[..end]).unwrap();
                self.unread.drain(..=end);
                assert_ne!(event["type"], "ERROR", "{event}");
                if event["type"] != "DELETED" && is_wanted(&event["object"]) {
                    return event["object"].take();
                }
            }
            let chunk = self.response.chunk().await.expect("the awaited event");
            self.arrival = Instant::now();
            self.unread.extend_from_slice(&chunk.expect("the watch to stay open"));
        }
    }
}
