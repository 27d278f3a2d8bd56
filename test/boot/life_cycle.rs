//! The ordinary life of a host: install, update and rollback.

use std::io::ErrorKind;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{Host, Key, Site, file, file_with};

const DEMO_UNIT: &str = "[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/bin/demo
StandardOutput=file:/run/demo
[Install]
WantedBy=multi-user.target
";

/// A config whose files and kernel argument all name its `version`.
fn spec(version: &str, keys: &[&Key], unit_to_mask: &str) -> Value {
    let script = format!("#!/bin/sh\necho {version}\n");
    let private = json!({"mode": 0o640, "user": {"name": "svc"}, "group": {"name": "svc"}});
    let keys: Vec<_> = keys.iter().map(|key| &key.public).collect();
    json!({
        "kernelArguments": [format!("demo.version={version}"), "demo.text=\"a b\""],
        "config": {
            "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": keys}]},
            "storage": {"files": [
                file_with("/etc/demo/changed", version, private),
                file("/etc/demo/edited", version),
                file(&format!("/etc/demo/only-{version}"), ""),
                file("/var/lib/demo/changed", version),
                file_with("/usr/local/bin/demo", &script, json!({"mode": 0o755})),
            ]},
            "systemd": {"units": [
                {"name": "demo.service", "enabled": true, "contents": DEMO_UNIT},
                {"name": unit_to_mask, "mask": true},
            ]},
        },
    })
}

async fn assert_runs(host: &mut Host, version: &str) {
    host.assert_healthy().await;
    for path in ["/etc/demo/changed", "/var/lib/demo/changed", "/run/demo"] {
        assert_eq!(host.read(path).await.as_deref(), Some(version), "{path}");
    }
    assert_eq!(host.stat("/etc/demo/changed").await, "640 svc:svc");
    assert_eq!(host.run("cd /etc/demo; echo only-*").await, format!("only-{version}"));
    let argument = host.run("grep -o 'demo.version=[a-z]*' /proc/cmdline").await;
    assert_eq!(argument, format!("demo.version={version}"));
    host.run("grep 'demo.text=\"a b\"' /proc/cmdline").await;
}

async fn vendor_unit_state(host: &mut Host) -> String {
    host.try_run("systemctl is-active vendor-on").await.stdout
}

#[tokio::test]
async fn a_host_follows_its_config_through_an_update_and_a_rollback() {
    let site = Site::start().await;
    let (kept, revoked) = (Key::generate(), Key::generate());
    let first = site.build(spec("first", &[&kept, &revoked], "vendor-off.service")).await;
    let second = site.build(spec("second", &[&kept], "vendor-on.service")).await;

    let mut host = Host::install(&site, &first).await;
    assert_runs(&mut host, "first").await;
    assert_eq!(vendor_unit_state(&mut host).await, "active");
    assert_eq!(host.ssh("core", &revoked, "whoami").stdout, "core");
    assert_reaches_only_the_site(&mut host, &site).await;
    host.run("echo host | tee /etc/demo/edited /var/lib/demo/data").await;

    host.assert_bootc_replies_as_recorded("booted").await;
    host.run(&format!("bootc switch {}", second.reference)).await;
    host.assert_bootc_replies_as_recorded("staged").await;
    host.run("ostree admin lock-finalization").await;
    host.assert_bootc_replies_as_recorded("locked").await;
    host.run("ostree admin lock-finalization --unlock").await;

    host.reboot().await;
    host.assert_bootc_replies_as_recorded("updated").await;
    // No agent has updated this host.
    host.assert_timer_is_off().await;
    assert_runs(&mut host, "second").await;
    assert_eq!(vendor_unit_state(&mut host).await, "inactive");
    assert!(host.can_log_in("core", &kept));
    assert!(!host.can_log_in("core", &revoked));
    assert_eq!(host.run("cat /etc/demo/edited /var/lib/demo/data").await, "host\nhost");

    host.run("bootc rollback").await;
    host.assert_bootc_replies_as_recorded("rollback-queued").await;
    host.reboot().await;
    host.assert_bootc_replies_as_recorded("rolled-back").await;
    assert_runs(&mut host, "first").await;
    assert_eq!(vendor_unit_state(&mut host).await, "active");
    assert!(host.can_log_in("core", &revoked));
    assert_eq!(host.run("cat /etc/demo/edited /var/lib/demo/data").await, "host\nhost");
}

async fn assert_reaches_only_the_site(host: &mut Host, site: &Site) {
    let (cluster, registry) = (&site.cluster, site.registry.host());
    host.run(&format!("echo '{}' >/run/ca.pem", cluster.ca_pem())).await;
    let ready = format!(
        "curl -fsS --cacert /run/ca.pem --oauth2-bearer {} {}/readyz",
        cluster.token(),
        cluster.url()
    );
    assert_eq!(host.run(&ready).await, "ok");
    assert_eq!(host.run(&format!("curl -fsS http://{registry}/v2/")).await, "{}");

    // Without its restriction, QEMU would lead 10.0.2.2 to this listener.
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    let attempt = host.try_run(&format!("timeout 3 bash -c ': </dev/tcp/10.0.2.2/{port}'")).await;
    assert_ne!(attempt.status, 0);
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
