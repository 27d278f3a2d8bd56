//! The agent together with the config layer's rollback timer.

use machinist_harness::repository_root;

use super::*;

const DISARM: &str = "rm var/lib/machinist/rollback/armed";

fn rollbacks(node: &Node) -> usize {
    node.host.changes().iter().filter(|call| *call == "bootc rollback").count()
}

/// A node that has booted the image `b`, where no agent runs.
async fn unconfirmed<'a>(cluster: &'a Cluster, name: &'static str) -> Node<'a> {
    let mut node = Node::running(cluster, name).await;
    node.host.add_index(&digest('b'), &digest('1'));
    node.ask("1", "Reboot", 'b').await;
    node.go_down().await;
    node
}

#[tokio::test]
async fn an_unconfirmed_boot_is_rolled_back_once_and_reported() {
    let cluster = Cluster::lease().await;
    let mut node = unconfirmed(&cluster, "fires").await;
    // The agent works, but the controller cannot see the node.
    node.start().await;
    node.succeeds("1").await;
    node.agent = None;
    assert!(node.host.run_timer("").contains("rolls back in 1200 s"));
    assert_eq!(node.host.run_timer(""), "");
    node.go_down().await;
    assert_eq!(node.host.run_timer(""), "");
    assert_eq!((node.host.booted().reference, rollbacks(&node)), (image('a'), 1));

    node.start().await;
    let message = node.fails("1", "RolledBack", true).await;
    assert!(message.ends_with(&format!("has returned the host to {}", image('a'))), "{message}");
    node.ask("2", "Verify", 'b').await;
    node.fails("2", "RolledBack", true).await;
    node.ask_to_return("3", "Verify", 'a').await;
    node.succeeds("3").await;
    assert!(!node.host.is_reboot_requested());
}

#[tokio::test]
async fn the_timer_spares_every_other_boot() {
    let cluster = Cluster::lease().await;
    let mut node = Node::running(&cluster, "spared").await;
    assert_eq!(node.host.run_timer(""), "");

    // The boot in which it was armed, and a boot of the old image.
    node.ask("1", "Reboot", 'b').await;
    node.host.wait_reboot_request().await;
    node.agent = None;
    assert_eq!(node.host.run_timer(""), "");
    node.host.cut_power();
    assert!(node.host.run_timer("").contains("not the image that the timer was armed for"));
    assert!(!node.host.is_timer_armed());

    // A boot that is confirmed, even if the next update has armed the timer again meanwhile.
    node.start().await;
    node.ask("2", "Reboot", 'b').await;
    node.go_down().await;
    let armed = node.host.read("/var/lib/machinist/rollback/armed").unwrap();
    node.host.run_timer(DISARM);
    node.host.write("/var/lib/machinist/rollback/armed", &armed);
    node.host.run_timer("sed -i s/request=.*/request=next/ var/lib/machinist/rollback/armed");
    node.host.write("/var/lib/machinist/rollback/armed", &armed);
    node.start().await;
    node.ask("3", "Verify", 'b').await;
    node.succeeds("3").await;

    // A later reboot, with no control plane.
    node.agent = None;
    node.host.reboot();
    assert_eq!(node.host.run_timer(""), "");
    assert_eq!((rollbacks(&node), node.host.is_reboot_requested()), (0, false));
}

#[tokio::test]
async fn a_timer_that_is_cut_short_goes_on_without_undoing_itself() {
    let cluster = Cluster::lease().await;
    let mut node = unconfirmed(&cluster, "resumes").await;
    node.host.refuse("bootc rollback", "Read-only file system");
    assert!(node.host.run_timer("").ends_with("could not be rolled back.\n"));
    assert!(!node.host.is_reboot_requested());

    // It is too late to confirm the boot.
    node.ask("2", "Verify", 'b').await;
    node.start().await;
    assert!(node.fails("2", "RolledBack", true).await.ends_with("is rolling the host back"));
    node.agent = None;

    node.host.mend();
    node.host.bootc(&["rollback"]);
    assert!(!node.host.run_timer("").contains("rolls back in"));
    node.go_down().await;
    assert_eq!(node.host.booted().reference, image('a'));
}

#[tokio::test]
async fn a_host_that_keeps_crashing_does_not_wait_for_the_deadline() {
    let cluster = Cluster::lease().await;
    let node = unconfirmed(&cluster, "crashes").await;
    for _ in 0..3 {
        node.host.run_timer("exit 1");
        assert_eq!(rollbacks(&node), 0);
        node.host.cut_power();
    }
    node.host.run_timer("exit 1");
    assert_eq!(
        (node.host.next_boot().reference, node.host.is_reboot_requested()),
        (image('a'), true)
    );
}

