//! The agents are simulated here. test/boot runs the real one, and test/e2e switches it on with Helm.

use machinist_harness::{Flaw, SimulatedAgents, condition, eventually_eq};
use serde_json::{Value, json};

use super::Reader;
use super::reader::WALKTHROUGH;
use crate::build::pool::{CONFIG, POLICY, POOL, text};

const PAGE: &str = "guides/roll-out.md";
const NO_REBOOT: &str = "guides/no-reboot.md";
const NODES: [&str; 2] = ["worker-1", "worker-2"];

/// Waits for the pool's image whose chrony.conf holds `words`.
async fn image_with(reader: &Reader, words: &str) -> String {
    reader.wait_image(|image| image.text("/etc/chrony.conf").contains(words)).await;
    text(&reader.cluster.get(CONFIG, "worker").await["status"]["currentImagePullSpec"])
}

async fn wait_pool(reader: &Reader, reason: &str, image: &str) {
    let is_there = |pool: &Value| {
        let ready = condition(pool, "Ready");
        ready["reason"] == reason && text(&ready["message"]).contains(image)
    };
    reader.cluster.wait_for(POOL, "worker", is_there).await;
}

#[tokio::test]
async fn nodes_are_updated_changed_live_halted_held_back_and_let_go() {
    let mut reader = Reader::start(&["--controllers=*,rollout"]).await;
    reader.follow(WALKTHROUGH, "## Write the configuration").await;
    reader.follow(WALKTHROUGH, "## Build the first image").await;
    reader.follow(WALKTHROUGH, "## Preview a change").await;
    let first = image_with(&reader, "ntp.example.com").await;
    reader.run("PULL_PASSWORD=example").await;
    reader.stand_in("soak: 10m", "soak: 0s");
    reader.stand_in("--timeout=2h", "--timeout=200s");
    reader.stand_in("--timeout=30m", "--timeout=201s");
    let installed = format!("{}/os/installed@sha256:{:064}", reader.registry.host(), 0);
    let agents = SimulatedAgents::start(&reader.cluster, &installed);
    for node in NODES {
        agents.add_node(node, json!({"node-role.kubernetes.io/worker": ""})).await;
    }
    let running = || NODES.map(|node| agents.host(node).image().to_owned());
    let reboots = || NODES.map(|node| agents.host(node).reboots.len());

    reader.follow(PAGE, "## The first rollout").await;
    assert_eq!(running(), [&*first; 2]);

    agents.script_all(|host| host.is_live = true);
    reader.follow(NO_REBOOT, "## Apply a file live").await;
    let live = image_with(&reader, "makestep").await;
    wait_pool(&reader, "NodesUpdated", &live).await;
    assert_eq!((running(), reboots()), ([live.clone(), live.clone()], [1, 1]));
    reader.follow(NO_REBOOT, "## Give nodes a Secret").await;
    let is_sealed = |node: &Value| {
        let file = &node["spec"]["secrets"]["files"][0];
        file["mode"] == 0o400 && file["value"].is_string()
    };
    reader.cluster.wait_for("MachineOSNode", NODES[0], is_sealed).await;

    agents.script_all(|host| (host.is_live, host.holds_pull) = (false, true));
    reader.run("sed -i s/iburst/typo/ config/50-chrony.yaml; kubectl apply -f config").await;
    let bad = image_with(&reader, "typo").await;
    agents.script_all(|host| {
        host.flaws.insert(bad.clone(), Flaw::FailsUnit);
        host.holds_pull = false;
    });
    wait_pool(&reader, "BadImage", &bad).await;
    eventually_eq("the nodes' images", [&*live; 2], async || running()).await;
    agents.script_all(|host| host.flaws.clear());

    // The window is open for six hours a week, so the pause is what must hold the retry back.
    reader.follow(PAGE, "## Keep to a window").await;
    let policy = reader.cluster.get(POLICY, "worker").await;
    assert_eq!(policy["spec"]["rollout"]["windows"][0]["start"], "02:00");
    reader.follow(PAGE, "## Pause").await;
    reader.follow(PAGE, "## After a halt").await;
    wait_pool(&reader, "Paused", "").await;
    let no_windows = json!({"spec": {"rollout": {"windows": null}}});
    reader.cluster.patch(POLICY, "worker", no_windows).await;
    reader.cluster.patch(POOL, "worker", json!({"spec": {"paused": false}})).await;
    wait_pool(&reader, "NodesUpdated", &bad).await;

    reader.follow(PAGE, "## Stop managing a pool").await;
    assert_eq!(reader.cluster.list("MachineOSNode").await, [Value::Null; 0]);
    assert_eq!(running(), [&*bad; 2]);
}
