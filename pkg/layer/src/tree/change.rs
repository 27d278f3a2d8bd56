//! Adding and removing entries, with the parents and whiteouts that this takes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Body, Change, Entry, EntryRole, Shape, Tree};
use crate::contents::{Contents, too_large};
use crate::index::{Inode, Metadata, WHITEOUT_PREFIX};
use crate::{MAX_CONTENT_BYTES, Stage, StepResult};

/// Linux's `NAME_MAX`.
const MAX_NAME_BYTES: usize = 255;
const MAX_ENTRIES: usize = 100_000;

impl Tree<'_> {
    /// Resolves `path` and reserves it. Fails if another entry has reserved the same place.
    pub(crate) fn reserve(&mut self, path: impl AsRef<Path>) -> StepResult<PathBuf> {
        let path = self.resolve(path)?;
        if !self.reserved.insert(path.clone()) {
            return Err(format!("another entry also goes to {}", path.display()));
        }
        Ok(path)
    }

    /// Resolves and reserves `path`, and puts a file there that root owns.
    pub(crate) fn write(
        &mut self,
        path: impl AsRef<Path>,
        mode: u32,
        contents: Contents,
    ) -> StepResult {
        let path = self.reserve(path)?;
        self.put(&path, Body::File(contents), Metadata::root(mode), EntryRole::Explicit)
    }

    /// Puts a new version of the file `original` at `path`. It keeps the extended attributes.
    pub(crate) fn rewrite(
        &mut self,
        original: &Path,
        path: &Path,
        contents: Contents,
        metadata: Metadata,
    ) -> StepResult {
        let attributes = self.attributes(original);
        self.put(path, Body::File(contents), metadata, EntryRole::Explicit)?;
        if let Some(Change { entry: Some(entry), .. }) = self.changes.get_mut(path) {
            entry.attributes = attributes;
        }
        Ok(())
    }

    /// Puts a symbolic link that root owns at `path`.
    pub(crate) fn link(&mut self, path: &Path, target: &Path) -> StepResult {
        self.put(path, Body::Symlink(target.into()), Metadata::SYMLINK, EntryRole::Explicit)
    }

    /// Replaces what is at `path`, except that a directory over a directory keeps what it holds.
    pub(crate) fn put(
        &mut self,
        path: &Path,
        body: Body,
        metadata: Metadata,
        role: EntryRole,
    ) -> StepResult {
        if role != EntryRole::Parent && self.is_left_to_job(path) {
            return Ok(());
        }
        let parent = check_name(path)?;
        match self.shape(parent) {
            Some(Shape::Directory) => {}
            Some(_) => return Err(format!("{} is not a directory", parent.display())),
            None => self.put(parent, Body::Directory, Metadata::DIRECTORY, EntryRole::Parent)?,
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
            // If this replaces a removed directory of the foundation, keep its children hidden.
            for child in self.listed_below(path) {
                self.changes.insert(child, Change { entry: None, whiteout: true });
            }
        }
        // Only a directory over a non-directory needs a whiteout. Avoid it otherwise: ostree
        // applies a layer's files in name order, so a whiteout could delete the new entry too.
        let whiteout =
            is_directory && self.below(path).is_some_and(|old| old.inode != Inode::Directory);
        let entry = Some(Entry { body, metadata, role, attributes: Vec::new() });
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

    /// Removes the contents of `directory`, except what a Job put there.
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
fn check_name(path: &Path) -> StepResult<&Path> {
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
