//! The foundation's filesystem with the config's changes laid over it.
//!
//! Paths here are absolute. Unless a method says otherwise they are also physical: no parent is a
//! link, as [`Tree::resolve`] ensures.

mod change;
mod read;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, Supplied};
use super::{Effect, Remark, Stage, Subject};
use crate::index::{BaseFile, Filesystem, Found, Inode, Metadata};

/// Sorted so that a directory comes just before what it holds.
pub(super) type Changes = BTreeMap<PathBuf, Change>;

#[derive(Clone)]
pub(super) struct Change {
    /// `None` removes the path.
    pub entry: Option<Entry>,
    /// What the foundation has at the path must be removed first.
    pub whiteout: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub body: Body,
    pub metadata: Metadata,
    pub role: EntryRole,
    /// The extended attributes of the file that this is a new version of.
    pub attributes: Vec<u8>,
}

#[derive(Clone)]
pub(super) enum Body {
    Directory,
    File(Contents),
    Symlink(PathBuf),
}

/// Why an entry is in the layer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryRole {
    /// The entry exists only as the parent of another entry.
    Parent,
    /// The config, or the layer itself, asks for the entry.
    Explicit,
}

/// The file type at a path, with the changes so far applied.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Shape {
    Directory,
    File { size: u64 },
    Symlink(PathBuf),
    Special,
}

pub(super) struct Tree<'a> {
    filesystem: &'a Filesystem,
    supplied: &'a Supplied,
    pub stage: Stage<'a>,
    changes: Changes,
    /// Caches lookups in the foundation. Each would otherwise search every layer at every depth.
    below: RefCell<HashMap<OsString, Option<Rc<Found<'a>>>>>,
    reserved: HashSet<PathBuf>,
    needs: BTreeSet<BaseFile>,
    remarks: BTreeSet<Remark>,
    bytes_written: u64,
    bytes_asked_for: u64,
}

impl<'a> Tree<'a> {
    pub(super) fn new(
        filesystem: &'a Filesystem,
        stage: Stage<'a>,
        supplied: &'a Supplied,
    ) -> Self {
        Self {
            filesystem,
            supplied,
            stage,
            changes: Changes::new(),
            below: RefCell::default(),
            reserved: HashSet::new(),
            needs: BTreeSet::new(),
            remarks: BTreeSet::new(),
            bytes_written: 0,
            bytes_asked_for: 0,
        }
    }

    pub(super) fn take_needs(&mut self) -> Vec<BaseFile> {
        std::mem::take(&mut self.needs).into_iter().collect()
    }

    pub(super) fn finish(mut self) -> Changes {
        if let Stage::AfterJob { .. } = self.stage {
            // Drop unneeded entries, deepest first, so that a parent is dropped once it is empty.
            for path in self.changes.keys().rev().cloned().collect::<Vec<_>>() {
                let is_parent = self.entry(&path).is_some_and(|e| e.role == EntryRole::Parent);
                let is_unwanted = is_parent || self.is_only_for_boot(&path);
                if is_unwanted && self.changed_within(&path).next().is_none() {
                    self.changes.remove(&path);
                }
            }
        }
        self.changes
    }

    pub(super) fn take_remarks(&mut self) -> BTreeSet<Remark> {
        std::mem::take(&mut self.remarks)
    }

    pub(super) fn remark(&mut self, remark: Remark) {
        self.remarks.insert(remark);
    }

    /// Says that `subject` will not have the effect that its author expects.
    pub(super) fn warn(&mut self, subject: Subject, message: String) {
        self.remark(Remark { message, effect: Effect::LeftOut, subject });
    }

    /// Whether the foundation has all the accounts, units and files that the image will have.
    pub(super) fn has_whole_foundation(&self) -> bool {
        !matches!(self.stage, Stage::Provisional | Stage::Incomplete)
    }

    pub(super) fn is_provisional(&self) -> bool {
        matches!(self.stage, Stage::Provisional)
    }

    pub(super) fn is_left_to_job(&self, path: &Path) -> bool {
        self.is_overridden(path) && !self.is_only_for_boot(path)
    }

