//! Hosts that cannot be updated, and commands that fail.

use std::fs;

use super::*;

#[tokio::test]
async fn a_host_without_bootc_is_reported_and_left_alone() {
    let cluster = Cluster::lease().await;
    let mut node = Node::new(&cluster, "plain").await;
    fs::remove_file(node.host.path("/usr/bin/bootc")).unwrap();
    assert_eq!(node.start().await["unsupported"]["reason"], "BootcMissing");
    node.ask("1", "Reboot", 'b').await;
    node.fails("1", "BootcMissing", false).await;
    node.settle("2").await;
    assert_eq!(node.host.changes(), [""; 0]);
    for folder in ["/etc", "/var"] {
        assert_eq!(fs::read_dir(node.host.path(folder)).unwrap().count(), 0, "{folder}");
    }
}

#[tokio::test]
async fn what_an_administrator_did_is_not_overridden() {
    let cluster = Cluster::lease().await;
    let node = Node::running(&cluster, "obstacles").await;
    let truth = node.host.bootc(&["status", "--json", "--format-version=1"]);
    let truth: Value = serde_json::from_str(&truth).unwrap();
    let mut other = truth["status"]["booted"].clone();
    other["image"]["imageDigest"] = json!(digest('c'));
    let remote = json!({"ostreeRemote": "fedora"});
    for (reason, status) in [
        ("NotBootedFromImage", json!({"booted": null})),
        ("LocalChanges", json!({"booted": {"image": null, "incompatible": true}})),
        ("RollbackQueued", json!({"rollback": other, "rollbackQueued": true})),
        ("OstreeSignatures", json!({"booted": {"image": {"image": {"signature": remote}}}})),
    ] {
        let mut reply = truth.clone();
        json_patch::merge(&mut reply["status"], &status);
        node.host.reply(Some(&reply.to_string()));
        node.wait(|status| status["unsupported"]["reason"] == reason).await;
        node.ask(reason, "Reboot", 'b').await;
        node.fails(reason, reason, false).await;
    }
    node.host.reply(Some("Segmentation fault"));
    node.wait(|status| status["unsupported"]["reason"] == "BootcFailed").await;
    node.host.reply(None);
    node.wait(|status| status["unsupported"].is_null()).await;
    assert_eq!(node.host.changes(), [""; 0]);
}

#[tokio::test]
async fn a_failed_pull_is_explained_and_not_repeated() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "pulls").await;
    node.host.refuse("bootc switch --quiet", "Pulling: http://me:hunter2@proxy/v2: unauthorized");
    node.ask("1", "Reboot", 'b').await;
    let message = node.fails("1", "StagingFailed", false).await;
    let hint = "(the policy's rollout.pullSecretName gives nodes a login)";
    assert_eq!(message, format!("bootc switch: Pulling: http://proxy/v2: unauthorized {hint}"));
    assert!(!node.agent.as_ref().unwrap().log().contains("hunter2"));

    node.host.mend();
    node.host.refuse("bootc switch --quiet", "Writing content: No space left on device");
    node.ask("2", "Prepare", 'b').await;
    node.fails("2", "DiskFull", false).await;

    node.host.mend();
    node.host.hang("bootc switch --quiet");
    node.flags.push("--pull-timeout=1s");
    node.start().await;
    node.ask("3", "Prepare", 'b').await;
    assert_eq!(node.fails("3", "StagingFailed", false).await, "bootc switch: it did not end in 1s");

    let request = json!({"id": "4", "action": "Reboot"});
    node.patch(json!({"request": request, "target": {"reference": "--apply"}})).await;
    node.fails("4", "InvalidTarget", false).await;
    node.settle("5").await;
    let pulls = node.host.changes().into_iter().filter(|it| it.starts_with("bootc"));
    assert!((2..=3).contains(&pulls.count()), "{:#?}", node.host.changes());
    assert!(!node.host.is_timer_armed() && !node.host.is_reboot_requested());
}

#[tokio::test]
async fn a_refused_reboot_leaves_nothing_for_a_stray_one() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "refused").await;
    node.host.refuse("systemctl reboot", "Operation inhibited");
    node.ask("1", "Reboot", 'b').await;
    node.fails("1", "RebootFailed", false).await;
    node.wait_next_boot('a').await;
    assert!(!node.host.is_timer_armed());

    // Without a registry, it takes the rollback deployment to discard what is staged.
    node.host.mend();
    node.update('b').await;
    node.ask("2", "Prepare", 'c').await;
    node.succeeds("2").await;
    node.host.refuse("systemctl reboot", "Operation inhibited");
    node.host.refuse("bootc switch --quiet", "connection refused");
    node.ask("3", "Reboot", 'c').await;
    node.fails("3", "RebootFailed", false).await;
    node.settle("4").await;
    assert_eq!((node.host.staged(), node.host.next_boot().digest), (None, digest('b')));
}

#[tokio::test]
async fn a_systemctl_that_fails_in_a_shutdown_has_not_refused_the_reboot() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "stopping").await;
    node.host.refuse("systemctl reboot", "Connection reset by peer");
    node.host.set_systemd("stopping", "");
    node.ask("1", "Reboot", 'b').await;
    eventually_eq("the reboot counts as accepted", true, async || {
        let record: Value =
            serde_json::from_str(&node.host.read(RECORD).unwrap_or("{}".into())).unwrap();
        record["attempt"]["rebootAcceptedAt"].is_u64()
    })
    .await;
    node.agent = None;
    node.host.reboot();
    node.start().await;
    node.succeeds("1").await;
}

#[tokio::test]
async fn a_boot_of_another_image_ends_the_attempt() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "other").await;
    for (id, reason, failed) in [
        ("1", "OtherImageBooted", &[][..]),
        ("2", "FinalizationFailed", &["ostree-boot-complete.service"]),
    ] {
        node.ask(id, "Reboot", 'b').await;
        node.host.wait_reboot_request().await;
        node.agent = None;
        node.host.cut_power();
        node.host.set_failed_units(failed);
        node.start().await;
        node.fails(id, reason, false).await;
        assert!(!node.host.is_reboot_requested());
    }

    // The boot loader gives up on the new image, which stays first in the boot order.
    node.ask("3", "Reboot", 'b').await;
    node.go_down().await;
    let (new, old) = (node.host.booted(), node.host.rollback());
    node.host.set_deployment("booted", old.as_ref());
    node.host.set_deployment("rollback", Some(&new));
    node.host.bootc(&["rollback"]);
    node.start().await;
    node.fails("3", "FellBack", true).await;
    node.wait_next_boot('a').await;
    assert!(!node.host.is_timer_armed() && !node.host.is_reboot_requested());
}
