//! The image holds what Ignition itself makes of a config.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use machinist_harness::{Entry, repository_root, sha256_digest};

use super::*;

/// What an image has beyond Ignition's result.
const EXTRAS: &[&str] = &[
    "/etc/machine-config-daemon/currentconfig",
    "/etc/systemd/system/multi-user.target.wants/hello.service",
    "/usr/lib/bootc/kargs.d/50-machinist.toml",
    "/usr/lib/machinist",
    "/usr/lib/systemd/system/machinist-deliver.service",
    "/usr/lib/systemd/system/machinist-deliver-early.service",
    "/usr/lib/systemd/system/machinist-live.service",
    "/usr/lib/systemd/system/machinist-live-undo.service",
    "/usr/lib/systemd/system/sysinit.target.wants",
    "/usr/libexec/machinist",
    "/usr/share/machinist/authorized_keys",
];
/// What comes of `passwd`, which `ignition-apply` skips.
const FOR_USERS: &[&str] = &[
    "/etc/ssh/sshd_config.d/00-machinist.conf",
    "/home/core",
    "/usr/lib/sysusers.d/00-machinist.conf",
    "/usr/share/machinist/authorized_keys/core",
];

fn base_entry(entry: &Value) -> Entry {
    let (text, id) = (|key| entry[key].as_str().unwrap(), |key| entry[key].as_u64().unwrap());
    let plain = match text("type") {
        "file" => Entry::file(text("path"), text("contents")),
        "directory" => Entry::dir(text("path")),
        _ => Entry::symlink(text("path"), text("target")),
    };
    plain.with_mode(u32::from_str_radix(text("mode"), 8).unwrap()).with_owner(id("uid"), id("gid"))
}

async fn describe(registry: &Registry, image: &Unpacked) -> BTreeMap<String, Value> {
    let headers = registry.pull(&image.reference).await.files;
    let describe = |(path, entry): (String, walkdir::DirEntry)| {
        let metadata = fs::symlink_metadata(entry.path()).unwrap();
        // Only root can unpack owners. For others, the layers' headers tell them.
        let (uid, gid) = match is_root() {
            true => (metadata.uid().into(), metadata.gid().into()),
            false => (headers[&path].uid, headers[&path].gid),
        };
        let mode = format!("{:04o}", metadata.mode() & 0o7777);
        let mut found =
            json!({"path": path, "type": "directory", "mode": mode, "uid": uid, "gid": gid});
        if metadata.is_symlink() {
            found["type"] = "symlink".into();
            found["target"] = json!(fs::read_link(entry.path()).unwrap());
        } else if metadata.is_file() {
            fs::set_permissions(entry.path(), Permissions::from_mode(0o600)).unwrap();
            found["type"] = "file".into();
            found["sha256"] =
                sha256_digest(&fs::read(entry.path()).unwrap())["sha256:".len()..].into();
        }
        (path, found)
    };
    walk(&image.root).into_iter().map(describe).collect()
}

#[tokio::test]
async fn images_match_ignitions_results() {
    let registry = Registry::start().await;
    let mut cases = walk(&repository_root().join("test/data/apply"));
    cases.retain(|name, _| name.ends_with(".json"));
    assert!(cases.len() >= 17, "{cases:?}");
    for (name, entry) in cases {
        let case: Value = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
        let base: Vec<_> = case["base"].as_array().into_iter().flatten().map(base_entry).collect();
        let built = build(&registry, &Image::empty().layer(&base), case["config"].clone()).await;
        if let Some(cause) = case["expected"]["error"].as_str() {
            let ours = match cause {
                "path exists and overwrite is false" => "overwrite is not true",
                "verification hash mismatch" => "the hash does not match",
                "unknown user name" => "is not in the image's /etc/passwd",
                other => panic!("{name}: no message is known for {other}"),
            };
            let error = built.err().unwrap_or_else(|| panic!("{name} was built"));
            assert!(error.contains(ours), "{name}: {error}");
            continue;
        }
        let mut actual = describe(&registry, &built.expect(&name)).await;
        for mut expected in case["expected"].as_array().unwrap().clone() {
            expected.as_object_mut().unwrap().remove("contents");
            assert_eq!(actual.remove(expected["path"].as_str().unwrap()), Some(expected), "{name}");
        }
        let for_users = if case["config"]["passwd"].is_null() { &[] } else { FOR_USERS };
        for extra in EXTRAS.iter().chain(for_users).map(Path::new) {
            actual
                .retain(|path, _| !extra.starts_with(path) && !Path::new(path).starts_with(extra));
        }
        assert_eq!(actual, BTreeMap::new(), "{name}");
    }
}

#[tokio::test]
async fn long_names_and_replaced_trees_survive_unpacking() {
    let long = format!("/etc/{}/{} é", "d".repeat(255), "f".repeat(200));
    let target = format!("..//{}/.", "t".repeat(300));
    let base = Image::minimal_os().layer(&[
        Entry::file("/etc/tree/sub/leaf", "old"),
        Entry::file("/etc/leaf", "old"),
        Entry::file("/usr/bin/tool", "tool").with_mode(0o755),
        Entry::hard_link("/usr/bin/same", "/usr/bin/tool"),
    ]);
    let config = json!({"storage": {
        "directories": [{"path": "/etc/leaf", "overwrite": true}],
        "files": [
            file(&long, "long"),
            file("/etc/leaf/new", "new"),
            {"path": "/usr/bin/tool", "append": [{"source": "data:,+"}]},
        ],
        "links": [
            {"path": "/etc/tree", "target": target, "overwrite": true},
            {"path": "/etc/copy", "target": "/usr/bin/same", "hard": true},
        ],
    }});
    let image = build(&Registry::start().await, &base, config).await.unwrap();
    let read = |path: &str| fs::read_to_string(image.root.join(&path[1..])).unwrap();
    let paths = [&*long, "/etc/leaf/new", "/usr/bin/tool", "/usr/bin/same", "/etc/copy"];
    assert_eq!(paths.map(read), ["long", "new", "tool+", "tool", "tool"]);
    assert_eq!(fs::read_link(image.root.join("etc/tree")).unwrap().as_os_str(), &*target);
}
