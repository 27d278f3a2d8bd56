//! What belongs under `/var` reaches a host that takes only `/usr` from an update.

use machinist_harness::Entry;

use super::*;

const KEYS: &str = "home/core/.ssh/authorized_keys";
const AWKWARD_NAME: &str = r#"a b %h "q" 'r' \x41 *?[c]{d,e} é"#;
const AWKWARD_TEXT: &[u8] = b" %h \\n \"-\"\nR /var - - - -\n\0\xff";

/// Only root can give files away, so for anyone else `core` is the user that runs the test.
fn core() -> (u32, u32) {
    if is_root() { (1000, 100) } else { own_ids() }
}

fn passwd() -> String {
    let (uid, gid) = core();
    format!("root:x:0:0::/root:/bin/sh\ncore:x:{uid}:{gid}::/home/core:/bin/sh\n")
}

fn base() -> Image {
    let links =
        [Entry::symlink("/usr/local", "../var/usrlocal"), Entry::file("/etc/passwd", passwd())];
    Image::minimal_os().layer(&links)
}

fn owned(mut entry: Value, mode: Option<u32>) -> Value {
    entry["user"] = json!({"name": "core"});
    entry["group"] = json!({"id": core().1});
    entry["mode"] = json!(mode);
    entry
}

fn keys(keys: &[&str]) -> Value {
    json!({"users": [{"name": "core", "sshAuthorizedKeys": keys}]})
}

/// A machine that was installed from some other image.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(scratch_dir());
        for directory in ["etc", "usr", "var/home"] {
            fs::create_dir_all(host.path(directory)).unwrap();
        }
        fs::write(host.path("etc/passwd"), passwd()).unwrap();
        std::os::unix::fs::symlink("var/home", host.path("home")).unwrap();
        host
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// Switches to the image's `/usr`, and runs what `systemd-tmpfiles-setup.service` runs.
    fn boot(&self, image: Unpacked) {
        fs::remove_dir_all(self.path("usr")).unwrap();
        fs::rename(image.root.join("usr"), self.path("usr")).unwrap();
        for _ in ["the first boot", "a reboot"] {
            let mut command = Command::new(tool("systemd-tmpfiles"));
            output(
                command.arg("--root").arg(self.0.path()).args(["--create", "--remove", "--boot"]),
            );
        }
    }

    #[track_caller]
    fn assert_owned(&self, path: &str, mode: u32) {
        let found = fs::metadata(self.path(path)).expect(path);
        assert_eq!((found.mode() & 0o7777, (found.uid(), found.gid())), (mode, core()), "{path}");
    }

    #[track_caller]
    fn assert_file(&self, path: &str, mode: u32, contents: impl AsRef<[u8]>) {
        self.assert_owned(path, mode);
        assert!(fs::read(self.path(path)).unwrap() == contents.as_ref(), "the contents of {path}");
    }
}

