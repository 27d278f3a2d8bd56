//! Lets every node go, once the manager has stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PropagationPolicy};
use kube::core::ObjectMeta;
use kube::{Client, ResourceExt};
use machinist_api::conditions::{self, Verdict};
use machinist_api::keys;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::node::MachineOSNode;
use machinist_api::rollout::RolloutRecord;
use machinist_runtime::{ApiErrorExt, ControllerContext, Key, Writer};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::controller::{LEDGER, writes};
use crate::fleet::Entry;
use crate::marks::is_marked;
use crate::member::holds_slot;
use crate::objects::Node;
use crate::step;

const NODES_AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_millis(500);

/// Removes every MachineOSNode, and all that the rollout controller wrote on Nodes and in pools'
/// statuses. Agents get `timeout` to confirm that they will not reboot. It fails if a node is then
/// still in its reboot, since only that node's agent can stop its rollback timer. It can be run again.
pub async fn cleanup(context: &ControllerContext, timeout: Duration) -> anyhow::Result<()> {
    let client = context.clients().unfenced_client("cleanup");
    let writer = Writer::new(client.clone(), "machinist-rollout");
    let began = Instant::now();
    loop {
        let is_patient = began.elapsed() < timeout;
        let entries = marked_nodes(&client).await?;
        if entries.is_empty() {
            break;
        }
        let releases = Vec::from_iter(entries.values().map(|it| release(&writer, it, is_patient)));
        let outcomes: Vec<_> = stream::iter(releases).buffered(NODES_AT_ONCE).collect().await;
        for (name, outcome) in entries.keys().zip(outcomes) {
            match outcome {
                Ok(is_awaited) => anyhow::ensure!(
                    is_patient || !is_awaited,
                    "Node {name} may be rebooting, and needs its agent when it comes back: try \
                     again then, or after twice the rebootTimeout"
                ),
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                Err(error) => return Err(error).context(format!("cannot release Node {name}")),
            }
        }
        let remaining = Vec::from_iter(entries.into_keys().take(5)).join(", ");
        let is_in_time = began.elapsed() < timeout.saturating_add(Duration::from_secs(60));
        anyhow::ensure!(is_in_time, "these nodes could not be released: {remaining}");
        sleep(PAUSE).await;
    }
    let (name, namespace) = (Some(LEDGER.into()), Some(context.namespace().into()));
    let ledger = ObjectMeta { name, namespace, ..ObjectMeta::default() };
    writer.delete::<ConfigMap>(&ledger, PropagationPolicy::Background).await?;
    for pool in unless_unserved(writes::list(&client, &ListParams::default()).await)? {
        let name = MachineConfigPool::name_any(&pool);
        clear_pool(&writer, pool).await.with_context(|| format!("cannot update pool {name}"))?;
    }
    Ok(())
}

fn unless_unserved<K>(listed: kube::Result<Vec<K>>) -> kube::Result<Vec<K>> {
    match listed {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => listed,
    }
}

async fn marked_nodes(client: &Client) -> kube::Result<BTreeMap<String, Entry>> {
    let (mut entries, all) = (BTreeMap::<String, Entry>::new(), ListParams::default());
    for object in unless_unserved(writes::list::<MachineOSNode>(client, &all).await)? {
        let entry = entries.entry(object.name_any()).or_default();
        entry.object = Some(Arc::new(object));
    }
    for node in writes::list::<Node>(client, &all).await? {
        if is_marked(&node) || entries.contains_key(&node.name_any()) {
            let entry = entries.entry(node.name_any()).or_default();
            entry.node = Some(Arc::new(node));
        }
    }
    Ok(entries)
}

/// Says whether the node's agent has yet to answer.
async fn release(writer: &Writer, entry: &Entry, is_patient: bool) -> kube::Result<bool> {
    if let Some(situation) = entry.situation(Default::default(), Timestamp::now())
        && let next @ step::Next { has_left: false, .. } = step::next(situation)
        && (is_patient || holds_slot(&next.spec))
    {
        if next.spec != situation.object.spec {
            writes::store_spec(writer, situation.object, &next.spec).await?;
        }
        return Ok(true);
    }
    if let Some(object) = &entry.object {
        writes::delete(writer, object).await?;
    }
    if let Some(node) = &entry.node {
        writes::mark(writer, node, None).await?;
    }
    Ok(false)
}

/// The bad images stay on record, in case machinist is installed again.
async fn clear_pool(writer: &Writer, mut pool: MachineConfigPool) -> kube::Result<()> {
    let (key, record) = (Key::of(&pool), RolloutRecord::of(&pool));
    if pool.has_rollout_status() {
        if pool.is_ready() {
            let message = format!("The render is {}", pool.spec.configuration.name);
            let (list, now) =
                (&mut pool.status.get_or_insert_default().conditions, Timestamp::now());
            conditions::set_verdict(list, &Verdict::ready("Rendered", message), None, now);
        }
        let patch = pool.remove_rollout_status();
        writer.patch_status::<MachineConfigPool>(&key, Patch::Merge(&patch)).await?;
    }
    if record.target.is_some() {
        let record = json!(RolloutRecord { target: None, ..record }).to_string();
        let patch = json!({"metadata": {"annotations": {keys::ROLLOUT: record}}});
        writer.patch::<MachineConfigPool>(&key, Patch::Merge(&patch)).await?;
    }
    Ok(())
}
