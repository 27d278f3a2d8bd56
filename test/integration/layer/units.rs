//! The image's units are enabled and disabled as `systemctl` would do it.

use machinist_harness::Entry;

use super::*;

fn vendor(name: &str, install: &str) -> Entry {
    let text = format!("[Unit]\nDescription={name}\n\n[Install]\n{install}\n");
    Entry::file(&format!("/usr/lib/systemd/system/{name}"), text)
}

fn base() -> Image {
    let etc = |path: &str, unit: &str| {
        let target = format!("/usr/lib/systemd/system/{unit}");
        Entry::symlink(&format!("/etc/systemd/system/{path}"), &target)
    };
    Image::minimal_os().layer(&[
        vendor(
            "web.service",
            "WantedBy=a.target \\\n b.target\nAlias=httpd.service\nAlso=web.socket",
        ),
        vendor("web.socket", "RequiredBy=sockets.target"),
        vendor("tty@.service", "WantedBy=getty.target\nDefaultInstance=1\nAlias=vt@.service"),
        vendor("my-job@.timer", "WantedBy=%j@%i.target"),
        vendor("child@.service", "WantedBy=parent@.service"),
        vendor("moved.service", "WantedBy=old.target"),
        vendor("moved.service.d/10.conf", "WantedBy=hidden.target"),
        vendor("moved.service.d/30.conf", "WantedBy=last.target"),
        vendor("real.service", "WantedBy=a.target"),
        Entry::symlink("/usr/lib/systemd/system/nickname.service", "real.service"),
        vendor("old.service", "WantedBy=a.target\nAlias=older.service\nAlso=old.socket"),
        vendor("old.socket", "WantedBy=sockets.target"),
        vendor("many@.service", "WantedBy=a.target"),
        etc("older.service", "old.service"),
        etc("a.target.wants/old.service", "old.service"),
        etc("sockets.target.wants/old.socket", "old.socket"),
        etc("a.target.wants/many@1.service", "many@.service"),
        etc("a.target.wants/many@2.service", "many@.service"),
        Entry::symlink("/etc/systemd/system/sshd.service", "/dev/null"),
    ])
}

const ENABLED: [&str; 10] = [
    "child@.service",
    "moved.service",
    "my-job@x.timer",
    "nickname.service",
    "own.service",
    "sshd.service",
    "tty@.service",
    "tty@2.service",
    r"tty@a\x2db.service",
    "web.service",
];
const DISABLED: [&str; 2] = ["many@1.service", "old.service"];

/// The config, with or without its `enabled` fields.
fn config(switched: bool) -> Value {
    let own = "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n";
    let reset = "[Install]\nWantedBy=\nWantedBy=new.target\n";
    let unit = |name: &str, enabled: bool| {
        let mut unit = match name {
            "own.service" => json!({"contents": own}),
            "moved.service" => json!({"dropins": [{"name": "10.conf", "contents": reset}]}),
            "sshd.service" => json!({"mask": false}),
            _ => json!({}),
        };
        unit["name"] = name.into();
        unit["enabled"] = json!(switched.then_some(enabled));
        unit
    };
    let masked = json!({"name": "noisy.service", "mask": true});
    let units = ENABLED.map(|name| unit(name, true)).into_iter();
    let units = units.chain(DISABLED.map(|name| unit(name, false))).chain([masked]);
    json!({"systemd": {"units": units.collect::<Vec<_>>()}})
}

fn systemctl(image: &Unpacked, arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("systemctl"));
    // Debian's would otherwise hand some units to the scripts of SysV init.
    command.env("SYSTEMCTL_SKIP_SYSV", "1").arg("--root").arg(&image.root).args(arguments);
    command
}

fn links(image: &Unpacked) -> BTreeMap<String, String> {
    let target = |entry: walkdir::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?.display().to_string();
        // Debian's systemd finds units through the link /lib.
        Some(target.trim_start_matches("/usr").to_owned())
    };
    let entries = walk(&image.root.join("etc/systemd/system")).into_iter();
    entries.filter_map(|(path, entry)| Some((path, target(entry)?))).collect()
}

#[tokio::test]
async fn links_are_those_that_systemctl_makes() {
    let registry = Registry::start().await;
    let ours = build(&registry, &base(), config(true)).await.unwrap();
    assert_eq!(ours.warnings, [""; 0]);

    let theirs = build(&registry, &base(), config(false)).await.unwrap();
    assert_ne!(links(&ours), links(&theirs));
    output(systemctl(&theirs, &["disable"]).args(DISABLED));
    output(systemctl(&theirs, &["enable"]).args(ENABLED));
    assert_eq!(links(&ours), links(&theirs));

    for (name, state) in [
        ("own.service", "enabled"),
        ("sshd.service", "enabled"),
        ("web.socket", "enabled"),
        ("real.service", "enabled"),
        ("tty@2.service", "enabled"),
        ("many@2.service", "enabled"),
        ("many@1.service", "disabled"),
        ("old.service", "disabled"),
        ("old.socket", "disabled"),
        ("noisy.service", "masked"),
    ] {
        let printed = systemctl(&ours, &["is-enabled", name]).output().unwrap().stdout;
        assert_eq!(String::from_utf8_lossy(&printed).trim(), state, "{name}");
    }
}

#[tokio::test]
async fn a_first_boots_presets_keep_what_the_config_chose() {
    let config = json!({"systemd": {"units": [
        {"name": "sshd.service", "enabled": false},
        {"name": "kept.service", "enabled": true},
        {"name": "tty@2.service", "enabled": true},
    ]}});
    let base = Image::minimal_os().layer(&[
        vendor("kept.service", "WantedBy=multi-user.target"),
        vendor("tty@.service", "WantedBy=multi-user.target"),
        Entry::file("/usr/lib/systemd/system-preset/90.preset", "enable sshd.service\ndisable *\n"),
    ]);
    let image = build(&Registry::start().await, &base, config).await.unwrap();
    let before = links(&image);
    assert_eq!(before.len(), 2, "{before:?}");
    output(&mut systemctl(&image, &["preset-all"]));
    assert_eq!(links(&image), before);
}

#[tokio::test]
async fn presets_do_not_make_a_mount_without_its_disk_required_again() {
    let contents = "[Mount]\nWhat=/dev/vdc\nWhere=/var/a\n[Install]\nRequiredBy=local-fs.target\n";
    let config = json!({
        "storage": {"filesystems": [{"device": "/dev/vdc", "format": "xfs"}]},
        "systemd": {"units": [{"name": "var-a.mount", "enabled": true, "contents": contents}]},
    });
    let image = build(&Registry::start().await, &Image::minimal_os(), config).await.unwrap();
    output(&mut systemctl(&image, &["preset-all"]));
    let mounts: Vec<_> = links(&image).into_keys().filter(|it| it.ends_with(".mount")).collect();
    assert_eq!(mounts, ["/local-fs.target.wants/var-a.mount"]);
}
