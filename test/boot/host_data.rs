//! Accounts, SSH keys and `/var`, on a host whose administrator and programs have been at work.

use serde_json::{Value, json};

use crate::harness::{Host, Key, Site, file, file_with};

const EARLY_UNIT: &str = "[Unit]
DefaultDependencies=no
RequiresMountsFor=/var
Before=local-fs.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/local/bin/early
[Install]
WantedBy=local-fs.target
";

struct Keys {
    /// The key that both configs have.
    kept: Key,
    /// The administrator puts this one into `~/.ssh`.
    admin: Key,
    /// This one is at a path that only the base's sshd settings name.
    base: Key,
    /// This one is at a path that only the host's sshd settings name.
    local: Key,
    /// The key of the user that the second config adds.
    ada: Key,
}

fn owned(path: &str, contents: &str, user: &str) -> Value {
    file_with(path, contents, json!({"user": {"name": user}, "group": {"name": user}}))
}

fn common_files(version: &str) -> Vec<Value> {
    vec![
        file("/var/lib/svc/conf.d/x", version),
        file("/home/alice/bin/tool", version),
        file("/var/lib/demo/a b%h*", version),
        file("/var/lib/disk/conf", version),
        owned("/home/core/.config/app/conf", version, "core"),
    ]
}

/// A config with no keys, so that a rollback to it shows what happens to the administrator's key.
fn first_config() -> Value {
    let mut files = common_files("first");
    files.push(file("/var/lib/shape", "first"));
    json!({"config": {"storage": {"files": files}}})
}

fn second_config(keys: &Keys) -> Value {
    let mut files = common_files("second");
    files.extend([
        file("/var/lib/shape/conf", "second"),
        file("/var/lib/demo/only-second", ""),
        file("/var/lib/own-file", "second"),
        file_with("/var/lib/token", &"x".repeat(70_000), json!({"overwrite": false})),
        file_with("/usr/local/bin/early", "#!/bin/sh\n", json!({"mode": 0o755})),
        owned("/etc/demo/adas", "", "ada"),
        owned("/home/ada/notes", "", "ada"),
    ]);
    let ada =
        json!({"name": "ada", "groups": ["ops", "svc"], "sshAuthorizedKeys": [keys.ada.public]});
    json!({"config": {
        "passwd": {
            "users": [{"name": "core", "sshAuthorizedKeys": [keys.kept.public]}, ada],
            "groups": [{"name": "ops", "gid": 1600}],
        },
        "storage": {
            "files": files,
            "directories": [{"path": "/var/lib/svc2"}],
            "links": [{"path": "/var/lib/own-directory", "target": "/var/mnt", "overwrite": true}],
        },
        "systemd": {"units": [{"name": "early.service", "enabled": true, "contents": EARLY_UNIT}]},
    }})
}

/// Among other things, `core` gets another ID, and its ID in the image goes to `alice`.
async fn administer(host: &mut Host, keys: &Keys) {
    host.run(&format!(
        "usermod --uid 1005 core
        useradd --uid 1000 --no-create-home alice
        install -D -m 600 -o core /dev/stdin /home/core/.ssh/authorized_keys <<<'{}'
        install -D -m 644 /dev/stdin /etc/ssh/keys/core <<<'{}'
        install -D -m 644 /dev/stdin /etc/ssh/local/core <<<'{}'
        cd /var/lib
        mkdir own-directory /var/mnt/disk
        echo host | tee own-file own-directory/db token
        chown svc: token
        chmod 600 token
        echo '/var/mnt/disk /var/lib/disk none bind' >>/etc/fstab",
        keys.admin.public, keys.base.public, keys.local.public
    ))
    .await;
}