    /// Whether the Job removed this entry under `/var`, as Containerfiles often do in their last
    /// step. The entry then stays out of the image's `/var`, but is still delivered at boot.
    fn is_only_for_boot(&self, path: &Path) -> bool {
        path.starts_with("/var") && self.is_overridden(path) && self.below(path).is_none()
    }

    fn is_overridden(&self, path: &Path) -> bool {
        matches!(self.stage, Stage::AfterJob { overridden, .. }
            if overridden.contains(&*path.to_string_lossy()))
    }

    /// The entries that the config has made so far.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.changes.iter().filter_map(|(path, change)| Some((&**path, change.entry.as_ref()?)))
    }

    /// The paths that the config has made or removed so far.
    pub(super) fn changed(&self) -> impl Iterator<Item = &Path> {
        self.changes.keys().map(PathBuf::as_path)
    }

    pub(super) fn entry(&self, path: &Path) -> Option<&Entry> {
        self.changes.get(path)?.entry.as_ref()
    }

    /// What the foundation has at `path`, whatever the config has done to it.
    pub(super) fn below(&self, path: &Path) -> Option<Rc<Found<'a>>> {
        if let Some(known) = self.below.borrow().get(path.as_os_str()) {
            return known.clone();
        }
        let found = match path.parent().zip(path.file_name()) {
            Some((parent, name)) => self.filesystem.child(&*self.below(parent)?, name),
            None => Some(self.filesystem.root()),
        };
        let found = found.map(Rc::new);
        self.below.borrow_mut().insert(path.into(), found.clone());
        found
    }

    pub(super) fn stat(&self, path: &Path) -> Option<(Shape, Metadata)> {
        if let Some(change) = self.changes.get(path) {
            let entry = change.entry.as_ref()?;
            let shape = match &entry.body {
                Body::Directory => Shape::Directory,
                Body::File(contents) => Shape::File { size: contents.size() },
                Body::Symlink(target) => Shape::Symlink(target.clone()),
            };
            return Some((shape, entry.metadata));
        }
        let found = self.below(path)?;
        let is_gone = |parent| {
            let is_directory = |entry: &Entry| matches!(entry.body, Body::Directory);
            self.changes.get(parent).is_some_and(|c| !c.entry.as_ref().is_some_and(is_directory))
        };
        if path.ancestors().skip(1).any(is_gone) {
            return None;
        }
        let shape = match found.inode {
            Inode::Directory => Shape::Directory,
            Inode::File { size, .. } => Shape::File { size },
            Inode::Symlink(target) => Shape::Symlink(target.into()),
            Inode::Special => Shape::Special,
        };
        Some((shape, found.metadata))
    }

    /// The extended attributes of the file at `path`.
    pub(super) fn attributes(&self, path: &Path) -> Vec<u8> {
        match self.entry(path) {
            Some(entry) => entry.attributes.clone(),
            None => self.below(path).map(|found| found.attributes.to_vec()).unwrap_or_default(),
        }
    }

    pub(super) fn shape(&self, path: &Path) -> Option<Shape> {
        self.stat(path).map(|(shape, _)| shape)
    }

    /// The paths in `directory`, sorted.
    pub(super) fn list(&self, directory: &Path) -> Vec<PathBuf> {
        let mut paths: BTreeSet<_> = self.listed_below(directory).into_iter().collect();
        let changed = self.changed_within(directory);
        paths.extend(changed.filter(|path| path.parent() == Some(directory)).cloned());
        paths.into_iter().filter(|path| self.stat(path).is_some()).collect()
    }

    fn listed_below(&self, directory: &Path) -> Vec<PathBuf> {
        let Some(found) = self.below(directory) else { return Vec::new() };
        let names = self.filesystem.names(&found).into_iter();
        let present = names.filter(|name| self.filesystem.child(&found, name).is_some());
        present.map(|name| directory.join(name)).collect()
    }

    fn changed_within(&self, directory: &Path) -> impl Iterator<Item = &PathBuf> {
        let after = self.changes.range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded));
        after.map(|(path, _)| path).take_while(move |path| path.starts_with(directory))
    }
}
