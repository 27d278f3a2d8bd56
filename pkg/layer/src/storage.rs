//! `storage.directories`, `files` and `links`, with the effects that Ignition gives them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use machinist_ignition::{Config, Directory, File, Link, Owner, SPECIAL_MODE_BITS};

use super::accounts::{self, Accounts, Database};
use super::contents::{Contents, Supplied};
use super::tree::{Body, EntryRole, Shape, Tree};
use super::{LayerError, StepResult, Subject, about};
use crate::index::{Metadata, attributes};

const EXISTS: &str = "the image already has something else there, and overwrite is not true";

/// The fields that the config sets for each entry, by the entry's resolved path.
pub(super) type ConfiguredPaths = BTreeMap<PathBuf, StatedFields>;

/// The fields of an entry that the config sets explicitly. For other fields, a host keeps the
/// values that it already has.
#[derive(Clone, Default)]
pub(super) struct StatedFields {
    pub mode: bool,
    /// A name, or an ID in digits.
    pub user: Option<String>,
    pub group: Option<String>,
    /// Whether a host keeps a file or link that it already has at this path.
    pub keeps_existing: bool,
    /// Whether the config adds to whatever file is there, and does not set `overwrite`.
    pub only_appends: bool,
}

/// A directory, file or link of the config, with the fields that all three have.
struct StorageEntry<'a> {
    kind: StorageKind<'a>,
    path: &'a str,
    overwrite: Option<bool>,
    user: &'a Owner,
    group: &'a Owner,
    mode: Option<u32>,
}

