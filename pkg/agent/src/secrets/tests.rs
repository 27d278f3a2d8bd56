use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;

use machinist_api::node::{SealedFile, SealedPullSecret};
use machinist_seal::{Destination, PublicKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::logins::BOOTC_AUTH;
use super::*;

struct Site {
    root: TempDir,
    host: Host,
    key: PrivateKey,
}

impl Site {
    fn new() -> Self {
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        fs::create_dir(root.path().join("run")).unwrap();
        Self { host: Host::at(root.path()).unwrap(), root, key: PrivateKey::generate() }
    }

    fn seal(&self, path: &str, value: &str) -> Option<String> {
        let key = PublicKey::parse(&self.key.public()).unwrap();
        key.seal(Destination { node: "a", path }, value.as_bytes())
    }

    fn file(&self, path: &str, value: &str) -> SealedFile {
        let value = self.seal(path, value);
        SealedFile { path: path.into(), mode: 0o600, value, ..SealedFile::default() }
    }

    /// As a new agent would, and gives the problems' messages.
    fn deliver(&self, files: &[SealedFile]) -> Vec<String> {
        self.deliver_with(files, None, false)
    }

    fn deliver_with(&self, files: &[SealedFile], login: Option<&str>, pulls: bool) -> Vec<String> {
        let pull_secret = login.map(|login| SealedPullSecret {
            value: self.seal(SealedPullSecret::PATH, &auth("pool", login)),
            ..SealedPullSecret::default()
        });
        let sealed = SealedSecrets { files: files.into(), pull_secret, ..SealedSecrets::default() };
        let problems = Wanted::open(&sealed, &self.key, "a").deliver(&self.host, pulls);
        problems.into_iter().map(|problem| problem.message).collect()
    }

    fn text(&self, path: &str) -> Option<String> {
        self.host.text(path).ok()
    }

    fn stat(&self, path: &str) -> fs::Metadata {
        fs::symlink_metadata(self.host.path(path)).unwrap()
    }

    fn write(&self, path: &str, text: &str) {
        self.host.write(path, text.as_bytes(), 0o644).unwrap();
    }

    fn holds(&self, text: &str) -> bool {
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rqF", text]).arg(self.root.path()).status().unwrap().success()
    }
}

fn auth(registry: &str, login: &str) -> String {
    json!({"auths": {registry: login}}).to_string()
}

const NONE: [&str; 0] = [];

#[test]
fn a_file_is_written_once_repaired_rotated_and_removed_with_its_folders() {
    let site = Site::new();
    let path = "/run/app/keys/token";
    let first = [SealedFile { mode: 0o440, ..site.file(path, "hunter1") }];
    assert_eq!(site.deliver(&first), NONE);
    let written = site.stat(path);
    assert_eq!((site.text(path).unwrap(), written.mode() & 0o7777), ("hunter1".into(), 0o440));
    assert_eq!(site.stat("/run/app").mode() & 0o7777, 0o755);
    assert_eq!(site.stat(files::STATE).mode() & 0o7777, 0o700);
    site.deliver(&first);
    assert_eq!(site.stat(path).ino(), written.ino());

    let second = [site.file(path, "hunter2")];
    site.deliver(&second);
    fs::write(site.host.path(path), "hunter2 and more").unwrap();
    site.deliver(&second);
    assert_eq!(site.text(path).unwrap(), "hunter2");
    fs::remove_dir_all(site.host.path("/run/app/keys")).unwrap();
    site.deliver(&second);
    assert_eq!(site.text(path).unwrap(), "hunter2");

    assert_eq!(site.deliver(&[site.file("/run/app", "hunter3")]), NONE);
    assert_eq!(site.deliver(&[site.file("/run/app/token", "hunter4")]), NONE);
    assert_eq!(site.deliver(&[]), NONE);
    assert!(!site.host.path("/run/app").exists() && !site.holds("hunter"));
}

#[test]
fn what_the_host_had_comes_back_and_a_link_is_not_followed() {
    let site = Site::new();
    site.write("/run/own", "mine");
    site.write("/etc/target", "untouched");
    symlink("../etc/target", site.host.path("/run/link")).unwrap();
    for value in ["hunter1", "hunter2"] {
        let files = ["/run/own", "/run/link", "/run/later"].map(|path| site.file(path, value));
        assert_eq!(site.deliver(&files), NONE);
        assert_eq!([site.text("/run/own").unwrap(), site.text("/run/link").unwrap()], [value; 2]);
    }
    site.write("/run/later", "newer");

    site.deliver(&[]);
    assert_eq!(site.text("/run/own").unwrap(), "mine");
    assert_eq!(site.text("/run/later").unwrap(), "newer");
    assert!(site.stat("/run/link").is_symlink());
    assert_eq!(site.text("/etc/target").unwrap(), "untouched");
    assert!(!site.holds("hunter"));
}

#[test]
fn a_path_that_leads_elsewhere_or_is_in_use_is_refused_and_the_others_are_written() {
    let site = Site::new();
    site.write("/etc/keep", "");
    site.write("/run/folder/file", "");
    symlink("../etc", site.host.path("/run/out")).unwrap();
    let _socket = UnixListener::bind(site.host.path("/run/socket")).unwrap();
    for (path, cause) in [
        ("/etc/token", "it is not under /run"),
        ("/run/../etc/token", "it has an empty, '.' or '..' component"),
        ("/run/machinist/secrets/record", "machinist keeps its own state there"),
        ("/run/out/token", "/run/out: it is a file or a link, not a directory"),
        ("/run/folder", "the host has a directory, a socket or a device there"),
        ("/run/socket", "the host has a directory, a socket or a device there"),
    ] {
        let problems = site.deliver(&[site.file(path, "hunter2"), site.file("/run/ok", path)]);
        assert_eq!(problems, [format!("{path}: {cause}")]);
        assert_eq!(site.text("/run/ok").unwrap(), path);
        assert!(!site.holds("hunter2"));
    }
}

#[test]
fn nothing_is_written_unless_run_is_in_memory() {
    let site = Site::new();
    fs::remove_dir(site.host.path("/run")).unwrap();
    // Every machine has this filesystem, which is no tmpfs and takes no file.
    symlink("/proc/self/fdinfo", site.host.path("/run")).unwrap();
    let expected = "no file can be written: /run is not a tmpfs, so the value would reach a disk";
    assert_eq!(site.deliver(&[site.file("/run/token", "hunter2")]), [expected]);
    assert_eq!(site.deliver(&[]), NONE);
}

#[test]
fn the_last_good_file_stays_while_its_owner_or_its_value_is_unknown() {
    let (site, path) = (Site::new(), "/run/token");
    site.deliver(&[site.file(path, "first")]);
    let owned = [SealedFile {
        user: Some("app".into()),
        group: Some(site.stat(path).gid().to_string()),
        ..site.file(path, "second")
    }];
    assert_eq!(site.deliver(&owned), ["/run/token: the host has no user app"]);
    let moved = SealedFile { path: path.into(), ..site.file("/run/other", "second") };
    let expected = "/run/token: the manager has yet to seal it to this agent's key";
    assert_eq!(site.deliver(&[moved]), [expected]);
    assert_eq!(site.deliver(&[SealedFile { value: None, ..site.file(path, "") }]), NONE);
    assert_eq!(site.text(path).unwrap(), "first");

    let uid = site.stat(path).uid();
    site.write("/usr/lib/passwd", &format!("apple:x:7:7::/:\napp:x:{uid}:7::/:\n"));
    assert_eq!(site.deliver(&owned), NONE);
    assert_eq!(site.text(path).unwrap(), "second");
}

#[test]
fn the_pools_logins_hide_none_of_the_hosts() {
    let site = Site::new();
    let logins = |path: Option<std::path::PathBuf>| -> Value {
        serde_json::from_slice::<Value>(&fs::read(path.unwrap()).unwrap()).unwrap()["auths"].take()
    };
    let of_bootc = || logins(Some(site.host.path(BOOTC_AUTH)));
    let deliver = |files: &[SealedFile], pulls| {
        assert_eq!(site.deliver_with(files, Some("hunter2"), pulls), NONE);
    };
    deliver(&[], false);
    assert_eq!(of_bootc(), json!({"pool": "hunter2"}));

    site.write("/etc/ostree/auth.json", &auth("etc", "1"));
    deliver(&[], false);
    assert_eq!(site.text(BOOTC_AUTH), None);
    assert_eq!(logins(auth_file(&site.host)), json!({"pool": "hunter2", "etc": "1"}));

    site.write("/run/containers/auth.json", &auth("run", "2"));
    fs::create_dir_all(site.host.path("/run/ostree")).unwrap();
    symlink("../containers/auth.json", site.host.path(BOOTC_AUTH)).unwrap();
    for _ in 0..2 {
        deliver(&[], true);
        assert_eq!(of_bootc(), json!({"pool": "hunter2", "run": "2"}));
    }
    deliver(&[], false);
    assert!(site.stat(BOOTC_AUTH).is_symlink());

    let entry = [site.file(BOOTC_AUTH, &auth("entry", "3"))];
    deliver(&entry, true);
    assert_eq!(of_bootc(), json!({"pool": "hunter2", "entry": "3"}));
    deliver(&entry, false);
    assert_eq!(site.text(BOOTC_AUTH).unwrap(), auth("entry", "3"));

    site.deliver(&[]);
    assert_eq!(logins(auth_file(&site.host)), json!({"run": "2"}));
    assert!(!site.holds("hunter2"));
}

#[test]
fn a_login_that_the_host_writes_over_the_pools_is_kept() {
    let site = Site::new();
    site.deliver_with(&[], Some("hunter2"), false);
    fs::write(site.host.path(BOOTC_AUTH), auth("run", "1")).unwrap();
    for (login, pulls) in [(Some("hunter2"), true), (Some("hunter2"), false), (None, false)] {
        site.deliver_with(&[], login, pulls);
    }
    assert_eq!(site.text(BOOTC_AUTH).unwrap(), auth("run", "1"));
}

#[test]
fn a_copy_that_an_editor_has_saved_goes_with_the_entry() {
    for original in [None, Some("mine")] {
        let (site, path) = (Site::new(), "/run/token");
        original.inspect(|text| site.write(path, text));
        site.deliver(&[site.file(path, "hunter2")]);
        site.write(path, "hunter2 and more");
        site.deliver(&[site.file(path, "hunter2")]);
        assert_eq!(site.text(path).unwrap(), "hunter2");
        site.deliver(&[]);
        assert_eq!(site.text(path).as_deref(), original);
        assert!(!site.holds("hunter2"));
    }
}

#[test]
fn a_login_that_the_host_adds_does_not_make_the_pools_its_own() {
    for next in [Some("rotated"), None] {
        let site = Site::new();
        site.deliver_with(&[], Some("hunter2"), false);
        site.write(BOOTC_AUTH, &json!({"auths": {"pool": "hunter2", "run": "1"}}).to_string());
        assert_eq!(site.deliver_with(&[], next, false), NONE);
        assert_eq!(site.text(BOOTC_AUTH).unwrap(), auth("run", "1"));
        assert!(!site.holds("hunter2"));
        assert_eq!(site.holds("rotated"), next.is_some());
    }
}
