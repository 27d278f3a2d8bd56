//! The foundation's filesystem with the config's changes laid over it.
//!
//! Paths here are absolute. Unless a method says otherwise they are also physical: no parent is a
//! link, as [`Tree::resolve`] ensures.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, Supplied, too_large};
use super::{MAX_CONTENT_BYTES, Stage, Step};
use crate::index::{BaseFile, Filesystem, Found, Metadata, Object, WHITEOUT_PREFIX};

/// The limits of Linux.
const MAX_LINKS: usize = 40;
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4095;
const MAX_DEPTH: usize = 64;
const MAX_ENTRIES: usize = 100_000;
/// User databases, units and the like, which are read into memory.
const MAX_TEXT_BYTES: u64 = 16 << 20;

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
    pub claim: Claim,
}

#[derive(Clone)]
pub(super) enum Body {
    Directory,
    File(Contents),
    Symlink(PathBuf),
}

/// How firmly the config asks for an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// It is only the parent of another entry.
    Parent,
    /// A host's own file at that path is to be left alone.
    IfAbsent,
    Always,
}

/// What a path is at this point.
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
    /// Lookups in the foundation, each of which would otherwise search every layer at every depth.
    below: RefCell<HashMap<OsString, Option<Rc<Found<'a>>>>>,
    reserved: HashSet<PathBuf>,
    needs: BTreeSet<BaseFile>,
    warnings: BTreeSet<String>,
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
            warnings: BTreeSet::new(),
            bytes_written: 0,
            bytes_asked_for: 0,
        }
    }

    pub(super) fn take_needs(&mut self) -> Vec<BaseFile> {
        std::mem::take(&mut self.needs).into_iter().collect()
    }

    pub(super) fn finish(self) -> (Changes, Vec<String>) {
        (self.changes, self.warnings.into_iter().collect())
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    pub(super) fn is_provisional(&self) -> bool {
        matches!(self.stage, Stage::Provisional)
    }

    pub(super) fn is_left_to_job(&self, path: &Path) -> bool {
        matches!(self.stage, Stage::AfterJob { overridden, .. }
            if overridden.contains(&*path.to_string_lossy()))
    }

    /// The entries that the config has made so far.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.changes.iter().filter_map(|(path, change)| Some((&**path, change.entry.as_ref()?)))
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
        let shape = match found.object {
            Object::Directory => Shape::Directory,
            Object::File { size, .. } => Shape::File { size },
            Object::Symlink(target) => Shape::Symlink(target.into()),
            Object::Special => Shape::Special,
        };
        Some((shape, found.metadata))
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

    /// The physical place of any `path`: links among its parents are followed inside the root,
    /// even if they dangle, and its last name is left as it is.
    pub(super) fn resolve(&self, path: impl AsRef<Path>) -> Step<PathBuf> {
        self.walk(path.as_ref(), false)
    }

    /// As [`Self::resolve`], but the last name is followed too.
    pub(super) fn follow(&self, path: impl AsRef<Path>) -> Step<PathBuf> {
        self.walk(path.as_ref(), true)
    }

    fn walk(&self, path: &Path, follow_last: bool) -> Step<PathBuf> {
        let names = |path: &Path| -> Vec<OsString> {
            let steps = path.components().filter(|step| *step != Component::CurDir);
            steps.rev().map(|step| step.as_os_str().into()).collect()
        };
        let (mut at, mut pending, mut links) = (PathBuf::from("/"), names(path), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                at.pop();
                continue;
            }
            // Pushing `/` starts again from the root.
            at.push(name);
            if at.as_os_str().len() > MAX_PATH_BYTES || at.iter().count() > MAX_DEPTH + 1 {
                return Err(format!(
                    "the path is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} levels deep"
                ));
            }
            if (follow_last || !pending.is_empty())
                && let Some(Shape::Symlink(target)) = self.shape(&at)
            {
                links += 1;
                if links > MAX_LINKS {
                    return Err(format!("too many levels of symbolic links at {}", at.display()));
                }
                at.pop();
                pending.extend(names(&target));
            }
        }
        Ok(at)
    }

    /// The contents of the file at `path`. If they have yet to be supplied, they are asked for and
    /// read as empty.
    pub(super) fn contents(&mut self, path: &Path) -> Step<Contents> {
        if let Some(Entry { body: Body::File(contents), .. }) = self.entry(path) {
            return Ok(contents.clone());
        }
        let Some(Object::File { layer, member, size, contents }) =
            self.below(path).map(|found| found.object)
        else {
            return Err(format!("{} is not a regular file", path.display()));
        };
        if let Some(contents) = contents {
            return Ok(Contents::of(contents.to_vec()));
        }
        self.bytes_asked_for += size;
        if self.bytes_asked_for > MAX_CONTENT_BYTES {
            return Err(too_large());
        }
        let file = BaseFile { layer, path: path.to_string_lossy().into(), member, size };
        Ok(match self.supplied.base.get(&file) {
            Some(contents) => Contents::of(contents.clone()),
            None => {
                self.needs.insert(file);
                Contents::default()
            }
        })
    }

    /// The text of the file to which any `path` leads, or nothing if it leads to no regular file.
    pub(super) fn text(&mut self, path: impl AsRef<Path>) -> Step<String> {
        let path = self.follow(path)?;
        match self.shape(&path) {
            Some(Shape::File { size: ..=MAX_TEXT_BYTES }) => {
                Ok(String::from_utf8_lossy(&self.contents(&path)?.to_vec()?).into())
            }
            Some(Shape::File { .. }) => {
                Err(format!("{} is over {} MiB", path.display(), MAX_TEXT_BYTES >> 20))
            }
            _ => Ok(String::new()),
        }
    }

    /// Resolves any `path` for an entry that must be the only one there.
    pub(super) fn reserve(&mut self, path: impl AsRef<Path>) -> Step<PathBuf> {
        let path = self.resolve(path)?;
        if !self.reserved.insert(path.clone()) {
            return Err(format!("another entry also goes to {}", path.display()));
        }
        Ok(path)
    }

    /// Puts a file that root owns at any `path`, as the only entry there.
    pub(super) fn write(&mut self, path: impl AsRef<Path>, mode: u32, contents: Contents) -> Step {
        let path = self.reserve(path)?;
        self.put(&path, Body::File(contents), Metadata::root(mode), Claim::Always)
    }

    /// Puts a symbolic link that root owns at `path`.
    pub(super) fn link(&mut self, path: &Path, target: &Path) -> Step {
        self.put(path, Body::Symlink(target.into()), Metadata::SYMLINK, Claim::Always)
    }

    /// Replaces what is at `path`, except that a directory over a directory keeps what it holds.
    pub(super) fn put(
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
        let whiteout =
            self.below(path).is_some_and(|old| (old.object == Object::Directory) != is_directory);
        let entry = Some(Entry { body, metadata, claim });
        self.changes.insert(path.into(), Change { entry, whiteout });
        Ok(())
    }

    /// Removes `path` and all that it holds.
    pub(super) fn remove(&mut self, path: &Path) {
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
    pub(super) fn empty(&mut self, directory: &Path) {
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
