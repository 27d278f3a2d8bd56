//! Moves the agent from its pod's filesystem into the host's.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Makes the client read its token and its CA through open folders, which the caller must keep.
/// The kubelet replaces both files from time to time, and their paths mean nothing on the host.
pub(crate) fn keep_credentials_reachable(config: &mut kube::Config) -> anyhow::Result<Vec<File>> {
    let mut folders = Vec::new();
    let mut reach = |path: &Path| -> anyhow::Result<PathBuf> {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).context("not a file's path")?;
        let open = File::open(folder);
        let open = open.with_context(|| format!("cannot open {}", folder.display()))?;
        let reachable = Path::new("/proc/self/fd").join(open.as_raw_fd().to_string()).join(name);
        folders.push(open);
        Ok(reachable)
    };
    if let Some(path) = &mut config.root_cert_file {
        *path = reach(path)?;
    }
    if let Some(path) = &mut config.auth_info.token_file {
        *path = reach(path.as_ref())?.display().to_string();
    }
    Ok(folders)
}

/// Enters the mount namespace of process 1, which the kernel allows only to a lone thread.
///
/// Gives the namespace that was left. The pod's mounts last while the caller keeps it.
pub(crate) fn enter_host() -> anyhow::Result<File> {
    anyhow::ensure!(
        !rustix::process::getpid().is_init(),
        "the agent is process 1, so it cannot see the host: its pod needs `hostPID: true`"
    );
    let enter = || -> std::io::Result<File> {
        let (own, host) = (File::open("/proc/self/ns/mnt")?, File::open("/proc/1/ns/mnt")?);
        move_into_link_name_space(host.as_fd(), Some(LinkNameSpaceType::Mount))?;
        Ok(own)
    };
    enter().context(
        "cannot enter the host's mount namespace: the agent must run as root, in a privileged pod",
    )
}
