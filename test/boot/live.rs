//! Live changes, and what is left of them after a loss of power, a reboot and a rollback.

use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::pool::POOL;
use crate::harness::{Host, Image, Key, Site, file, file_with};

/// It fails on a bad setting, and otherwise shows the one that it has read.
const APP: &str = "[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'read -r line </etc/app/conf; [ $$line != bad ] && echo $$line >/run/app'
[Install]
WantedBy=multi-user.target
";
const EXTRA: &str = "[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
[Install]
WantedBy=multi-user.target
";
const TOKEN: &str = "/run/app-secrets/token";
const ODD: &str = "/etc/app/-$(reboot) 'a' *";

/// The first image, with `line` as the app's setting.
fn small(line: &str, keys: &[&Key]) -> Value {
    let keys = Vec::from_iter(keys.iter().map(|key| &key.public));
    json!({"config": {
        "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": keys}]},
        "storage": {"files": [
            file("/etc/app/conf", &format!("{line}\n")),
            file("/etc/app/edited-before", "first"),
            file("/var/lib/app/data", "first"),
            file("/etc/app/leaves", ""),
        ]},
        "systemd": {"units": [{"name": "app.service", "enabled": true, "contents": APP}]},
    }})
}

/// Differs from [`small`] in each kind of entry.
fn large(line: &str, keys: &[&Key]) -> Value {
    let mut spec = small(line, keys);
    let private = json!({"mode": 0o640, "user": {"name": "svc"}, "group": {"name": "svc"}});
    spec["config"]["storage"]["files"] = json!([
        file("/etc/app/conf", &format!("{line}\n")),
        file("/etc/app/edited-before", line),
        file("/var/lib/app/data", line),
        file("/etc/app/edited-after", line),
        file_with(ODD, line, private),
    ]);
    spec["config"]["systemd"]["units"] = json!([
        {"name": "app.service", "enabled": true, "contents": APP},
        {"name": "extra.service", "enabled": true, "contents": EXTRA},
        {"name": "vendor-on.service", "enabled": false},
    ]);
    spec
}

/// What the app has read, the file under `/var`, and whether the two other units run.
async fn state(host: &mut Host) -> String {
    let script = "echo $(</run/app) $(</var/lib/app/data) $(systemctl is-active extra vendor-on)";
    host.run(script).await
}

/// The paths of the test that ostree would carry into the next image.
async fn local_edits(host: &mut Host) -> String {
    let script =
        "ostree admin config-diff | grep -E ' (app|\\.machinist|machine-config)|extra|vendor'";
    host.run(&format!("echo $({script} | cut -c 6- | sort)")).await
}

/// Waits until the agent reports just this drift, each item as `NAME CHANGE`.
async fn wait_drift(host: &mut Host, site: &Site, expected: &[&str]) {
    let items = expected.iter().filter_map(|item| item.split_once(' '));
    let items = Vec::from_iter(items.map(|(name, change)| json!({"name": name, "change": change})));
    let drift = json!({"count": items.len(), "items": items});
    host.wait_node(site, "the drift is reported", |node| node["status"]["drift"] == drift).await;
}

async fn assert_applied(host: &mut Host, site: &Site, booted: &Image, applied: &Image) -> Value {
    let mut node = host.wait_updated(site, applied).await;
    let images = ["booted", "applied", "staged"].map(|it| &node["status"][it]["reference"]);
    assert_eq!(images, [&booted.reference, &applied.reference, &applied.reference]);
    assert_eq!(host.booted().await, booted.reference);
    site.cluster.wait_condition(POOL, "worker", "Updated", "True").await;
    node["status"].take()
}