async fn assert_common(host: &mut Host, version: &str) {
    for path in [
        "/var/lib/svc/conf.d/x",
        "/home/alice/bin/tool",
        "/var/lib/demo/a b%h*",
        "/var/mnt/disk/conf",
        "/home/core/.config/app/conf",
    ] {
        assert_eq!(host.read(path).await.as_deref(), Some(version), "{path}");
    }
    for (path, expected) in [
        ("/var/home/core", "700 core:core"),
        ("/var/home/core/.config/app/conf", "644 core:core"),
        ("/var/home/alice", "700 alice:alice"),
        ("/var/lib/svc", "750 svc:svc"),
        ("/var/lib/svc2", "750 svc:svc"),
        ("/var/lib/token", "600 svc:svc"),
    ] {
        assert_eq!(host.stat(path).await, expected, "{path}");
    }
    assert_eq!(host.read("/var/lib/token").await.as_deref(), Some("host"));
}

async fn assert_new_user_works(host: &mut Host, key: &Key) {
    let script =
        "whoami; id -Gn | xargs -n 1 | sort | xargs; echo $SHELL $PWD; touch new; ls -d .config";
    let session = host.ssh("ada", key, script);
    assert_eq!(session.stdout, "ada\nada ops svc\n/bin/bash /var/home/ada\n.config", "{session:?}");
    for path in ["/etc/demo/adas", "/home/ada/notes"] {
        assert_eq!(host.stat(path).await, "644 ada:ada", "{path}");
    }
}

#[tokio::test]
async fn an_update_and_a_rollback_lose_no_data_and_no_access() {
    let site = Site::start().await;
    let [kept, admin, base, local, ada] = [(); 5].map(|()| Key::generate());
    let keys = Keys { kept, admin, base, local, ada };
    let first = site.build(first_config()).await;
    let second = site.build(second_config(&keys)).await;

    let mut host = Host::install(&site, &first).await;
    host.assert_healthy().await;
    administer(&mut host, &keys).await;

    host.update(&second).await;
    host.assert_healthy().await;
    assert_common(&mut host, "second").await;
    assert_eq!(host.run("systemctl is-active early").await, "active");
    assert_new_user_works(&mut host, &keys.ada).await;
    for key in [&keys.kept, &keys.admin, &keys.base] {
        assert!(host.can_log_in("core", key), "{}", key.public);
    }
    assert!(!host.can_log_in("core", &keys.ada));
    let in_the_way = "cd /var/lib; cat own-file; echo; readlink own-directory
        cat .machinist-original.own-file .machinist-original.own-directory/db";
    assert_eq!(host.run(in_the_way).await, "second\n/var/mnt\nhost\nhost");

    host.run(
        "echo 'AuthorizedKeysFile /etc/ssh/local/%u' >/etc/ssh/sshd_config.d/10-local.conf
        systemctl restart machinist-deliver
        systemctl restart ssh",
    )
    .await;
    assert!(host.can_log_in("core", &keys.local));
    assert!(host.can_log_in("core", &keys.kept));

    // No one can replace an immutable file, so its delivery fails.
    host.run("echo host >/var/lib/shape/db; chattr +i /var/lib/svc/conf.d/x").await;
    host.roll_back().await;
    assert_eq!(host.try_run("systemctl is-system-running").await.stdout, "degraded");
    let log = host.run("journalctl --boot --output cat --unit machinist-deliver").await;
    let failure = log.lines().find(|line| line.starts_with("/var/lib/svc/conf.d/x: "));
    assert!(failure.is_some_and(|line| line.ends_with("Operation not permitted")), "{log}");
    assert!(host.can_log_in("core", &keys.admin));
    assert!(!host.can_log_in("core", &keys.kept) && !host.can_log_in("ada", &keys.ada));

    host.run("chattr -i /var/lib/svc/conf.d/x; systemctl restart machinist-deliver").await;
    host.assert_healthy().await;
    assert_common(&mut host, "first").await;
    let restored = "cd /var/lib; cat shape .machinist-original.shape/db own-file own-directory/db";
    assert_eq!(host.run(restored).await, "firsthost\nhost\nhost");
    for path in ["/var/lib/demo/only-second", "/usr/local/bin/early"] {
        assert_eq!(host.read(path).await, None, "{path}");
    }
    host.run("test -e /home/ada/new").await;
}
