//! Adding and removing entries, with the parents and whiteouts that this takes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Body, Change, Claim, Entry, Shape, Tree};
use crate::contents::{Contents, too_large};
use crate::index::{Metadata, Object, WHITEOUT_PREFIX};
use crate::{MAX_CONTENT_BYTES, Stage, Step};

/// Linux's `NAME_MAX`.
const MAX_NAME_BYTES: usize = 255;
const MAX_ENTRIES: usize = 100_000;

impl Tree<'_> {
    /// Resolves any `path` for an entry that must be the only one there.
    pub(crate) fn reserve(&mut self, path: impl AsRef<Path>) -> Step<PathBuf> {
        let path = self.resolve(path)?;
        if !self.reserved.insert(path.clone()) {
            return Err(format!("another entry also goes to {}", path.display()));
        }
        Ok(path)
    }

    /// Puts a file that root owns at any `path`, as the only entry there.
    pub(crate) fn write(&mut self, path: impl AsRef<Path>, mode: u32, contents: Contents) -> Step {
        let path = self.reserve(path)?;
        self.put(&path, Body::File(contents), Metadata::root(mode), Claim::Always)
    }

    /// Puts a symbolic link that root owns at `path`.
    pub(crate) fn link(&mut self, path: &Path, target: &Path) -> Step {
        self.put(path, Body::Symlink(target.into()), Metadata::SYMLINK, Claim::Always)
    }

    /// Replaces what is at `path`, except that a directory over a directory keeps what it holds.
    pub(crate) fn put(
        &mut self,
        path: &Path,
        body: Body,
        metadata: Metadata,
        claim: Claim,
    ) -> Step {
        if claim != Claim::Parent && self.is_left_to_job(path) {
            return Ok(());
        }
        let parent = check_name(path)?;
        match self.shape(parent) {
            Some(Shape::Directory) => {}
            Some(_) => return Err(format!("{} is not a directory", parent.display())),
            None => self.put(parent, Body::Directory, Metadata::DIRECTORY, Claim::Parent)?,
        }
        let size = match &body {
            Body::File(contents) => contents.size(),
            Body::Symlink(target) => target.as_os_str().len() as u64,
            Body::Directory => 0,
        };
        self.bytes_written += size + path.as_os_str().len() as u64;
        if self.bytes_written > MAX_CONTENT_BYTES {
            return Err(too_large());
        }
        if self.changes.len() >= MAX_ENTRIES {
            return Err(format!("the config layer would have over {MAX_ENTRIES} entries"));
        }
        let is_directory = matches!(body, Body::Directory);
        if !is_directory {
            self.forget_within(path);
        } else if self.shape(path) != Some(Shape::Directory) {
            // The foundation's directory was removed, and what it held must not come back.
            for child in self.listed_below(path) {
                self.changes.insert(child, Change { entry: None, whiteout: true });
            }
        }
        // A file or link replaces a directory by itself. ostree applies a layer's files in the
        // order of their names, so a whiteout could come second and delete the new entry too.
        let whiteout =
            is_directory && self.below(path).is_some_and(|old| old.object != Object::Directory);
        let entry = Some(Entry { body, metadata, claim });
        self.changes.insert(path.into(), Change { entry, whiteout });
        Ok(())
    }

    /// Takes the entries inside `directory` out of the layer. Removals stay.
    pub(crate) fn withdraw_within(&mut self, directory: &Path) {
        let is_inside = |path: &Path| path != directory && path.starts_with(directory);
        self.changes.retain(|path, change| change.entry.is_none() || !is_inside(path));
    }

    /// Removes `path` and all that it holds.
    pub(crate) fn remove(&mut self, path: &Path) {
        if self.is_left_to_job(path) || self.stat(path).is_none() {
            return;
        }
        self.forget_within(path);
        match self.below(path) {
            Some(_) => self.changes.insert(path.into(), Change { entry: None, whiteout: true }),
            None => self.changes.remove(path),
        };
    }

    /// Removes what `directory` holds, but for what a Job put there after it was last emptied.
    pub(crate) fn empty(&mut self, directory: &Path) {
        let first_of_job = match self.stage {
            Stage::AfterJob { job_layers, .. } => {
                self.filesystem.depth().saturating_sub(job_layers)
            }
            _ => usize::MAX,
        };
        let mut pending = self.list(directory);
        while let Some(path) = pending.pop() {
            if self.below(&path).is_some_and(|found| found.layer >= first_of_job) {
                pending.extend(self.list(&path));
            } else {
                self.remove(&path);
            }
        }
    }

    fn forget_within(&mut self, directory: &Path) {
        for path in self.changed_within(directory).cloned().collect::<Vec<_>>() {
            self.changes.remove(&path);
        }
    }
}

/// Returns the parent of `path`, if a layer can hold its last name.
fn check_name(path: &Path) -> Step<&Path> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or("the root cannot be changed")?;
    if name.len() > MAX_NAME_BYTES || name.as_bytes().contains(&0) {
        Err(format!("a name is over {MAX_NAME_BYTES} bytes or holds a NUL"))
    } else if name.as_bytes().starts_with(WHITEOUT_PREFIX.as_bytes()) {
        Err(format!("in an image, a name that starts with {WHITEOUT_PREFIX} deletes another file"))
    } else if path.starts_with("/usr/etc") {
        Err("/usr/etc belongs to ostree; use /etc".into())
    } else {
        Ok(parent)
    }
}