#[derive(Clone, Copy)]
enum StorageKind<'a> {
    Directory,
    File(&'a File),
    Symlink(&'a str),
    HardLink(&'a str),
}

pub(super) fn apply(
    tree: &mut Tree,
    config: &Config,
    supplied: &Supplied,
    accounts: &mut Accounts,
) -> Result<ConfiguredPaths, LayerError> {
    let storage = &config.storage;
    let directories = storage.directories.iter().map(StorageEntry::directory);
    let files = storage.files.iter().map(StorageEntry::file);
    let links = storage.links.iter().map(StorageEntry::link);
    let mut items: Vec<_> = directories.chain(files).chain(links).collect();
    items.sort_by_cached_key(|item| {
        let place = tree.resolve(item.path).unwrap_or_else(|_| item.path.into());
        // Account files come first, so that other entries can be owned by their accounts.
        let is_database = accounts::is_source(&place) && matches!(item.kind, StorageKind::File(_));
        (matches!(item.kind, StorageKind::HardLink(_)), place.iter().count(), !is_database)
    });
    let ignored_bits = if config.keeps_special_mode_bits() { 0 } else { SPECIAL_MODE_BITS };
    let mut writer =
        StorageWriter { tree, supplied, accounts, listed: ConfiguredPaths::new(), ignored_bits };
    for item in &items {
        let kind = match item.kind {
            StorageKind::Directory => "directory",
            StorageKind::File(_) => "file",
            StorageKind::Symlink(_) | StorageKind::HardLink(_) => "link",
        };
        writer.apply(item).map_err(about(kind, &item.path))?;
    }
    Ok(writer.listed)
}

impl<'a> StorageEntry<'a> {
    fn directory(directory: &'a Directory) -> Self {
        let Directory { path, overwrite, user, group, mode } = directory;
        Self { kind: StorageKind::Directory, path, overwrite: *overwrite, user, group, mode: *mode }
    }

    fn file(file: &'a File) -> Self {
        let File { path, overwrite, user, group, mode, .. } = file;
        Self {
            kind: StorageKind::File(file),
            path,
            overwrite: *overwrite,
            user,
            group,
            mode: *mode,
        }
    }

    fn link(link: &'a Link) -> Self {
        let Link { path, overwrite, user, group, target, hard } = link;
        let target = target.as_deref().unwrap_or_default();
        let kind = if *hard == Some(true) {
            StorageKind::HardLink(target)
        } else {
            StorageKind::Symlink(target)
        };
        Self { kind, path, overwrite: *overwrite, user, group, mode: None }
    }

    fn overwrites(&self) -> bool {
        self.overwrite == Some(true)
    }

    fn keeps_existing(&self) -> bool {
        match self.kind {
            StorageKind::Directory => true,
            StorageKind::File(file) => !self.overwrite.unwrap_or(file.contents.source.is_some()),
            StorageKind::Symlink(_) => self.overwrite == Some(false),
            StorageKind::HardLink(_) => false,
        }
    }

    fn stated(&self) -> StatedFields {
        let spell = |owner: &Owner| match owner.id {
            Some(id) => Some(id.to_string()),
            None => owner.name.clone().filter(|name| !name.is_empty()),
        };
        // A hard link has its target's owner, whatever the config says.
        if matches!(self.kind, StorageKind::HardLink(_)) {
            return StatedFields::default();
        }
        StatedFields {
            mode: self.mode.is_some(),
            user: spell(self.user),
            group: spell(self.group),
            keeps_existing: self.keeps_existing(),
            only_appends: self.overwrite.is_none()
                && self.keeps_existing()
                && matches!(self.kind, StorageKind::File(file) if !file.append.is_empty()),
        }
    }
}

struct StorageWriter<'a, 'b, 'c> {
    tree: &'a mut Tree<'b>,
    supplied: &'a Supplied,
    accounts: &'a mut Accounts<'c>,
    listed: ConfiguredPaths,
    /// The bits of a mode that the config's version of Ignition ignores.
    ignored_bits: u32,
}

impl StorageWriter<'_, '_, '_> {
    fn apply(&mut self, item: &StorageEntry) -> StepResult {
        let path = self.tree.reserve(item.path)?;
        let existing = self.tree.stat(&path);
        let is_directory =
            matches!((item.kind, &existing), (StorageKind::Directory, Some((Shape::Directory, _))));
        if is_directory && item.overwrites() {
            self.tree.empty(&path);
        }
        // A Job may also have replaced a parent with a link.
        if self.tree.is_left_to_job(&path) || self.tree.is_left_to_job(Path::new(item.path)) {
            let keeps_existing = item.keeps_existing();
            self.listed.insert(path, StatedFields { keeps_existing, ..StatedFields::default() });
            return self.check_owner_after_job(item, existing.map(|(_, metadata)| metadata));
        }
        let kept = if item.overwrites() { None } else { existing };
        match item.kind {
            StorageKind::Directory => self.directory(item, &path, kept),
            StorageKind::File(file) => self.file(item, file, &path, kept),
            StorageKind::Symlink(target) => self.symlink(item, Path::new(target), &path, kept),
            StorageKind::HardLink(target) => self.hard_link(target, &path, kept),
        }?;
        if accounts::is_source(&path) {
            self.accounts.forget();
        }
        self.listed.insert(path, item.stated());
        Ok(())
    }

    fn directory(
        &mut self,
        item: &StorageEntry,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> StepResult {
        let defaults = match kept {
            // Ignition creates users and their homes first, so a home belongs to its user.
            None => match self.accounts.home_owner(self.tree, path)? {
                Some((_, user)) => {
                    Metadata { mode: Metadata::DIRECTORY.mode, ..user.home_metadata() }
                }
                None => Metadata::DIRECTORY,
            },
            Some((Shape::Directory, metadata)) => metadata,
            Some(_) => return Err(EXISTS.into()),
        };
        let metadata = self.metadata(item, defaults)?;
        self.tree.put(path, Body::Directory, metadata, EntryRole::Explicit)
    }

    fn file(
        &mut self,
        item: &StorageEntry,
        file: &File,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> StepResult {
        let has_source = file.contents.source.is_some();
        let (mut contents, metadata) = match kept {
            None => (Contents::default(), self.metadata(item, Metadata::FILE)?),
            Some((Shape::File { .. }, old)) if !has_source => {
                let metadata = self.metadata(item, old)?;
                if metadata == old && file.append.is_empty() {
                    return Ok(());
                }
                (self.tree.contents(path)?, metadata)
            }
            Some(_) => return Err(EXISTS.into()),
        };
        contents.push_resource(&file.contents, self.supplied)?;
        for (index, part) in file.append.iter().enumerate() {
            let pushed = contents.push_resource(part, self.supplied);
            pushed.map_err(|cause| format!("append[{index}]: {cause}"))?;
        }
        match kept {
            Some(_) => self.rewrite(path, path, contents, metadata),
            None => self.tree.put(path, Body::File(contents), metadata, EntryRole::Explicit),
        }
    }

    fn rewrite(
        &mut self,
        original: &Path,
        path: &Path,
        contents: Contents,
        metadata: Metadata,
    ) -> StepResult {
        if !attributes::can_be_written(&self.tree.attributes(original)) {
            return Err(format!(
                "{} has an extended attribute with a line feed in it, which a layer cannot carry to \
                 a host; to do without that attribute, give the file a source and `overwrite: true`",
                original.display()
            ));
        }
        self.tree.rewrite(original, path, contents, metadata)
    }

    fn symlink(
        &mut self,
        item: &StorageEntry,
        target: &Path,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> StepResult {
        let text = target.as_os_str();
        if !(1..4096).contains(&text.len()) || text.as_encoded_bytes().contains(&0) {
            return Err("the target is empty, is over 4095 bytes or holds a NUL".into());
        }
        let is_same =
            |shape: &Shape| matches!(shape, Shape::Symlink(old) if old.as_os_str() == text);
        if kept.is_some_and(|(shape, _)| !is_same(&shape)) {
            return Err(EXISTS.into());
        }
        let end = self.tree.follow(path.with_file_name("").join(target)).ok();
        let owner = end.and_then(|end| self.tree.stat(&end)).map_or(Metadata::SYMLINK, |end| end.1);
        let metadata = self.metadata(item, Metadata { mode: Metadata::SYMLINK.mode, ..owner })?;
        self.tree.put(path, Body::Symlink(target.into()), metadata, EntryRole::Explicit)
    }

    /// Writes a hard link as a copy. A layer cannot link to a file of a lower layer, and hard links
    /// break some ostree imports.
    fn hard_link(
        &mut self,
        target: &str,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> StepResult {
        let target = self.tree.resolve(target)?;
        if kept.is_some() {
            let inode = |path: &Path| {
                if self.tree.entry(path).is_some() {
                    return None;
                }
                self.tree.below(path).map(|found| found.inode)
            };
            let is_file = matches!(self.tree.shape(&target), Some(Shape::File { .. }));
            let is_linked = is_file && inode(path).is_some() && inode(path) == inode(&target);
            return if is_linked { Ok(()) } else { Err(EXISTS.into()) };
        }
        match self.tree.stat(&target) {
            Some((Shape::File { .. }, old)) => {
                let contents = self.tree.contents(&target)?;
                self.rewrite(&target, path, contents, old)
            }
            Some((Shape::Symlink(text), old)) => {
                self.tree.put(path, Body::Symlink(text), old, EntryRole::Explicit)
            }
            Some(_) => Err(format!("its target {} is not a file", target.display())),
            // The Job may install the target.
            None if !self.tree.has_whole_foundation() => Ok(()),
            None => Err(format!("its target {} is not in the image", target.display())),
        }
    }

    /// Warns if an entry that the Job changed has the wrong owner. The provisional layer cannot set
    /// an owner that the Job itself creates.
    fn check_owner_after_job(
        &mut self,
        item: &StorageEntry,
        actual: Option<Metadata>,
    ) -> StepResult {
        let Some(actual) = actual else { return Ok(()) };
        let wanted = self.metadata(item, actual)?;
        if (wanted.uid, wanted.gid) != (actual.uid, actual.gid) {
            self.tree.warn(
                Subject::path(item.path),
                format!(
                    "{} stays as the Containerfile left it, owned by {}:{} and not {}:{}",
                    item.path, actual.uid, actual.gid, wanted.uid, wanted.gid
                ),
            );
        }
        Ok(())
    }

    fn metadata(&mut self, item: &StorageEntry, defaults: Metadata) -> StepResult<Metadata> {
        if item.mode.is_some_and(|mode| mode & self.ignored_bits != 0) {
            let path = item.path;
            self.tree.warn(
                Subject::path(path),
                format!("{path}: the setuid, setgid and sticky bits are dropped"),
            );
        }
        Ok(Metadata {
            mode: item.mode.map_or(defaults.mode, |mode| mode & !self.ignored_bits),
            uid: self.id(Database::Users, item.user, item.path)?.unwrap_or(defaults.uid),
            gid: self.id(Database::Groups, item.group, item.path)?.unwrap_or(defaults.gid),
        })
    }

    fn id(&mut self, database: Database, owner: &Owner, path: &str) -> StepResult<Option<u32>> {
        let field = database.noun();
        match owner.id {
            // To the kernel this means "no change".
            Some(u32::MAX) => return Err(format!("{field}.id is out of range")),
            Some(id) => return Ok(Some(id)),
            None => {}
        }
        let name = match owner.name.as_deref() {
            None | Some("") => return Ok(None),
            Some("root") => return Ok(Some(0)),
            Some(name) => name,
        };
        match self.accounts.find(self.tree, database, name)?.map(|account| account.id) {
            Some(Some(id)) => Ok(Some(id)),
            _ if !self.tree.has_whole_foundation() => Ok(None),
            // A host looks the name up when it delivers the entry.
            Some(None) if self.tree.resolve(path)?.starts_with("/var") => Ok(None),
            Some(None) => Err(format!(
                "{field} {name:?} gets its ID on each host, from the image's sysusers.d, and so \
                 can own only paths under /var"
            )),
            None => {
                let file = database.file_name();
                Err(format!(
                    "{field} {name:?} is not in the image's /etc/{file}, /usr/lib/{file} or \
                     sysusers.d, nor in passwd.{field}s"
                ))
            }
        }
    }
}
