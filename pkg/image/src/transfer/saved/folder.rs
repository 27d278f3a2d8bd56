//! A bundle as a file in a cache folder: its digest on one line, and then its bytes.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;
use machinist_registry::{Digest, Error, Result};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::short_hash;

/// Past this, the files that were used longest ago are deleted.
const MAX_FOLDER_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 4096;
const PREFIX: &str = "index-";

pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) name: String,
}

impl Folder {
    pub(super) fn file(&self) -> PathBuf {
        self.path.join(format!("{PREFIX}{}", self.name))
    }

    fn push_file(&self, repository: &str) -> PathBuf {
        self.file().with_extension(short_hash(json!(repository)))
    }

    pub(super) async fn read(&self) -> Result<Option<Bytes>> {
        let path = self.file();
        let read = move || {
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                bytes => Bytes::from(bytes.map_err(Error::refused)?),
            };
            let end = bytes.iter().position(|&byte| byte == b'\n');
            let end = end.ok_or_else(|| Error::invalid("it has no digest"))?;
            let digest: Digest = str::from_utf8(&bytes[..end]).map_err(Error::invalid)?.parse()?;
            digest.verify(&bytes[end + 1..])?;
            // Mark the file as used. Ignore a failure, so that a read-only folder still works.
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            Ok(Some(bytes.slice(end + 1..)))
        };
        spawn_blocking(read).await?
    }

    pub(super) async fn write(&self, bundle: Bytes) -> Result<()> {
        let (folder, path) = (self.path.clone(), self.file());
        let write = move || {
            replace(&folder, &path, &[format!("{}\n", Digest::of(&bundle)).as_bytes(), &bundle])?;
            trim(&folder, MAX_FOLDER_BYTES)
        };
        spawn_blocking(write).await?.map_err(Error::refused)
    }

    /// The manifest of the image on this foundation that last went to `repository`.
    pub(super) async fn last_push(&self, repository: &str) -> Option<Digest> {
        tokio::fs::read_to_string(self.push_file(repository)).await.ok()?.parse().ok()
    }

    pub(super) async fn note_push(&self, repository: &str, manifest: &Digest) {
        let (folder, path, text) =
            (self.path.clone(), self.push_file(repository), manifest.to_string());
        // Without the note, the next build asks for each layer.
        let _ = spawn_blocking(move || replace(&folder, &path, &[text.as_bytes()])).await;
    }
}

/// Another process sees the old file or the new one, whole.
fn replace(folder: &Path, path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
    parts.iter().try_for_each(|part| draft.write_all(part))?;
    draft.persist(path)?;
    Ok(())
}

fn trim(folder: &Path, limit: u64) -> io::Result<()> {
    let ours = fs::read_dir(folder)?.flatten().filter_map(|entry| {
        entry.file_name().to_str()?.strip_prefix(PREFIX)?;
        let metadata = entry.metadata().ok()?;
        Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
    });
    let (mut files, mut total) = (Vec::from_iter(ours), 0);
    files.sort_unstable();
    for (_, bytes, path) in files {
        total += bytes.next_multiple_of(BLOCK_BYTES);
        if total > limit {
            // Another process may be trimming too.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_oldest_of_our_files_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["notes", "index-c", "index-a", "index-b"];
        for (name, seconds) in names.into_iter().zip(1..) {
            fs::write(folder.path().join(name), "x").unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
            File::open(folder.path().join(name)).unwrap().set_modified(time).unwrap();
        }
        trim(folder.path(), 2 * BLOCK_BYTES).unwrap();
        assert_eq!(names.map(|name| folder.path().join(name).exists()), [true, false, true, true]);
    }
}
