//! A host that runs an image from release 0.1.0 moves to one of today's, and back.

use serde_json::{Value, json};

use crate::harness::{Host, Key, Site, file, file_with};

/// See the README beside these files, and `config.yaml` for what the layer holds.
const OLD_LAYER: &[u8] = include_bytes!("../data/released-layer/layer.tar.gz");
const OLD_KEY: &str = include_str!("../data/released-layer/test-only-key");

const UNDO_LIST: &str = "/etc/tmpfiles.d/00-machinist-undo.conf";
const AUTHORIZED_KEYS: &str = "/home/core/.ssh/authorized_keys";
/// The old image overwrites this edit whenever it boots. The new one must keep it.
const EDIT: &str = "echo host >/var/lib/demo/dropped-edited";

/// The old config, less its second key and its `dropped` files, and with `new` in place of `old`.
fn new_spec(key: &Key) -> Value {
    let core = json!({"user": {"name": "core"}, "group": {"name": "core"}});
    json!({
        "kernelArguments": ["demo.version=new"],
        "config": {
            "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key.public]}]},
            "storage": {
                "directories": [{"path": "/var/lib/data"}],
                "links": [{"path": "/var/lib/demo/link", "target": "same"}],
                "files": [
                    file("/var/lib/demo/same", "same"),
                    file("/var/lib/demo/a b%h", "new"),
                    file("/var/lib/demo/changed", "new"),
                    file_with("/var/lib/demo/seed", "new", json!({"overwrite": false})),
                    file_with("/usr/local/bin/tool", "new", json!({"mode": 0o755})),
                    file_with("/home/core/.config/app", "new", core),
                    file("/var/lib/demo/big", &"x".repeat(70_000)),
                ],
            },
        },
    })
}

#[tokio::test]
async fn a_host_from_the_first_release_loses_no_key_and_no_file() {
    let site = Site::start().await;
    let (configured, administrator) = (Key::from_private(OLD_KEY), Key::generate());
    let old = site.base_with_layer(OLD_LAYER).await;
    let new = site.build(new_spec(&configured)).await;

    let mut host = Host::install(&site, &old).await;
    assert_old(&mut host, &configured).await;
    host.run("echo host | tee /var/lib/data/db /var/lib/demo/seed").await;
    host.run(&format!("echo '{}' >>{AUTHORIZED_KEYS}", administrator.public)).await;
    host.run(EDIT).await;
    host.run(
        "cd /var/lib/demo; rm dropped-replaced; mkdir dropped-replaced; echo host >dropped-replaced/db",
    )
    .await;

    host.update(&new).await;
    assert_new(&mut host, [&configured, &administrator]).await;
    assert_eq!(host.run("cat /var/lib/demo/dropped-replaced/db").await, "host");
    // The old image would delete a directory at this path.
    host.run("rm -r /var/lib/demo/dropped-replaced").await;

    host.roll_back().await;
    assert_old(&mut host, &configured).await;
    host.run(EDIT).await;

    host.roll_back().await;
    assert_new(&mut host, [&configured, &administrator]).await;
}

async fn assert_old(host: &mut Host, key: &Key) {
    assert_configured_files(host, "old").await;
    host.run(&format!("grep authorized_keys {UNDO_LIST}; grep revoked {AUTHORIZED_KEYS}")).await;
    assert_eq!(host.read("/var/lib/demo/dropped").await.as_deref(), Some("old"));
    assert!(host.can_log_in("core", key));
}

async fn assert_new(host: &mut Host, keys: [&Key; 2]) {
    assert_configured_files(host, "new").await;
    for key in keys {
        assert!(host.can_log_in("core", key), "{}", key.public);
    }
    // Only the key that left the config has left the file.
    let lines = keys.map(|key| key.public.as_str()).join("\n");
    assert_eq!(host.read(AUTHORIZED_KEYS).await, Some(lines));
    assert_eq!(host.stat(AUTHORIZED_KEYS).await, "600 core:core");

    for path in ["/var/lib/data/db", "/var/lib/demo/seed", "/var/lib/demo/dropped-edited"] {
        assert_eq!(host.read(path).await.as_deref(), Some("host"), "{path}");
    }
    for path in [UNDO_LIST, "/var/lib/demo/dropped"] {
        assert_eq!(host.read(path).await, None, "{path}");
    }
    // What the old image wrote is not the host's own, so no copy of it is set aside.
    let copies = "find /var/lib/demo /usr/local/bin/ /home/core/.config -name '.machinist-*'";
    assert_eq!(host.run(copies).await, "");
}

async fn assert_configured_files(host: &mut Host, version: &str) {
    host.assert_healthy().await;
    let paths = [
        "/var/lib/demo/changed",
        "/var/lib/demo/a b%h",
        "/usr/local/bin/tool",
        "/home/core/.config/app",
    ];
    for path in paths {
        assert_eq!(host.read(path).await.as_deref(), Some(version), "{path}");
    }
    assert_eq!(host.read("/var/lib/demo/link").await.as_deref(), Some("same"));
    assert_eq!(host.run("wc -c </var/lib/demo/big").await, "70000");
    assert_eq!(host.stat("/home/core/.config/app").await, "644 core:core");
    let argument = host.run("grep -o 'demo.version=[a-z]*' /proc/cmdline").await;
    assert_eq!(argument, format!("demo.version={version}"));
}
