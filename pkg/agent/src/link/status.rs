//! Keeps the status on the server equal to the one that the agent wants.

use std::convert::Infallible;

use kube::api::PatchParams;
use machinist_api::node::{MachineOSNode, MachineOSNodeStatus};
use machinist_runtime::{ApiErrorExt, json_patch};
use serde_json::json;

use super::{Link, Seen, retry_delay, within_deadline};

impl Link {
    pub(crate) async fn write_status(&self) -> Infallible {
        let (mut seen, mut wanted) = (self.node(), self.reported());
        // What was sent last, and what the server made of it. An older CRD drops fields.
        let mut last = None;
        let mut failures = 0;
        loop {
            let (node, status) =
                (seen.borrow_and_update().clone(), wanted.borrow_and_update().clone());
            let is_due = |node: &&MachineOSNode| {
                let is_as_left = last
                    .as_ref()
                    .is_some_and(|(sent, stored)| (sent, stored) == (&status, &node.status));
                !status.boot_id.is_empty() && node.status.as_ref() != Some(&status) && !is_as_left
            };
            let Some(node) = node.node().filter(is_due) else {
                tokio::select! {
                    _ = seen.changed() => continue,
                    _ = wanted.changed() => continue,
                }
            };
            match self.patch(node, &status).await {
                Ok(written) => {
                    (last, failures) = (Some((status, written.status.clone())), 0);
                    if !self.is_outdated(&written) && self.seen.borrow().node().is_some() {
                        self.publish(Seen::Node(written.into()));
                    }
                }
                Err(error) => {
                    tracing::warn!(error = error.message(), "cannot write the status");
                    tokio::time::sleep(retry_delay(failures)).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    async fn patch(
        &self,
        node: &MachineOSNode,
        status: &MachineOSNodeStatus,
    ) -> anyhow::Result<MachineOSNode> {
        let patch = json_patch(json!([
            {"op": "test", "path": "/metadata/uid", "value": node.metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]))?;
        within_deadline(self.api.patch_status(&self.name, &PatchParams::default(), &patch)).await
    }
}
