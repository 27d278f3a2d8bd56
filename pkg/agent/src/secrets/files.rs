//! The agent's files under `/run`, and the host's files that they stand in for.
//!
//! A file is recorded before it is put in place, so an agent that was killed at any point still
//! knows which files are its own. The record is under `/run` too, and ends with the boot.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::folder::{Access, Folder, kind};
use crate::host::Host;

/// Only root can enter it.
pub(super) const STATE: &str = "/run/machinist/secrets";
const RECORD: &str = "record";
/// The agent's own state is written under this name, and then renamed.
const NEW: &str = "new";
/// The same for a file that goes elsewhere.
const STAGED: &str = "staged";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    /// By path: the file that was put there last, after the one that it replaced.
    files: BTreeMap<String, Vec<Version>>,
    /// The folders that were made for them.
    folders: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Version {
    inode: u64,
    /// If this is present, a file with other contents is the host's.
    sha256: Option<String>,
}

/// What it means if the host writes into a file of the agent's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    /// The file is damaged, and is written again.
    IsUndone,
    /// The file is now the host's own.
    IsKept,
}

pub(super) struct Files<'a> {
    host: &'a Host,
    state: Folder,
    record: Record,
}

impl<'a> Files<'a> {
    pub(super) fn open(host: &'a Host) -> anyhow::Result<Self> {
        let run = Folder::run(host)?;
        let state = run.make("machinist", 0o755).and_then(|it| it.make("secrets", 0o700));
        let state = state.context(STATE)?;
        let record = state.read(RECORD).and_then(|json| serde_json::from_slice(&json).ok());
        state.remove(NEW).and(state.remove(STAGED))?;
        Ok(Self { host, state, record: record.unwrap_or_default() })
    }

    pub(super) fn paths(&self) -> Vec<String> {
        self.record.files.keys().cloned().collect()
    }

    /// Whether the last file for `path` was put there with [`Edit::IsKept`].
    pub(super) fn yields_to_edits(&self, path: &str) -> bool {
        self.record.files.get(path).and_then(|it| it.last()).is_some_and(|it| it.sha256.is_some())
    }

    /// Puts a file at `path` in one step. What the host has there is kept for [`Self::remove`].
    pub(super) fn put(
        &mut self,
        path: &str,
        contents: &[u8],
        access: Access,
        edit: Edit,
    ) -> anyhow::Result<()> {
        let (folder, name) = self.make_parents(path)?;
        let found = folder.stat(name)?;
        let own = found.and_then(|stat| self.own_version(path, &folder, name, &stat));
        let sha256 = (edit == Edit::IsKept).then(|| hash(contents));
        if let Some(stat) = &found {
            let is_movable = matches!(kind(stat), FileType::RegularFile | FileType::Symlink);
            ensure!(is_movable, "the host has a directory, a socket or a device there");
            let is_as_wanted = own.as_ref().is_some_and(|own| own.sha256 == sha256)
                && Access::of(stat) == access
                && folder.read(name).as_deref() == Some(contents);
            if is_as_wanted {
                return Ok(());
            }
        }
        // An editor saves a new file in the place of the agent's, with the value still in it.
        let is_taken = self.record.files.contains_key(path) && !self.yields_to_edits(path);
        let is_hosts = found.is_some() && own.is_none() && !is_taken;
        let placed = self.state.create(STAGED, contents, access).and_then(|inode| {
            if is_hosts {
                folder.link(name, &self.state, &aside(path))?;
            }
            let versions = own.into_iter().chain([Version { inode, sha256 }]).collect();
            self.record.files.insert(path.into(), versions);
            self.save()?;
            self.state.rename(STAGED, (&folder, name), found.is_some())
        });
        self.state.remove(STAGED)?;
        placed.inspect(|()| tracing::info!(path, "wrote a secret file"))
    }

    /// Removes the agent's file at `path`, and gives the host back what it had there.
    pub(super) fn remove(&mut self, path: &str) -> anyhow::Result<()> {
        let aside = aside(path);
        if let Some((folder, name)) = self.find_parent(path)? {
            let found = folder.stat(name)?;
            let is_own =
                found.is_some_and(|it| self.own_version(path, &folder, name, &it).is_some());
            if (is_own || found.is_none()) && self.state.stat(&aside)?.is_some() {
                self.state.rename(&aside, (&folder, name), is_own)?;
            } else if is_own {
                folder.remove(name)?;
            }
        }
        // If it is still here, the host has since replaced that file, or removed its folder.
        self.state.remove(&aside)?;
        self.record.files.remove(path);
        tracing::info!(path, "removed a secret file");
        self.save()
    }

