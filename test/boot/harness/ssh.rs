//! SSH keys, and logins from outside the guest.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use machinist_harness::{output, scratch_dir, tool};
use tempfile::TempDir;

use super::Output;

/// An SSH key pair.
pub(crate) struct Key {
    /// The line for `authorized_keys`.
    pub(crate) public: String,
    dir: TempDir,
}

impl Key {
    pub(crate) fn generate() -> Self {
        let dir = scratch_dir();
        output(
            Command::new(tool("ssh-keygen"))
                .args(["-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", "key"])
                .current_dir(&dir),
        );
        Self::in_dir(dir)
    }

    /// The pair of a private key in OpenSSH's format.
    pub(crate) fn from_private(text: &str) -> Self {
        let dir = scratch_dir();
        let path = dir.path().join("key");
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
        Self::in_dir(dir)
    }

    fn in_dir(dir: TempDir) -> Self {
        let public =
            output(Command::new(tool("ssh-keygen")).args(["-y", "-f", "key"]).current_dir(&dir));
        Self { public: public.trim().into(), dir }
    }

    /// Runs a command through the sshd at this loopback port, with no other key or setting.
    pub(super) fn run(&self, port: u16, user: &str, command: &str) -> Output {
        let options = [
            "BatchMode=yes",
            "ConnectTimeout=120",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
            // The cheapest exchange under emulation.
            "KexAlgorithms=curve25519-sha256",
            "LogLevel=error",
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
        ];
        let output = Command::new(tool("ssh"))
            .args(options.map(|option| format!("-o{option}")))
            .args(["-F", "none", "-i", "key", "-p", &port.to_string(), "-l", user])
            .args(["127.0.0.1", command])
            .current_dir(&self.dir)
            .output()
            .expect("cannot run ssh");
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
        Output {
            status: output.status.code().expect("ssh was killed"),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}
