//! Updates that nothing interrupts.

use std::time::Duration;

use machinist_harness::Deployment;

use super::*;

#[tokio::test]
async fn an_update_is_staged_locked_and_boots_only_on_request() {
    let cluster = Cluster::lease().await;
    let mut node = Node::new(&cluster, "locked").await;
    node.host.start_unit("bootc-fetch-apply-updates.timer");
    // The target is an index, and bootc reports one of its manifests.
    node.host.add_index(&digest('b'), &digest('1'));
    let status = node.start().await;
    assert_eq!(status["booted"], json!({"reference": image('a'), "digest": digest('a')}));
    assert_eq!(status["image"], "sha256:aaaaaaaaaaaa");

    node.ask("1", "Prepare", 'b').await;
    let status = node.succeeds("1").await;
    assert_eq!(status["staged"], json!({"reference": image('b'), "digest": digest('1')}));
    assert_eq!(status["isStagedLocked"], true);
    assert_eq!(node.host.next_boot().reference, image('a'));
    assert_eq!(node.host.read("/run/reboot-required"), None);

    node.ask("2", "Reboot", 'b').await;
    node.reboot().await;
    let status = node.succeeds("2").await;
    assert_eq!(status["image"], "sha256:bbbbbbbbbbbb");
    assert_eq!(status["rollback"]["reference"], image('a'));
    assert!(node.host.is_timer_armed());

    node.ask("3", "Verify", 'b').await;
    assert_eq!(node.succeeds("3").await["health"], json!({"isStarted": true}));
    assert!(!node.host.is_timer_armed());
    node.patch(json!({"request": null})).await;
    let status = node.wait(|status| status["health"].is_null()).await;
    assert_eq!(warnings(&status), [""; 0]);
    let stage = format!("bootc switch --quiet --download-only {}", image('b'));
    let stop = "systemctl stop bootc-fetch-apply-updates.timer";
    let unlock = "bootc switch --from-downloaded";
    assert_eq!(node.host.changes(), [stop, &stage, unlock, "systemctl reboot"]);

    // At rest it asks nothing of the server or of bootc, yet it sees what others do to the host.
    let (audit, calls) = (cluster.audit_from_now(), node.host.calls());
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(node.host.calls(), calls);
    node.host.bootc(&["switch", &image('c')]);
    let status = node.wait(|status| status["staged"]["reference"] == image('c')).await;
    assert_eq!(warnings(&status), ["NextBootDiffers"]);
    eventually_eq("the agent's requests", ["patch"], async || {
        let requests = audit.requests_by("(agent)").into_iter().map(|request| request.verb);
        requests.filter(|verb| verb != "watch").collect::<Vec<_>>()
    })
    .await;
    node.settle("4").await;
    assert_eq!(node.host.next_boot().reference, image('c'));
}

#[tokio::test]
async fn a_target_that_something_else_unlocks_is_taken_back() {
    let cluster = Cluster::lease().await;
    let node = Node::running(&cluster, "unlocked").await;
    node.ask("1", "Prepare", 'b').await;
    node.succeeds("1").await;
    node.host.bootc(&["switch", "--from-downloaded"]);
    node.wait_next_boot('a').await;
}

#[tokio::test]
async fn old_bootc_stages_only_for_the_reboot_and_signatures_stay_enforced() {
    let cluster = Cluster::lease().await;
    let mut node = Node::new(&cluster, "old").await;
    node.host.use_old_bootc();
    node.host
        .set_deployment("booted", Some(&Deployment { is_enforced: true, ..node.host.booted() }));
    node.start().await;

    node.ask("1", "Prepare", 'b').await;
    assert_eq!(node.succeeds("1").await["attempt"]["plan"]["isLive"], false);
    assert_eq!(node.host.changes(), [""; 0]);
    node.update('b').await;
    let stage = format!("bootc switch --quiet --enforce-container-sigpolicy {}", image('b'));
    assert_eq!(node.host.changes(), [&stage, "systemctl reboot"]);
    assert!(node.host.booted().is_enforced);
}

#[tokio::test]
async fn only_what_the_update_broke_counts_against_it() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "health").await;
    node.host.set_failed_units(&["old.service"]);
    node.host.fail_unit_on("", "old.service");
    node.host.fail_unit_on(&digest('b'), "new.service");
    node.ask("1", "Reboot", 'b').await;
    node.go_down().await;
    node.host.write("/usr/lib/bootc/kargs.d/a.toml", r#"kargs = ["rw", "nosmt", 'x-y="a b"']"#);
    node.host.write("/proc/cmdline", "rw \"x_y=a b\"\n");
    node.host.set_systemd("starting", "Id=slow.service\nActiveState=activating\n");
    node.start().await;

    node.ask("2", "Verify", 'b').await;
    let expected = json!({"isStarted": false, "startingUnits": ["slow.service"],
        "newlyFailedUnits": ["new.service"], "missingKernelArguments": ["nosmt"]});
    assert_eq!(node.succeeds("2").await["health"], expected);
    node.host.set_systemd("degraded", "");
    node.wait(|status| status["health"]["isStarted"] == true).await;
}

#[tokio::test]
async fn the_way_back_keeps_edits_and_needs_no_registry() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "back").await;
    node.update('b').await;
    node.host.write("/etc/edited", "on b");
    node.ask_to_return("1", "Reboot", 'a').await;
    node.reboot().await;
    node.succeeds("1").await;
    assert_eq!(node.host.read("/etc/edited").as_deref(), Some("on b"));
    assert!(!node.host.is_timer_armed());

    node.host.refuse("bootc switch --quiet", "connection refused");
    node.ask_to_return("2", "Prepare", 'b').await;
    node.succeeds("2").await;
    node.ask_to_return("3", "Reboot", 'b').await;
    node.reboot().await;
    assert_eq!(node.succeeds("3").await["booted"]["reference"], image('b'));
    assert_eq!(node.host.changes().iter().filter(|it| *it == "bootc rollback").count(), 1);
}
