//! Lists and evicts a node's pods. No cache holds them: a large cluster's would not fit in memory.
//!
//! Lists come from the API server's own cache, which has an index by node. For a consistent list,
//! Kubernetes 1.30 or an older etcd would read every pod of the cluster.

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::core::Request;
use kube::{Resource, ResourceExt};
use machinist_api::node::Cause;
use machinist_runtime::{ApiErrorExt, Key, Requeue};
use serde_json::json;

use super::{Shared, writes};
use crate::drain::{Demand, Drain, Treatment, covering};
use crate::marks::is_cordoned_for;
use crate::objects::{Node, Pod};
use crate::pool::Rollout;
use crate::step::{Look, Pods, Situation};
use crate::words::{DRAIN_BLOCKED, EVICTING, cause};

const EVICTIONS_AT_ONCE: usize = 8;

/// A version of the pods from after a node's cordon.
#[derive(Clone)]
pub(super) struct Watermark {
    /// While the Node has this version, its cordon has not been lifted.
    node_version: Option<String>,
    pods_version: Option<u128>,
}

impl Watermark {
    /// Whether a list of this version has every pod that was scheduled before the cordon.
    fn is_reached_by(&self, version: Option<u128>) -> bool {
        self.pods_version.zip(version).is_some_and(|(mark, version)| version >= mark)
    }
}

fn on_node(node: &Node) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={}", node.name_any()))
}

impl Shared {
    fn drain<'a>(&'a self, node: &Node, rollout: &'a Rollout, began: Timestamp) -> Drain<'a> {
        let (policy, namespace) = (&rollout.policy, &*self.namespace);
        Drain { policy, namespace, is_node_ready: node.is_ready(), began, now: Timestamp::now() }
    }

    /// What draining a node would ask for.
    pub(super) async fn survey(&self, node: &Node, rollout: &Rollout) -> kube::Result<Demand> {
        let pods = writes::list::<Pod>(&self.client, &on_node(node).match_any()).await?;
        let drain = self.drain(node, rollout, Timestamp::now());
        Ok(drain.demand(&pods, &|namespace| self.budgets.list_in(namespace)))
    }

    pub(super) async fn look(&self, look: Look, situation: Situation<'_>) -> anyhow::Result<Pods> {
        let Situation { node, object, rollout, .. } = situation;
        let cached = on_node(node).match_any();
        let (Look::Evict, Some(rollout)) = (look, rollout) else {
            self.watermarks.lock().remove(&node.name_any());
            return Ok(Pods { all: writes::list(&self.client, &cached).await?, remaining: None });
        };
        // A list proves nothing unless the node was cordoned before it.
        let slot = object.spec.slot.unwrap_or_default();
        let stored = self.writer.get::<Node>(&Key::of(node)).await?;
        let stored = stored.filter(|it| it.uid() == node.uid() && is_cordoned_for(it, slot));
        let watermark = self.watermark(&stored.ok_or(Requeue)?).await?;
        let began = object.spec.since.as_ref().map_or(situation.now, |since| since.0);
        let drain = self.drain(node, rollout, began);

        let mut list = writes::list_in::<Pod>(&self.client, None, &cached).await?;
        let stays = |pod| matches!(drain.treatment(pod), Treatment::Leave | Treatment::EvictLast);
        // The drain's own evictions usually take the cache past the watermark.
        if list.items.iter().all(stays) && !watermark.is_reached_by(list.version()) {
            list = writes::list_in(&self.client, None, &on_node(node)).await?;
        }
        // A later list may come from an API server whose cache is further behind.
        if let Some(mark) = self.watermarks.lock().get_mut(&node.name_any()) {
            mark.pods_version = mark.pods_version.map(|it| it.max(list.version().unwrap_or(0)));
        }
        let remaining = self.evict_all(drain, &list.items).await;
        Ok(Pods { all: list.items, remaining })
    }

    async fn watermark(&self, cordoned: &Node) -> kube::Result<Watermark> {
        let (name, node_version) = (cordoned.name_any(), cordoned.resource_version());
        let known = self.watermarks.lock().get(&name).cloned();
        if let Some(known) = known.filter(|it| it.node_version == node_version) {
            return Ok(known);
        }
        // A consistent list of one name reads one key, and gives the present version.
        let one = ListParams::default().fields(&format!("metadata.name={name}"));
        let list = writes::list_in::<Pod>(&self.client, Some(&self.namespace), &one).await?;
        let watermark = Watermark { node_version, pods_version: list.version() };
        self.watermarks.lock().insert(name, watermark.clone());
        Ok(watermark)
    }

    /// Returns why the node is not drained yet.
    async fn evict_all(&self, drain: Drain<'_>, pods: &[Pod]) -> Option<Cause> {
        let (mut leaving, mut evictions, mut managers) = (None, Vec::new(), Vec::new());
        for pod in pods {
            match drain.treatment(pod) {
                Treatment::Leave => continue,
                // The other pods stay too, since their eviction would be for nothing.
                Treatment::Refuse(message) => return Some(cause(DRAIN_BLOCKED, message)),
                Treatment::EvictLast => {
                    managers.push(pod);
                    continue;
                }
                Treatment::Evict => evictions.push(self.evict(pod)),
                Treatment::Await => {}
            }
            leaving = leaving.or(Some(pod));
        }
        let Some(leaving) = leaving else {
            for pod in managers {
                self.evict(pod).await;
            }
            return None;
        };
        let refusals: Vec<_> = stream::iter(evictions).buffered(EVICTIONS_AT_ONCE).collect().await;
        Some(match refusals.into_iter().flatten().next() {
            Some(refusal) => cause(DRAIN_BLOCKED, refusal),
            None => cause(EVICTING, format!("Pod {} has yet to end", Key::of(leaving))),
        })
    }

    /// Returns why the pod was not evicted.
    async fn evict(&self, pod: &Pod) -> Option<String> {
        let key = Key::of(pod);
        // A pod of a StatefulSet may come back under its name, on another node.
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"namespace": key.namespace, "name": key.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid()}},
        });
        let request = Request::new(Pod::url_path(&(), Some(&key.namespace))).create_subresource(
            "eviction",
            &key.name,
            &Default::default(),
            eviction.to_string().into_bytes(),
        );
        let error = match request {
            Ok(request) => self.client.request_text(request).await.err()?,
            Err(error) => kube::Error::BuildRequest(error),
        };
        if error.is_not_found() || error.is_conflict() {
            return None;
        }
        let budgets = covering(pod, &|namespace| self.budgets.list_in(namespace));
        let names = Vec::from_iter(budgets.iter().map(Key::to_string)).join(" and ");
        Some(match (error.code(), budgets.len()) {
            (Some(429), 1) => format!("PodDisruptionBudget {names} does not let Pod {key} go"),
            (Some(500), 2..) => {
                format!(
                    "Pod {key} cannot be evicted while the PodDisruptionBudgets {names} select it"
                )
            }
            _ => format!("Pod {key} was not evicted: {}", error.message()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_that_is_known_to_be_as_new_reaches_a_watermark() {
        for (pods_version, listed, expected) in [
            (Some(10), Some(9), false),
            (Some(10), Some(10), true),
            (Some(10), None, false),
            (None, Some(10), false),
            (None, None, false),
        ] {
            let watermark = Watermark { node_version: None, pods_version };
            assert_eq!(watermark.is_reached_by(listed), expected, "{pods_version:?} {listed:?}");
        }
    }
}