    /// Removes the folders that the agent made, if they are empty and lead to none of `kept`.
    pub(super) fn remove_folders(&mut self, kept: &BTreeSet<&str>) -> anyhow::Result<()> {
        let mut unused = Vec::from_iter(self.record.folders.iter().rev().cloned());
        unused.retain(|it| !kept.iter().any(|path| path.starts_with(&format!("{it}/"))));
        for path in &unused {
            if let Ok(Some((parent, name))) = self.find_parent(path) {
                parent.remove_if_empty(name);
            }
            self.record.folders.remove(path);
        }
        if unused.is_empty() { Ok(()) } else { self.save() }
    }

    /// The host's own file of that path, whether it is in place or has been set aside.
    pub(super) fn hosts_own(&self, path: &str) -> Option<Vec<u8>> {
        let is_in_place = || {
            let (folder, name) = self.find_parent(path).ok()??;
            let stat = folder.stat(name).ok()??;
            Some(self.own_version(path, &folder, name, &stat).is_none())
        };
        let place = match is_in_place() {
            Some(false) => PathBuf::from(format!("{STATE}/{}", aside(path))),
            _ => path.into(),
        };
        let target = std::fs::read_link(self.host.path(&place)).ok();
        let folder = Path::new(path).parent()?;
        self.host.read(target.map_or(place, |target| folder.join(target))).ok()?
    }

    /// Rewrites a file that the host has made its own under [`Edit::IsKept`], if `change` gives
    /// other contents.
    pub(super) fn amend_edited(
        &self,
        path: &str,
        change: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> anyhow::Result<()> {
        if self.yields_to_edits(path)
            && let Some((folder, name)) = self.find_parent(path)?
            && let Some(stat) = folder.stat(name)?
            && self.own_version(path, &folder, name, &stat).is_none()
            && let Some(contents) = folder.read(name).and_then(|edited| change(&edited))
        {
            self.state.create(STAGED, &contents, Access::of(&stat))?;
            self.state.rename(STAGED, (&folder, name), true)?;
        }
        Ok(())
    }

    /// A file in [`STATE`].
    pub(super) fn private(&self, name: &str) -> Option<Vec<u8>> {
        self.state.read(name)
    }

    /// Replaces or removes a file in [`STATE`].
    pub(super) fn set_private(&self, name: &str, contents: Option<&[u8]>) -> anyhow::Result<()> {
        match contents {
            None => self.state.remove(name),
            Some(_) if self.state.read(name).as_deref() == contents => Ok(()),
            Some(contents) => {
                self.state.create(NEW, contents, Access::private())?;
                self.state.rename(NEW, (&self.state, name), true)
            }
        }
    }

    fn save(&self) -> anyhow::Result<()> {
        self.set_private(RECORD, Some(&serde_json::to_vec(&self.record)?))
    }

    fn own_version(&self, path: &str, folder: &Folder, name: &str, stat: &Stat) -> Option<Version> {
        let version = self.record.files.get(path)?.iter().find(|it| it.inode == stat.st_ino)?;
        let is_unedited =
            version.sha256.is_none() || folder.read(name).map(|it| hash(&it)) == version.sha256;
        is_unedited.then(|| version.clone())
    }

    /// `None` if a folder on the way is missing, or has been replaced by something else.
    fn find_parent<'p>(&self, path: &'p str) -> anyhow::Result<Option<(Folder, &'p str)>> {
        let (parents, name) = split(path)?;
        let enter = |folder: Folder, parent| folder.enter(parent).ok().flatten();
        Ok(parents.into_iter().try_fold(Folder::run(self.host)?, enter).map(|it| (it, name)))
    }

    fn make_parents<'p>(&mut self, path: &'p str) -> anyhow::Result<(Folder, &'p str)> {
        let (parents, name) = split(path)?;
        let (mut folder, mut so_far) = (Folder::run(self.host)?, String::from("/run"));
        for parent in parents {
            so_far += &format!("/{parent}");
            folder = match folder.enter(parent).with_context(|| so_far.clone())? {
                Some(inner) => inner,
                None => {
                    self.record.folders.insert(so_far.clone());
                    self.save()?;
                    folder.make(parent, 0o755).with_context(|| so_far.clone())?
                }
            };
        }
        Ok((folder, name))
    }
}

/// The folders below `/run`, and the file's name. The policy's CRD makes the same checks.
fn split(path: &str) -> anyhow::Result<(Vec<&str>, &str)> {
    let inner = path.strip_prefix("/run/").context("it is not under /run")?;
    let mut parts = Vec::from_iter(inner.split('/'));
    let is_plain = parts.iter().all(|part| !["", ".", ".."].contains(part));
    ensure!(is_plain, "it has an empty, '.' or '..' component");
    ensure!(parts.first() != Some(&"machinist"), "machinist keeps its own state there");
    let name = parts.pop().unwrap_or_default();
    Ok((parts, name))
}

/// The name in [`STATE`] of what the host had at `path`.
fn aside(path: &str) -> String {
    hash(path.as_bytes()) + ".original"
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
