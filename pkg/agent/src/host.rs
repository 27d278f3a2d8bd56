//! The host's files. Its programs are in [`crate::program`].

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// The machine that the agent updates. Every method takes a path as the host itself spells it.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    root: PathBuf,
}

impl Host {
    pub(crate) fn at(root: &Path) -> anyhow::Result<Self> {
        let root = fs::canonicalize(root)
            .with_context(|| format!("cannot use {} as the host's root", root.display()))?;
        Ok(Self { root })
    }

    /// Where this process finds the host's `path`.
    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// A file's contents, or `None` if there is no such file.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> anyhow::Result<Option<Vec<u8>>> {
        let path = path.as_ref();
        unless_missing(fs::read(self.path(path)))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// A file that must exist, as text.
    pub(crate) fn text(&self, path: impl AsRef<Path>) -> anyhow::Result<String> {
        let path = path.as_ref();
        let bytes = self.read(path)?.with_context(|| format!("{} is missing", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Replaces a file, and makes its folders. After a loss of power the file has all of its old
    /// contents or all of the new ones, and the new ones if this has returned.
    pub(crate) fn write(
        &self,
        path: impl AsRef<Path>,
        contents: &[u8],
        mode: u32,
    ) -> anyhow::Result<()> {
        let path = path.as_ref();
        replace(&self.path(path), contents, mode)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes a file for good, if it exists.
    pub(crate) fn remove(&self, path: impl AsRef<Path>) -> anyhow::Result<()> {
        let (path, full) = (path.as_ref(), self.path(&path));
        let removed = unless_missing(fs::remove_file(&full));
        removed
            .and_then(|removed| removed.map_or(Ok(()), |()| sync_parent(&full)))
            .with_context(|| format!("cannot remove {}", path.display()))
    }

    pub(crate) fn boot_id(&self) -> anyhow::Result<String> {
        Ok(self.text("/proc/sys/kernel/random/boot_id")?.trim().into())
    }

    /// The whole seconds since the boot, which no change of the clock affects.
    pub(crate) fn uptime(&self) -> anyhow::Result<u64> {
        let text = self.text("/proc/uptime")?;
        let seconds = text.split(['.', ' ']).next().unwrap_or_default();
        seconds.parse().context("/proc/uptime holds no number")
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn replace(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    make_folder(folder)?;
    // The name is fixed, so that crashes leave one such file at most.
    let new = folder.join(format!(".{}.machinist-new", name.display()));
    unless_missing(fs::remove_file(&new))?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&new)?;
    let written = (file.write_all(contents))
        .and_then(|()| file.set_permissions(Permissions::from_mode(mode)))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&new, path));
    if written.is_err() {
        let _ = fs::remove_file(&new);
    }
    written.and_then(|()| sync_parent(path))
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    folder.parent().map_or(Ok(()), make_folder)?;
    fs::create_dir(folder)?;
    // A container's umask may be 0.
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    sync_parent(folder)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_makes_its_folders_and_survives_an_earlier_crash() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::at(root.path()).unwrap();
        assert_eq!(host.read("/var/lib/a").unwrap(), None);
        host.write("/var/lib/a", b"one", 0o600).unwrap();
        fs::write(root.path().join("var/lib/.a.machinist-new"), "half").unwrap();
        host.write("/var/lib/a", b"two", 0o640).unwrap();

        assert_eq!(host.text("/var/lib/a").unwrap(), "two");
        let mode = fs::metadata(root.path().join("var/lib/a")).unwrap().permissions().mode();
        assert_eq!(mode & 0o7777, 0o640);
        host.remove("/var/lib/a").unwrap();
        host.remove("/var/lib/a").unwrap();
        assert_eq!(fs::read_dir(root.path().join("var/lib")).unwrap().count(), 0);
    }
}