#[tokio::test]
async fn an_image_without_the_timer_is_pointed_out() {
    let cluster = Cluster::lease().await;
    let node = Node::running(&cluster, "pinned").await;
    let folder = format!("/ostree/deploy/default/deploy/{}.0", "b".repeat(64));
    node.host.write(&format!("{folder}/usr/x"), "");
    node.ask("1", "Prepare", 'b').await;
    let status = node.succeeds("1").await;
    assert_eq!(warnings(&status), ["NoRollbackTimer"]);
    assert!(status["warnings"].to_string().contains("this release"), "{status:#}");

    node.host.write(&format!("{folder}/usr/lib/machinist/inventory"), "");
    node.ask("2", "Prepare", 'b').await;
    let status = node.succeeds("2").await;
    assert!(status["warnings"].to_string().contains("has no /sysroot"), "{status:#}");
}

#[test]
fn the_timer_reads_the_replies_of_real_bootc() {
    let host = StandInHost::new(&image('a'));
    let changes_for = |reply: &str, digest: &Value| {
        let armed = format!("seconds=1\ndigest={}\n", digest.as_str().unwrap());
        host.write("/var/lib/machinist/rollback/armed", &armed);
        host.reply(Some(reply));
        let before = host.changes().len();
        host.run_timer("");
        host.changes().split_off(before)
    };
    host.set_deployment("rollback", Some(&host.booted()));
    let recorded = |name: &str| -> Value {
        let path = repository_root().join(format!("test/data/bootc-status/{name}.json"));
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    };
    let digest_of =
        |reply: &Value, entry: &str| reply["status"][entry]["image"]["imageDigest"].clone();

    let mut updated = recorded("updated");
    let (booted, rollback) = (digest_of(&updated, "booted"), digest_of(&updated, "rollback"));
    // An image's author chooses its version, and an update that is only known of is not booted.
    updated["status"]["booted"]["image"]["version"] = json!("}\\\"]} \"rollbackQueued\":true \\");
    updated["status"]["booted"]["cachedUpdate"] = json!({"imageDigest": rollback});
    for reply in [format!("{updated}"), format!("{updated:#}")] {
        assert_eq!(changes_for(&reply, &booted), ["bootc rollback", "systemctl reboot"]);
        assert_eq!(changes_for(&reply, &rollback), [""; 0]);
    }
    let (queued, first) = (recorded("rollback-queued"), recorded("booted"));
    assert_eq!(
        changes_for(&queued.to_string(), &digest_of(&queued, "booted")),
        ["systemctl reboot"]
    );
    assert_eq!(changes_for(&first.to_string(), &digest_of(&first, "booted")), [""; 0]);
}

#[test]
fn a_timer_that_is_cleared_as_it_fires_reboots_nothing() {
    let host = StandInHost::new(&image('a'));
    host.set_deployment("rollback", Some(&host.booted()));
    let state = "/var/lib/machinist/rollback";
    host.write(&format!("{state}/armed"), &format!("seconds=1\ndigest={}\n", digest('a')));
    host.hang("bootc rollback");
    std::thread::scope(|scope| {
        scope.spawn(|| host.run_timer(""));
        let firing = host.path(&format!("{state}/firing"));
        while std::fs::remove_file(&firing).is_err() {
            assert!(!host.is_reboot_requested());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        host.mend();
    });
    assert_eq!(host.changes(), ["bootc rollback"; 2]);
}

#[tokio::test]
async fn a_return_that_staging_would_misorder_takes_the_old_boot_entry() {
    let cluster = Cluster::lease().await;
    let mut node = unconfirmed(&cluster, "order").await;
    let (file, old) = ("/usr/lib/bootc/kargs.d/50-machinist.toml", "a".repeat(64));
    node.host.write(file, "kargs = ['a=2']");
    node.host
        .write(&format!("/ostree/deploy/default/deploy/{old}.0{file}"), "kargs = ['a=1', 'a=2']");
    node.start().await;
    let request = json!({"id": "2", "action": "Reboot", "isRollback": true});
    node.patch(json!({"request": request, "target": {"reference": image('a')}})).await;
    node.host.wait_reboot_request().await;
    assert_eq!((node.host.staged(), rollbacks(&node)), (None, 1));
}