#[tokio::test]
async fn live_changes_leave_nothing_behind_but_the_administrators_edits() {
    let site = Site::with_rollout().await;
    site.set_rollout(json!({"live": [
        {"path": "/etc/app", "restart": ["app.service"]},
        {"path": "/var/lib/app"},
        {"path": "/etc/systemd/system/extra.service", "restart": ["extra.service"]},
        {"path": "/etc/systemd/system/vendor-on.service", "restart": ["vendor-on.service"]},
    ], "secrets": [
        {"secretName": "app", "key": "token", "path": TOKEN, "mode": 0o440, "user": "svc", "group": "svc"},
    ]}))
    .await;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"},
        "stringData": {"token": "hunter2"}});
    site.cluster.create(secret).await;
    let (kept, revoked) = (Key::generate(), Key::generate());
    let first = site.build(small("first", &[&kept, &revoked])).await;
    let mut host = Host::install(&site, &first).await;
    host.join(&site).await;
    host.wait_updated(&site, &first).await;
    site.cluster.wait_condition(POOL, "worker", "Updated", "True").await;
    assert!(host.can_log_in("core", &revoked));

    // One line, and one key.
    let second = site.build(small("second", &[&kept])).await;
    let is_handed_over = |node: &Value| node["spec"]["target"]["reference"] == second.reference;
    host.wait_node(&site, "the hand-over", is_handed_over).await;
    let start = Instant::now();
    host.run("until [[ $(</run/app) == second ]]; do sleep 0.5; done").await;
    println!("from the hand-over to the effect: {:.1?}", start.elapsed());
    assert!(host.can_log_in("core", &kept) && !host.can_log_in("core", &revoked));
    assert_applied(&mut host, &site, &first, &second).await;

    // A failed restart.
    let bad = site.build(small("bad", &[&kept])).await;
    host.wait_node(&site, "the node has failed", |node| node["spec"]["step"] == "Failed").await;
    assert_eq!(host.run("cat /etc/app/conf").await, "second");
    assert_eq!(state(&mut host).await, "second first inactive active");
    assert!(!host.bootc_status().await.to_string().contains(&bad.reference));
    host.assert_healthy().await;

    // Every kind of entry, on top of the first change.
    host.run("echo mine >/etc/app/edited-before").await;
    let third = site.build(large("third", &[&kept])).await;
    let status = assert_applied(&mut host, &site, &first, &third).await;
    assert!(status["warnings"].to_string().contains("/etc/app/edited-before"), "{status:#}");
    assert_eq!(state(&mut host).await, "third third active inactive");
    assert_eq!(host.stat(ODD).await, "640 svc:svc");
    assert_eq!(host.read("/etc/app/leaves").await, None);
    assert_eq!(host.boots(), 1);
    wait_drift(&mut host, &site, &["/etc/app/edited-before Modified"]).await;

    // Nothing is finalized, so the first image boots, from units that the change had replaced.
    host.run("echo mine >/etc/app/edited-after; systemctl disable --now test-agent; sync").await;
    host.cut_power().await;
    host.assert_healthy().await;
    assert_eq!(host.booted().await, first.reference);
    assert!(host.can_log_in("core", &kept) && !host.can_log_in("core", &revoked));
    assert_eq!(state(&mut host).await, "first first inactive active");
    assert_eq!(local_edits(&mut host).await, "app/edited-after app/edited-before");

    // The agent applies the change again. The next image needs a reboot, and has other versions.
    host.run("systemctl enable --now test-agent").await;
    let boot_id = host.run("cat /proc/sys/kernel/random/boot_id").await;
    host.wait_node(&site, "the agent is back", |node| node["status"]["bootID"] == boot_id).await;
    assert_applied(&mut host, &site, &first, &third).await;
    let with_argument = |line, keys| {
        let mut spec = large(line, keys);
        spec["kernelArguments"] = json!(["demo=1"]);
        spec
    };
    let only_kept = [&kept];
    let fourth = site.build(with_argument("fourth", &only_kept)).await;
    host.wait_updated(&site, &fourth).await;
    assert_eq!((host.boots(), host.booted().await), (3, fourth.reference.clone()));
    assert_eq!(state(&mut host).await, "fourth fourth active inactive");
    assert_eq!(local_edits(&mut host).await, "app/edited-after app/edited-before");

    // The Secret's file is back after the boot, and drift is now measured from the booted image.
    assert_eq!(host.run(&format!("cat {TOKEN}")).await, "hunter2");
    assert_eq!(host.stat(TOKEN).await, "440 svc:svc");
    host.run("systemctl --no-reload disable extra; chmod 600 /var/lib/app/data").await;
    let drift = [
        "extra.service Disabled",
        "/etc/app/edited-after Modified",
        "/etc/app/edited-before Modified",
        "/var/lib/app/data ModeChanged",
    ];
    wait_drift(&mut host, &site, &drift).await;
    host.run("systemctl --no-reload enable extra; chmod 644 /var/lib/app/data").await;

    // The last key goes. Then the administrator rolls back, with no agent.
    let fifth = site.build(with_argument("fifth", &[])).await;
    assert_applied(&mut host, &site, &fourth, &fifth).await;
    assert!(!host.can_log_in("core", &kept));
    assert_eq!(state(&mut host).await, "fifth fifth active inactive");
    let remove_agent = "systemctl stop test-agent
        unshare --mount sh -ec 'mount -o remount,rw /sysroot
            rm /sysroot/ostree/deploy/default/deploy/*/etc/systemd/system/*.wants/test-agent.service'";
    host.run(remove_agent).await;
    host.roll_back().await;
    host.assert_healthy().await;
    assert_eq!(state(&mut host).await, "first first inactive active");
    assert_eq!(local_edits(&mut host).await, "app/edited-after app/edited-before");
    assert_eq!(host.run("cat /etc/app/edited-*").await, "mine\nmine");
    // The deployment that was left has its own image's file again.
    let both = "echo $(sort /sysroot/ostree/deploy/default/deploy/*/etc/app/conf)";
    assert_eq!(host.run(both).await, "first fourth");
}
