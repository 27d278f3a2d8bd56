//! What is at a path. A file is read again only once it has changed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use machinist_layer::live::Kind;
use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};

use crate::host::Host;

/// A second write this soon after the first may leave the same timestamps.
const TIMESTAMP_STEP: Duration = Duration::from_secs(2);

/// What the host or the image has at a path.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Found {
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
    /// The hash of a file's contents or of a link's target, in hex.
    pub(super) sha256: String,
}

/// The device, the inode, the size and the time of the last change of any kind.
type Stamp = (u64, u64, u64, i64, i64);

#[derive(Clone)]
pub(super) struct Disk {
    pub(super) host: Host,
    known: HashMap<Stamp, String>,
    used: HashMap<Stamp, String>,
    error: Option<String>,
}

impl Disk {
    pub(super) fn new(host: &Host) -> Self {
        Self { host: host.clone(), known: HashMap::new(), used: HashMap::new(), error: None }
    }

    /// `None` if it cannot be read. A link is not followed.
    pub(super) fn find(&mut self, path: &str) -> Option<Found> {
        match self.identify(&self.host.path(path)) {
            Ok(found) => Some(found),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Some(Found::default())
            }
            Err(error) => {
                self.error.get_or_insert_with(|| format!("cannot read {path}: {error}"));
                None
            }
        }
    }

    /// The names in a folder.
    pub(super) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.host.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Ends a check, and gives the first path that could not be read.
    pub(super) fn finish(&mut self) -> Option<String> {
        self.known = std::mem::take(&mut self.used);
        self.error.take()
    }

    fn identify(&mut self, path: &Path) -> io::Result<Found> {
        let stat = fs::symlink_metadata(path)?;
        let (kind, sha256) = if stat.is_dir() {
            (Kind::Directory, String::new())
        } else if stat.is_symlink() {
            (Kind::Link, hash(fs::read_link(path)?.as_os_str().as_encoded_bytes()))
        } else if stat.is_file() && stat.len() <= machinist_layer::MAX_CONTENT_BYTES {
            (Kind::File, self.hash_file(path, &stat)?)
        } else {
            // No layer has such a file, and no hash is empty.
            (Kind::File, String::new())
        };
        Ok(Found { kind, mode: stat.mode() & 0o7777, uid: stat.uid(), gid: stat.gid(), sha256 })
    }

    fn hash_file(&mut self, path: &Path, stat: &Metadata) -> io::Result<String> {
        let stamp = (stat.dev(), stat.ino(), stat.len(), stat.ctime(), stat.ctime_nsec());
        let sha256 = match self.known.get(&stamp) {
            Some(known) => known.clone(),
            None => {
                // A user may have put something else there by now.
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let mut file =
                    File::from(rustix::fs::open(path, flags, Mode::empty())?).take(stat.len());
                let (mut hasher, mut buffer) = (Sha256::new(), [0; 16 << 10]);
                while let count @ 1.. = file.read(&mut buffer)? {
                    hasher.update(&buffer[..count]);
                }
                hex::encode(hasher.finalize())
            }
        };
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(stat.ctime().max(0) as u64);
        if !changed.elapsed().is_ok_and(|age| age < TIMESTAMP_STEP) {
            self.used.insert(stamp, sha256.clone());
        }
        Ok(sha256)
    }
}

pub(super) fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
