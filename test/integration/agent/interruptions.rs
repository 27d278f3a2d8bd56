//! Withdrawn requests, killed agents, lost state and outages.

use std::fs;

use machinist_harness::{Crds, Server};

use super::*;

const PULL: &str = "bootc switch --quiet";

fn count(node: &Node, start: &str) -> usize {
    node.host.changes().iter().filter(|call| call.starts_with(start)).count()
}

#[tokio::test]
async fn a_pull_outlives_its_agent_but_not_its_request() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "pull").await;
    node.host.hang(PULL);
    node.ask("1", "Prepare", 'b').await;
    node.host.wait_call(PULL).await;
    node.wait(|status| status["attempt"]["state"] == "Running").await;
    node.spawn();
    node.agent.as_ref().unwrap().wait_log("watching").await;
    node.host.mend();
    node.succeeds("1").await;
    assert_eq!(count(&node, PULL), 1);

    node.host.hang(PULL);
    node.ask("2", "Reboot", 'c').await;
    eventually_eq("the pulls", 2, async || count(&node, PULL)).await;
    node.patch(json!({"request": null})).await;
    node.fails("2", "Withdrawn", false).await;
    node.host.mend();
    node.settle("3").await;
    assert_eq!(node.host.staged().unwrap().reference, image('b'));
    assert_eq!(count(&node, "systemctl stop machinist-bootc.service"), 1);
    assert!(!node.host.is_timer_armed() && !node.host.is_reboot_requested());
}

#[tokio::test]
async fn a_request_that_was_withdrawn_while_the_agent_was_dead_is_undone() {
    let cluster = Cluster::lease().await;
    let mut node = Node::new(&cluster, "dead").await;
    node.host.use_old_bootc();
    let mut booted = node.host.booted();
    booted.reference = "registry.example.com:5000/os:stable".into();
    node.host.set_deployment("booted", Some(&booted));
    node.start().await;
    node.host.hang(PULL);
    node.ask("1", "Reboot", 'b').await;
    node.host.wait_call(PULL).await;
    node.agent = None;
    node.host.mend();
    node.wait_next_boot('b').await;

    cluster.delete(KIND, node.name).await;
    node.spawn();
    node.wait_next_boot('a').await;
    let by_digest = format!("registry.example.com:5000/os@{}", digest('a'));
    assert_eq!(node.host.next_boot().reference, by_digest);
    assert!(!node.host.is_timer_armed() && !node.host.is_reboot_requested());
}

#[tokio::test]
async fn neither_a_lost_record_nor_a_restored_backup_brings_a_second_reboot() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "lost").await;
    node.ask("1", "Reboot", 'b').await;
    node.host.wait_reboot_request().await;
    node.agent = None;
    node.host.cut_power();
    fs::write(node.host.path(RECORD), "{\"attem").unwrap();
    node.start().await;
    node.fails("1", "OtherImageBooted", false).await;

    // A backup has no status, and its spec may be any earlier one.
    let backup = cluster.get(KIND, node.name).await;
    let restore = async |spec: &Value| {
        cluster.delete(KIND, node.name).await;
        node.create(spec.clone()).await;
    };
    restore(&backup["spec"]).await;
    node.fails("1", "OtherImageBooted", false).await;
    node.settle("2").await;
    restore(&backup["spec"]).await;
    node.fails("1", "StaleRequest", false).await;

    let mut unseen = backup["spec"].clone();
    unseen["request"]["id"] = json!("3");
    unseen["writtenFor"] = backup["metadata"]["uid"].clone();
    restore(&unseen).await;
    assert_eq!(node.wait(|status| status.is_object()).await["attempt"]["id"], "1");
    node.patch(json!({"writtenFor": null, "request": null})).await;
    node.settle("4").await;
    assert_eq!(count(&node, "systemctl reboot"), 1);
}

#[tokio::test]
async fn no_reboot_begins_while_the_api_server_is_down() {
    let cluster = Cluster::dedicated(Crds::Ours).await;
    let node = Node::running(&cluster, "outage").await;
    node.host.hang("bootc switch --from-downloaded");
    node.ask("1", "Reboot", 'b').await;
    node.host.wait_call("bootc switch --from-downloaded").await;
    cluster.stop(Server::ApiServer);
    node.host.mend();
    node.agent.as_ref().unwrap().wait_log("cannot confirm the request").await;
    assert!(!node.host.is_reboot_requested());

    // The time that the host has to go down counts from the end of a long outage.
    node.host.write("/proc/uptime", "9000.00 0\n");
    cluster.restart(Server::ApiServer).await;
    node.host.wait_reboot_request().await;
    node.wait(|status| status["staged"]["reference"] == image('b')).await;
    let record = async || node.host.read("/var/lib/machinist/agent/record.json").unwrap();
    eventually_eq("the time", true, async || record().await.contains(r#"AcceptedAt":9000"#)).await;
    assert!(node.host.is_timer_armed());
}
