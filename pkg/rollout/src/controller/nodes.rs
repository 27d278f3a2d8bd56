//! Takes one node's next step: the spec is stored first, and the Node follows it.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::{is_owned_by, is_terminating};
use machinist_api::node::{MachineOSNode, MachineOSNodeSpec};
use machinist_runtime::{ApiErrorExt, Key, Recorder, Requeue, SyncContext, Syncer};
use serde_json::json;

use super::{Shared, writes};
use crate::fleet::Entry;
use crate::marks::{self, is_held, is_marked};
use crate::member::holds_slot;
use crate::objects::Node;
use crate::step::{self, Situation, Transition};
use crate::words::{self, DRAIN_BLOCKED, WAITING_FOR_AGENT, cause, until};

pub(super) struct Nodes {
    pub(super) shared: Arc<Shared>,
    /// Which of the two queues this serves.
    pub(super) is_urgent: bool,
}

impl Syncer for Nodes {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (shared, key, now) = (&*self.shared, &context.key, Timestamp::now());
        let (entry, progress) = {
            let fleet = shared.fleet.lock();
            let Some(entry) = fleet.entry(&key.name) else { return Ok(()) };
            (entry.clone(), fleet.progress_of(entry))
        };
        if entry.is_urgent() != self.is_urgent {
            let queues = &shared.queues;
            if self.is_urgent { &queues.waiting } else { &queues.urgent }.add(key.clone());
            return Ok(());
        }
        shared.objects.get(key)?;
        if entry.rollout.is_none() {
            self.check_pool_is_known(&entry)?;
        }
        match (entry.situation(progress, now), &entry.node, &entry.object) {
            (_, _, Some(object)) if is_terminating(&**object) => Ok(()),
            (Some(situation), ..) if is_owned_by(situation.object, situation.node) => {
                let watching_since = shared.watching_since(now);
                self.advance(&context, Situation { watching_since, ..situation }).await
            }
            (_, _, Some(object)) => self.delete_orphan(object).await,
            (_, Some(node), None) => match &entry.rollout {
                Some(rollout) => self.create(node, &rollout.name, now).await,
                None if is_marked(node) => self.unmark(node).await,
                None => Ok(()),
            },
            (_, None, None) => Ok(()),
        }
    }
}

impl Nodes {
    /// A pool or a policy that does not decode is no reason to let its nodes go.
    fn check_pool_is_known(&self, entry: &Entry) -> anyhow::Result<()> {
        if let Some(pool) = entry.node.as_ref().and_then(|it| it.labels().get(keys::ROLLOUT_POOL)) {
            self.shared.changes.pools.get(&Key::cluster(pool))?;
            self.shared.changes.policies.get(&Key::cluster(pool))?;
        }
        Ok(())
    }

    async fn advance(&self, context: &SyncContext, situation: Situation<'_>) -> anyhow::Result<()> {
        let (shared, Situation { node, object, .. }) = (&*self.shared, situation);
        let mut next = step::next(situation);
        if let Some(look) = next.look {
            let pods = shared.look(look, situation).await?;
            let now = Timestamp::now();
            next = step::next(Situation { pods: Some(&pods), now, ..situation });
        }
        if next.has_left {
            if writes::delete(&shared.writer, object).await? {
                writes::mark(&shared.writer, node, None).await?;
            }
            return Ok(());
        }
        if let Some(time) = next.wake_at {
            context.requeue_after(until(time, Timestamp::now()));
        }
        let (mut stored, mut written) = (object.clone(), None);
        if next.spec != object.spec {
            written = Some(writes::store_spec(&shared.writer, object, &next.spec).await?);
            next.transition
                .iter()
                .for_each(|transition| self.announce(&context.recorder, node, object, transition));
            stored.spec = next.spec;
        } else if (is_held(node) || holds_slot(&object.spec))
            && marks::patch(node, Some(object)).is_some()
        {
            // An outdated spec must neither cordon a node, nor uncordon one that is about to reboot.
            let current = shared.writer.get::<MachineOSNode>(&context.key).await?;
            if current.and_then(|it| it.resource_version()) != object.resource_version() {
                return Err(Requeue.into());
            }
        }
        let marked = writes::mark(&shared.writer, node, Some(&stored)).await;
        if let Some(written) = written {
            shared.objects.wait_for_version(&written).await;
        }
        match marked {
            Ok(Some(written)) => drop(shared.nodes.wait_for_version(&written).await),
            Ok(None) => {}
            Err(error) => {
                if error.is_permanent() {
                    context.recorder.warning(node, "NodeUpdateRefused", error.message());
                }
                return Err(error.into());
            }
        }
        Ok(())
    }

    async fn create(&self, node: &Node, pool: &str, now: Timestamp) -> anyhow::Result<()> {
        let spec = MachineOSNodeSpec {
            pool: pool.to_owned(),
            since: Some(words::stored(now)),
            waiting_for: Some(cause(WAITING_FOR_AGENT, "The agent has not reported")),
            ..MachineOSNodeSpec::default()
        };
        let (name, uid) = (node.name_any(), node.uid());
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        let object = json!({
            "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSNode",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": spec,
        });
        let written = self.shared.writer.create::<MachineOSNode>(&object).await?;
        self.shared.objects.wait_for_version(&written.metadata).await;
        Ok(())
    }

    /// Its Node is gone or has registered anew, so whatever drain it describes has been undone.
    async fn delete_orphan(&self, object: &MachineOSNode) -> anyhow::Result<()> {
        let node = self.shared.writer.get::<Node>(&Key::of(object)).await?;
        if node.is_some_and(|node| is_owned_by(object, &node)) {
            return Err(Requeue.into());
        }
        writes::delete(&self.shared.writer, object).await?;
        Ok(())
    }

    async fn unmark(&self, node: &Node) -> anyhow::Result<()> {
        // If the cache has only missed the MachineOSNode, the node may be about to reboot.
        if self.shared.writer.get::<MachineOSNode>(&Key::of(node)).await?.is_some() {
            return Err(Requeue.into());
        }
        writes::mark(&self.shared.writer, node, None).await?;
        Ok(())
    }

    fn announce(
        &self,
        events: &Recorder,
        node: &Node,
        before: &MachineOSNode,
        transition: &Transition,
    ) {
        let image = before.spec.target.as_ref().map_or("", |target| &target.reference);
        let count = |result| self.shared.metrics.count_update(&before.spec.pool, result);
        tracing::info!(image, ?transition, "the node has taken a step");
        match transition {
            Transition::Started => events.normal(node, "UpdateStarted", image),
            Transition::Blocked(cause) => events.warning(node, DRAIN_BLOCKED, &cause.message),
            Transition::Updated => {
                count("updated");
                events.normal(node, "NodeUpdated", image);
            }
            Transition::Returned => {
                count("returned");
                events.normal(node, "NodeReturned", image);
            }
            Transition::Retried(cause) => {
                count("retried");
                events.warning(node, "UpdateRetried", &cause.message);
            }
            Transition::Failed(cause) => {
                count("failed");
                events.warning(node, "UpdateFailed", format!("{image}: {}", cause.message));
            }
        }
    }
}
