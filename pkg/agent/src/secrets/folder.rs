//! Folders under `/run`, held open so that no rename or link can lead a write elsewhere.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use anyhow::{Context, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use crate::host::Host;

/// `TMPFS_MAGIC` and `RAMFS_MAGIC`.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];
/// Far more than any value has.
const MAX_READ_BYTES: u64 = 1 << 20;
const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A file's mode and owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
}

impl Access {
    /// For the agent alone, which is root.
    pub(super) fn private() -> Self {
        let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
        Self { mode: 0o600, uid: uid.as_raw(), gid: gid.as_raw() }
    }

    pub(super) fn of(stat: &Stat) -> Self {
        Self { mode: stat.st_mode & 0o7777, uid: stat.st_uid, gid: stat.st_gid }
    }
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(super) struct Folder(OwnedFd);

impl Folder {
    pub(super) fn run(host: &Host) -> anyhow::Result<Self> {
        let run = fs::open(host.path("/run"), DIRECTORY, Mode::empty());
        let run = run.context("cannot open /run")?;
        let is_in_memory = IN_MEMORY.contains(&(fs::fstatfs(&run)?.f_type as u32));
        ensure!(is_in_memory, "/run is not a tmpfs, so the value would reach a disk");
        Ok(Self(run))
    }

    /// The folder `name` in this one, if it exists.
    pub(super) fn enter(&self, name: &str) -> anyhow::Result<Option<Self>> {
        let inner = match fs::openat(&self.0, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::NOTDIR | Errno::LOOP) => bail!("it is a file or a link, not a directory"),
            inner => inner?,
        };
        let is_same = fs::fstat(&inner)?.st_dev == fs::fstat(&self.0)?.st_dev;
        ensure!(is_same, "another filesystem is mounted there");
        Ok(Some(Self(inner)))
    }

    /// Makes the folder `name`, unless it exists, and enters it.
    pub(super) fn make(&self, name: &str, mode: u32) -> anyhow::Result<Self> {
        let mode = Mode::from_raw_mode(mode);
        let made = fs::mkdirat(&self.0, name, mode);
        let inner = self.enter(name)?;
        let inner = inner.with_context(|| made.err().unwrap_or(Errno::NOENT))?;
        if made.is_ok() && fs::fstat(&inner.0)?.st_uid == Access::private().uid {
            fs::fchmod(&inner.0, mode)?;
        }
        Ok(inner)
    }

    /// What is at `name`. A link is not followed.
    pub(super) fn stat(&self, name: &str) -> anyhow::Result<Option<Stat>> {
        unless_missing(fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// The start of the regular file `name`.
    pub(super) fn read(&self, name: &str) -> Option<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.0, name, flags, Mode::empty()).ok()?);
        let mut contents = Vec::new();
        file.metadata().ok().filter(std::fs::Metadata::is_file)?;
        file.take(MAX_READ_BYTES).read_to_end(&mut contents).ok().map(|_| contents)
    }

    /// Writes a new file, which has its mode and owner before it has any contents. Gives its inode.
    pub(super) fn create(
        &self,
        name: &str,
        contents: &[u8],
        access: Access,
    ) -> anyhow::Result<u64> {
        self.remove(name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.0, name, flags, Mode::empty())?;
        fs::fchown(&file, Some(Uid::from_raw(access.uid)), Some(Gid::from_raw(access.gid)))
            .context("cannot set its owner")?;
        fs::fchmod(&file, Mode::from_raw_mode(access.mode))?;
        let inode = fs::fstat(&file)?.st_ino;
        File::from(file).write_all(contents)?;
        Ok(inode)
    }

    /// Gives the file or link `name` a second name.
    pub(super) fn link(&self, name: &str, to: &Self, new_name: &str) -> anyhow::Result<()> {
        to.remove(new_name)?;
        Ok(fs::linkat(&self.0, name, &to.0, new_name, AtFlags::empty())?)
    }

    /// Fails if something is at the new name, unless `replaces` is set.
    pub(super) fn rename(
        &self,
        name: &str,
        (to, new_name): (&Self, &str),
        replaces: bool,
    ) -> anyhow::Result<()> {
        let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        Ok(fs::renameat_with(&self.0, name, &to.0, new_name, flags)?)
    }

    pub(super) fn remove(&self, name: &str) -> anyhow::Result<()> {
        unless_missing(fs::unlinkat(&self.0, name, AtFlags::empty())).map(drop)
    }

    /// A folder that holds anything stays.
    pub(super) fn remove_if_empty(&self, name: &str) {
        let _ = fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR);
    }
}

fn unless_missing<T>(outcome: rustix::io::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(Errno::NOENT) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}