#[tokio::test]
async fn files_and_keys_under_var_follow_each_update() {
    let (registry, host) = (Registry::start().await, Host::new());
    let target = format!(" {AWKWARD_NAME}\n");
    let config = |version: &str| {
        let large = version.repeat(100_000);
        json!({
            "passwd": keys(&[&format!("ssh-ed25519 {version} 100%"), "ssh-rsa B"]),
            "storage": {
                "directories": [owned(json!({"path": "/var/lib/app"}), Some(0o750))],
                "files": [
                    owned(file("/usr/local/bin/tool", version), Some(0o755)),
                    owned(file("/home/core/.config/app/rc", version), None),
                    owned(file(&format!("/var/lib/app/{AWKWARD_NAME}"), AWKWARD_TEXT), Some(0o600)),
                    owned(file(&format!("/var/lib/large{AWKWARD_NAME}"), large), Some(0o750)),
                    owned(file("/var/lib/app/empty", ""), None),
                    owned(json!({"path": "/var/lib/app/state"}), None),
                ],
                "links": [owned(json!({"path": "/var/lib/app/link", "target": target}), None)],
            },
        })
    };
    for version in ["one", "2"] {
        host.boot(build(&registry, &base(), config(version)).await.unwrap());
        host.assert_owned("home/core/.ssh", 0o700);
        host.assert_file(KEYS, 0o600, format!("ssh-ed25519 {version} 100%\nssh-rsa B\n"));
        host.assert_file("usr/local/bin/tool", 0o755, version);
        host.assert_file("home/core/.config/app/rc", 0o644, version);
        host.assert_owned("var/lib/app", 0o750);
        host.assert_file(&format!("var/lib/app/{AWKWARD_NAME}"), 0o600, AWKWARD_TEXT);
        host.assert_file(&format!("var/lib/large{AWKWARD_NAME}"), 0o750, version.repeat(100_000));
        host.assert_file("var/lib/app/empty", 0o644, "");
        assert_eq!(fs::read_link(host.path("var/lib/app/link")).unwrap().as_os_str(), &*target);
        host.assert_file("var/lib/app/state", 0o644, if version == "one" { "" } else { "mine" });
        fs::write(host.path("var/lib/app/state"), "mine").unwrap();
    }

    // Read as wildcards, the awkward name would match this one.
    let bystander = r#"/lib/app/a b %h "q" 'r' \x41 xycd é"#;
    fs::write(host.path(&format!("var{bystander}")), "").unwrap();
    host.boot(build(&registry, &base(), json!({})).await.unwrap());
    let mut left = walk(&host.path("var"));
    left.retain(|_, entry| !entry.file_type().is_dir());
    assert_eq!(left.keys().collect::<Vec<_>>(), [bystander, "/lib/app/state"]);
    assert_eq!(walk(&host.path("etc/tmpfiles.d")).len(), 0);
}

#[tokio::test]
async fn what_the_config_does_not_state_stays_as_the_host_has_it() {
    let (registry, host) = (Registry::start().await, Host::new());
    for directory in ["var/lib/listed", "var/lib/full", "var/lib/replaced"] {
        fs::create_dir_all(host.path(directory)).unwrap();
    }
    let files = ["var/lib/token", "var/lib/full/data", "var/lib/replaced/data"];
    files.iter().for_each(|path| fs::write(host.path(path), "mine").unwrap());
    for path in ["var/lib/listed"].iter().chain(&files).map(|path| host.path(path)) {
        std::os::unix::fs::chown(&path, Some(core().0), Some(core().1)).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    }

    let link = |path: &str, overwrite: bool| {
        owned(json!({"path": path, "target": "/elsewhere", "overwrite": overwrite}), None)
    };
    let storage = json!({
        "directories": [{"path": "/var/lib/listed"}, {"path": "/home/core", "mode": 0o750}],
        "files": [{"path": "/var/lib/token"}],
        "links": [link("/var/lib/full", false), link("/var/lib/replaced", true)],
    });
    host.boot(build(&registry, &base(), json!({"storage": storage})).await.unwrap());
    host.assert_owned("var/lib/listed", 0o700);
    host.assert_owned("home/core", 0o750);
    files[..2].iter().for_each(|path| host.assert_file(path, 0o700, "mine"));
    assert!(host.path("var/lib/replaced").is_symlink());
}

#[tokio::test]
async fn keys_reach_a_user_that_only_the_host_has() {
    let base = Image::minimal_os().layer(&[Entry::file("/etc/passwd", "")]);
    let config = json!({"passwd": keys(&["ssh-ed25519 A"])});
    let host = Host::new();
    host.boot(build(&Registry::start().await, &base, config).await.unwrap());
    let found = fs::metadata(host.path(KEYS)).unwrap();
    assert_eq!((found.mode() & 0o777, found.uid()), (0o600, core().0));
    assert_eq!(fs::read_to_string(host.path(KEYS)).unwrap(), "ssh-ed25519 A\n");
}
