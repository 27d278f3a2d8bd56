//! `storage.directories`, `files` and `links`, with the effects that Ignition gives them.

use std::collections::HashMap;
use std::collections::hash_map;
use std::path::Path;

use machinist_ignition::{Directory, File, Link, Owner, Storage};

use super::accounts::{self, Account, Database};
use super::contents::{Contents, Supplied};
use super::tree::{Body, Claim, Shape, Stated, Tree};
use super::{LayerError, Step, about};
use crate::index::Metadata;

const EXISTS: &str = "the image already has something else there, and overwrite is not true";

/// The fields that all three kinds have.
struct Item<'a> {
    kind: Kind<'a>,
    path: &'a str,
    overwrite: Option<bool>,
    user: &'a Owner,
    group: &'a Owner,
    mode: Option<u32>,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Directory,
    File(&'a File),
    Symlink(&'a str),
    HardLink(&'a str),
}

pub(super) fn apply(
    tree: &mut Tree,
    storage: &Storage,
    supplied: &Supplied,
) -> Result<(), LayerError> {
    let directories = storage.directories.iter().map(Item::directory);
    let files = storage.files.iter().map(Item::file);
    let links = storage.links.iter().map(Item::link);
    let mut items: Vec<_> = directories.chain(files).chain(links).collect();
    items.sort_by_cached_key(|item| {
        let place = tree.resolve(item.path).unwrap_or_else(|_| item.path.into());
        // The accounts come first, so that any other entry can be given to one of them.
        let is_database = is_database(&place) && matches!(item.kind, Kind::File(_));
        (matches!(item.kind, Kind::HardLink(_)), place.iter().count(), !is_database)
    });
    let mut writer = Writer { tree, supplied, accounts: HashMap::new() };
    for item in &items {
        let kind = match item.kind {
            Kind::Directory => "directory",
            Kind::File(_) => "file",
            Kind::Symlink(_) | Kind::HardLink(_) => "link",
        };
        writer.apply(item).map_err(about(kind, item.path.escape_debug()))?;
    }
    Ok(())
}

fn is_database(path: &Path) -> bool {
    [Database::Users, Database::Groups].iter().any(|database| path.ends_with(database.file_name()))
}

impl<'a> Item<'a> {
    fn directory(directory: &'a Directory) -> Self {
        let Directory { path, overwrite, user, group, mode } = directory;
        Self { kind: Kind::Directory, path, overwrite: *overwrite, user, group, mode: *mode }
    }

    fn file(file: &'a File) -> Self {
        let File { path, overwrite, user, group, mode, .. } = file;
        Self { kind: Kind::File(file), path, overwrite: *overwrite, user, group, mode: *mode }
    }

    fn link(link: &'a Link) -> Self {
        let Link { path, overwrite, user, group, target, hard } = link;
        let target = target.as_deref().unwrap_or_default();
        let kind = if *hard == Some(true) { Kind::HardLink(target) } else { Kind::Symlink(target) };
        Self { kind, path, overwrite: *overwrite, user, group, mode: None }
    }

    fn overwrites(&self) -> bool {
        self.overwrite == Some(true)
    }

    fn stated(&self) -> Stated {
        let is_set =
            |it: &Owner| it.id.is_some() || it.name.as_ref().is_some_and(|n| !n.is_empty());
        let (user, group) = (is_set(self.user), is_set(self.group));
        Stated { mode: self.mode.is_some(), user, group, overwrite: self.overwrites() }
    }
}

struct Writer<'a, 'b> {
    tree: &'a mut Tree<'b>,
    supplied: &'a Supplied,
    accounts: HashMap<Database, HashMap<String, Account>>,
}

impl Writer<'_, '_> {
    fn apply(&mut self, item: &Item) -> Step {
        let path = self.tree.reserve(item.path)?;
        let existing = self.tree.stat(&path);
        let is_directory =
            matches!((item.kind, &existing), (Kind::Directory, Some((Shape::Directory, _))));
        if is_directory && item.overwrites() {
            self.tree.empty(&path);
        }
        // A Job may also have replaced a parent with a link.
        if self.tree.is_left_to_job(&path) || self.tree.is_left_to_job(Path::new(item.path)) {
            return self.check_owner_after_job(item, existing.map(|(_, metadata)| metadata));
        }
        let kept = existing.filter(|_| !item.overwrites());
        match item.kind {
            Kind::Directory => self.directory(item, &path, kept),
            Kind::File(file) => self.file(item, file, &path, kept),
            Kind::Symlink(target) => self.symlink(item, Path::new(target), &path, kept),
            Kind::HardLink(target) => self.hard_link(target, &path, kept.is_some()),
        }?;
        self.tree.state(&path, item.stated());
        if is_database(&path) {
            self.accounts.clear();
        }
        Ok(())
    }

    fn directory(&mut self, item: &Item, path: &Path, kept: Option<(Shape, Metadata)>) -> Step {
        let defaults = match kept {
            // Ignition makes a home, with its user, before it comes to directories.
            None if accounts::may_be_home(path) => {
                let home = accounts::homes(self.tree)?.into_iter().find(|(home, _)| home == path);
                let (uid, gid) = home.map_or((0, 0), |(_, account)| (account.id, account.gid));
                Metadata { uid, gid, ..Metadata::DIRECTORY }
            }
            None => Metadata::DIRECTORY,
            Some((Shape::Directory, metadata)) => metadata,
            Some(_) => return Err(EXISTS.into()),
        };
        let metadata = self.metadata(item, defaults)?;
        self.tree.put(path, Body::Directory, metadata, Claim::Always)
    }

    fn file(
        &mut self,
        item: &Item,
        file: &File,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> Step {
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
        let replaces = item.overwrite.unwrap_or(has_source);
        let claim = if replaces { Claim::Always } else { Claim::IfAbsent };
        self.tree.put(path, Body::File(contents), metadata, claim)
    }

    fn symlink(
        &mut self,
        item: &Item,
        target: &Path,
        path: &Path,
        kept: Option<(Shape, Metadata)>,
    ) -> Step {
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
        let claim = if item.overwrite == Some(false) { Claim::IfAbsent } else { Claim::Always };
        self.tree.put(path, Body::Symlink(target.into()), metadata, claim)
    }

    /// Makes a copy: a layer cannot link to a lower one, and links break some ostree imports.
    fn hard_link(&mut self, target: &str, path: &Path, exists: bool) -> Step {
        let target = self.tree.resolve(target)?;
        if exists {
            let inode = |path: &Path| {
                self.tree.below(path).filter(|_| self.tree.entry(path).is_none()).map(|f| f.object)
            };
            let is_file = matches!(self.tree.shape(&target), Some(Shape::File { .. }));
            let is_linked = is_file && inode(path).is_some() && inode(path) == inode(&target);
            return if is_linked { Ok(()) } else { Err(EXISTS.into()) };
        }
        let (body, metadata) = match self.tree.stat(&target) {
            Some((Shape::File { .. }, old)) => (Body::File(self.tree.contents(&target)?), old),
            Some((Shape::Symlink(text), old)) => (Body::Symlink(text), old),
            Some(_) => return Err(format!("its target {} is not a file", target.display())),
            // The Job may install it.
            None if self.tree.is_provisional() => return Ok(()),
            None => return Err(format!("its target {} is not in the image", target.display())),
        };
        self.tree.put(path, body, metadata, Claim::Always)
    }

    /// An owner that only the Job created was not yet set when the Job changed the entry.
    fn check_owner_after_job(&mut self, item: &Item, actual: Option<Metadata>) -> Step {
        let Some(actual) = actual else { return Ok(()) };
        let wanted = self.metadata(item, actual)?;
        if (wanted.uid, wanted.gid) != (actual.uid, actual.gid) {
            self.tree.warn(format!(
                "{} stays as the Containerfile left it, owned by {}:{} and not {}:{}",
                item.path, actual.uid, actual.gid, wanted.uid, wanted.gid
            ));
        }
        Ok(())
    }

    fn metadata(&mut self, item: &Item, defaults: Metadata) -> Step<Metadata> {
        if item.mode.is_some_and(|mode| mode & 0o7000 != 0) {
            let path = item.path;
            self.tree.warn(format!("{path}: the setuid, setgid and sticky bits are dropped"));
        }
        Ok(Metadata {
            mode: item.mode.map_or(defaults.mode, |mode| mode & 0o777),
            uid: self.id(Database::Users, item.user)?.unwrap_or(defaults.uid),
            gid: self.id(Database::Groups, item.group)?.unwrap_or(defaults.gid),
        })
    }

    fn id(&mut self, database: Database, owner: &Owner) -> Step<Option<u32>> {
        let field = if database == Database::Users { "user" } else { "group" };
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
        let accounts = match self.accounts.entry(database) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(slot) => slot.insert(database.read(self.tree)?),
        };
        match accounts.get(name) {
            Some(account) => Ok(Some(account.id)),
            None if self.tree.is_provisional() => Ok(None),
            None => {
                let file = database.file_name();
                Err(format!(
                    "{field} {name:?} is not in the image's /etc/{file} or /usr/lib/{file}"
                ))
            }
        }
    }
}
