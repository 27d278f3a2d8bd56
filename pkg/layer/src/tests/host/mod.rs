//! The boot step, run by `/bin/sh` on a temporary root. The user who runs the tests plays root.

mod accounts;
mod files;
mod migration;
mod power;

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::*;

const BASE: &[&str] = &[
    "sysroot/",
    "home -> var/home",
    "usr/local -> ../var/usrlocal",
    "etc/passwd = root:x:0:0::/root:/bin/sh\ncore:x:54321:54321::/home/core:/bin/sh",
    "etc/group = root:x:0:\ncore:x:54321:",
    "usr/lib/group = wheel:x:10:",
    "etc/ssh/sshd_config = Include /etc/ssh/sshd_config.d/*.conf\nUsePAM yes",
];

fn image(config: Value) -> ConfigLayer {
    Case::new(BASE, config).layer()
}

fn link(path: &str, target: &str) -> Value {
    json!({"path": path, "target": target, "overwrite": true})
}

fn keys(user: &str, keys: &[&str]) -> Value {
    json!({"passwd": {"users": [{"name": user, "sshAuthorizedKeys": keys}]}})
}

struct Host {
    root: PathBuf,
    /// Only root can change a file's owner. Without root, `core` is the user who runs the tests.
    core: (u32, u32),
    _directory: TempDir,
}

impl Host {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let root = directory.path().canonicalize().unwrap().join("root");
        let own = fs::metadata(&directory).unwrap();
        let (uid, gid) = (own.uid(), own.gid());
        let core = if uid == 0 { (1001, 1002) } else { (uid, gid) };
        let host = Self { root, core, _directory: directory };
        let (core_uid, core_gid) = core;
        let passwd = format!(
            "root:x:{uid}:{gid}::/root:/bin/sh\ncore:x:{core_uid}:{core_gid}::/home/core:/bin/sh\n"
        );
        host.write("etc/passwd", &passwd);
        host.write("etc/group", &format!("root:x:{gid}:\ncore:x:{core_gid}:\n"));
        host.write("etc/shadow", "");
        host.write("etc/gshadow", "");
        host.write("etc/ssh/sshd_config", "Include /etc/ssh/sshd_config.d/*.conf\n");
        host.make_directory("var/home");
        symlink("var/home", host.path("home")).unwrap();
        host
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// Sets modes explicitly, since they decide whether the boot step trusts a link.
    fn make_directory(&self, path: &str) {
        if !self.path(path).exists() {
            if !path.is_empty() {
                self.make_directory(path.rsplit_once('/').unwrap_or_default().0);
            }
            fs::create_dir(self.path(path)).unwrap();
            self.chmod(path, 0o755);
        }
    }

    fn write(&self, path: &str, text: &str) {
        self.make_directory(path.rsplit_once('/').unwrap().0);
        fs::write(self.path(path), text).unwrap();
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    fn give_to_core(&self, path: &str) {
        std::os::unix::fs::lchown(self.path(path), Some(self.core.0), Some(self.core.1)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).expect(path)
    }

    fn stat(&self, path: &str) -> (u32, (u32, u32)) {
        let found = fs::symlink_metadata(self.path(path)).expect(path);
        (found.mode() & 0o7777, (found.uid(), found.gid()))
    }

    /// Switches to the image's `/usr` and sshd drop-in.
    fn deploy(&self, image: &ConfigLayer) {
        let _ = fs::remove_dir_all(self.path("usr"));
        let _ = fs::remove_file(self.path("etc/ssh/sshd_config.d/00-machinist.conf"));
        self.write("usr/lib/group", "wheel:x:10:\n");
        let mut archive = tar::Archive::new(GzDecoder::new(&*image.blob));
        for mut member in archive.entries().unwrap().map(Result::unwrap) {
            let path = member.path().unwrap();
            if path.starts_with("usr") || path.starts_with("etc/ssh") {
                member.unpack_in(&self.root).unwrap();
            }
        }
    }

    fn command(&self, pass: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.arg(self.path("usr/libexec/machinist/deliver")).arg(pass).arg(&self.root);
        command
    }

    /// The boot step's log, as an error if it failed.
    fn run(&self, pass: &str) -> Result<String, String> {
        let output = self.command(pass).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into();
        if output.status.success() { Ok(log) } else { Err(log) }
    }

    /// Boots the image twice. The second boot must have nothing to do.
    #[track_caller]
    fn boot(&self, image: &ConfigLayer) -> String {
        self.deploy(image);
        let log = self.run("early").unwrap() + &self.run("all").unwrap();
        let before = self.change_times();
        assert_eq!(self.run("all").unwrap(), "");
        assert_eq!(self.change_times(), before);
        log
    }

    fn change_times(&self) -> BTreeMap<PathBuf, (i64, i64)> {
        let entries = walkdir::WalkDir::new(self.path("var")).into_iter().map(Result::unwrap);
        let time = |found: fs::Metadata| (found.ctime(), found.ctime_nsec());
        entries
            .map(|entry| (entry.path().into(), time(entry.path().symlink_metadata().unwrap())))
            .collect()
    }

    /// The files and links below `directory`, except delivery records, in the notation of [`tar`].
    fn list(&self, directory: &str) -> Vec<String> {
        let top = self.path(directory);
        let entries = walkdir::WalkDir::new(&top).sort_by_file_name().into_iter();
        let entries = entries.filter_entry(|entry| !entry.path().ends_with("lib/machinist"));
        let describe = |entry: walkdir::DirEntry| {
            let name = entry.path().strip_prefix(&top).unwrap().display();
            match fs::read_link(entry.path()) {
                Ok(target) => format!("{name} -> {}", target.display()),
                Err(_) => format!("{name} = {}", fs::read_to_string(entry.path()).unwrap()),
            }
        };
        entries
            .map(Result::unwrap)
            .filter(|entry| !entry.file_type().is_dir())
            .map(describe)
            .collect()
    }
}
