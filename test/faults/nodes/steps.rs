//! The steps of the rollout's workloads.

use std::collections::BTreeSet;

use machinist_harness::{condition, eventually_eq};
use serde_json::{Value, json};

use super::machine::{BROKEN, SECRET_FILE, UNIT};
use super::{Machine, OS_NODE, WORKER, kubelet};
use crate::pool::{MOTD, POLICY, POOL};
use crate::world::World;

/// Before and after a rotation.
pub(crate) const SECRET_VALUES: [&str; 2] = ["correct-horse-battery", "purple-monkey-dishwasher"];
/// In the order in which they are listed.
pub(crate) const NAMES: [&str; 2] = ["node1", "node2"];

#[derive(Clone, Copy, Debug)]
pub(crate) enum NodeStep {
    /// Adds this many nodes, which run the pool's image.
    AddNodes(usize),
    /// Gives the policy a rollout with this many canaries. [`MOTD`] needs a reboot.
    RollOut(usize),
    /// The same with one canary, and a rule that lets [`MOTD`] change live.
    RollOutLive,
    EndRollout,
    /// Changes [`MOTD`], so that each node reboots this many times.
    Update(usize),
    /// Changes [`MOTD`] so that a unit fails.
    Break,
    /// Creates a Secret, and has the policy put it on the nodes.
    DeliverSecret,
    RotateSecret,
    /// Reboots the first node, as its administrator might.
    Reboot,
}

impl NodeStep {
    pub(crate) async fn take(self, world: &World) {
        let (api, pool) = (&world.cluster, world.pool());
        let canary = |nodes| json!({"nodes": nodes, "soak": "1s"});
        let set_secret = async |value: &str| {
            let (metadata, data) = (json!({"name": "app"}), json!({"password": value}));
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
            api.apply(secret).await;
        };
        match self {
            Self::AddNodes(count) => {
                let (image, mut machines) = (pool.wait_ready().await.image, Vec::new());
                for name in &NAMES[..count] {
                    machines.push(Machine::install(world, name, &image).await);
                }
                kubelet::register(api, &machines).await;
                *world.proxy.invariants.nodes.machines.lock() = machines;
            }
            Self::RollOut(nodes) => {
                pool.set_policy(json!({"rollout": {"canary": canary(nodes)}})).await;
            }
            Self::RollOutLive => {
                let live = json!([{"path": MOTD, "restart": [UNIT]}]);
                pool.set_policy(json!({"rollout": {"canary": canary(1), "live": live}})).await;
            }
            Self::EndRollout => {
                _ = api.patch(POLICY, WORKER, json!({"spec": {"rollout": null}})).await
            }
            Self::Update(_) => pool.set_motd("two").await,
            Self::Break => pool.set_motd(BROKEN).await,
            Self::DeliverSecret => {
                set_secret(SECRET_VALUES[0]).await;
                let file = json!({"secretName": "app", "key": "password", "path": SECRET_FILE});
                api.patch(POLICY, WORKER, json!({"spec": {"rollout": {"secrets": [file]}}})).await;
            }
            Self::RotateSecret => set_secret(SECRET_VALUES[1]).await,
            Self::Reboot => kubelet::reboot(world, &world.machines()[0]).await,
        }
    }

    pub(crate) async fn confirm(self, world: &World) {
        let (api, machines) = (&world.cluster, world.machines());
        let all_have = async |path, text: &str| {
            for machine in &machines {
                eventually_eq(path, Some(text.to_owned()), async || machine.host.read(path)).await;
            }
        };
        let wait_reason = async |kind, reason: &str| {
            let has_reason = |pool: &Value| {
                let verdict = condition(pool, kind);
                verdict["status"] == "True" && verdict["reason"] == reason
            };
            api.wait_for(POOL, WORKER, has_reason).await;
        };
        let reboots = || BTreeSet::from_iter(machines.iter().map(|machine| machine.host.reboots()));
        let rests = |node: &Value| {
            let spec = &node["spec"];
            (spec["step"] == "Idle" || spec["step"] == "Failed") && spec["request"].is_null()
        };
        let wait_rest = async || api.wait_list(OS_NODE, |nodes| nodes.iter().all(rests)).await;
        match self {
            Self::AddNodes(_) => {}
            Self::RollOut(_) | Self::RollOutLive => wait_reason("Ready", "NodesUpdated").await,
            Self::EndRollout => _ = api.wait_list(OS_NODE, <[Value]>::is_empty).await,
            Self::Update(each) => {
                all_have(MOTD, "two").await;
                wait_rest().await;
                wait_reason("Ready", "NodesUpdated").await;
                assert_eq!(reboots(), [each].into());
            }
            Self::Break => {
                wait_reason("Stalled", "BadImage").await;
                eventually_eq("each node's reboots", BTreeSet::from([2, 0]), async || reboots())
                    .await;
                wait_rest().await;
                all_have(MOTD, "one").await;
            }
            Self::DeliverSecret => all_have(SECRET_FILE, SECRET_VALUES[0]).await,
            Self::RotateSecret | Self::Reboot => all_have(SECRET_FILE, SECRET_VALUES[1]).await,
        }
    }
}
