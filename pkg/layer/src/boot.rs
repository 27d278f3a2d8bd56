//! Chooses what is delivered at boot. An ostree host takes `/var` from an image only when it is
//! installed, so updates must come from `/usr`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::accounts;
use super::contents::Contents;
use super::tmpfiles::{CONFIG, Lines, Owner};
use super::tree::{Body, Claim, Entry, Shape, Stated, Tree};
use super::{LayerError, Stage, Step, about};
use crate::index::Metadata;

type Entries = BTreeMap<PathBuf, (Entry, Owner)>;

#[derive(Default)]
pub(super) struct Delivery {
    included: BTreeSet<PathBuf>,
    /// Entries that are not in the layer.
    host_only: Entries,
}

impl Delivery {
    /// Delivers what the image has at `path`, even outside `/var`.
    pub(super) fn include(&mut self, path: PathBuf) {
        self.included.insert(path);
    }

    /// Delivers a private file, and its directories, for a user whom only the host knows.
    pub(super) fn for_user(
        &mut self,
        user: &str,
        parents: Vec<PathBuf>,
        path: PathBuf,
        contents: Contents,
    ) {
        let mut add = |path, body, mode, claim| {
            let entry = Entry { body, metadata: Metadata::root(mode), claim, stated: Stated::ALL };
            self.host_only.insert(path, (entry, Owner::Named(user.into())));
        };
        for parent in parents {
            add(parent, Body::Directory, 0o700, Claim::IfAbsent);
        }
        add(path, Body::File(contents), 0o600, Claim::Always);
    }

    pub(super) fn write(self, tree: &mut Tree) -> Result<(), LayerError> {
        let mut entries = self.collect(tree).map_err(about("file", CONFIG))?;
        entries.extend(self.host_only);
        let mut lines = Lines::default();
        let mut homes = homes(tree, &entries).map_err(about("file", "/etc/passwd"))?;
        for (path, (entry, owner)) in &entries {
            // tmpfiles does not go from a user's directory into one that has another owner.
            let home_owner = path.ancestors().find_map(|parent| homes.get(parent));
            let owner = match (entry.claim, home_owner) {
                (Claim::Parent, None) => continue,
                (Claim::Parent, Some(owner)) => owner.clone(),
                _ => owner.clone(),
            };
            if matches!(entry.body, Body::Directory) {
                let outer = path.ancestors().skip(1).find_map(|parent| homes.get(parent));
                if outer.is_some_and(|outer| !outer.is_same_user(&owner)) {
                    tree.warn(format!(
                        "{}: nothing inside it can be delivered at boot, since it is in another \
                         user's directory; give it to that user",
                        path.display()
                    ));
                }
                if !owner.is_root() {
                    homes.insert(path.clone(), owner.clone());
                }
            }
            lines.add(tree, path, entry, &owner).map_err(about("path", format!("{path:?}")))?;
        }
        lines.write(tree).map_err(about("file", CONFIG))
    }

    fn collect(&self, tree: &mut Tree) -> Step<Entries> {
        let is_due = |path: &Path| {
            path.parent().is_some_and(|p| p.starts_with("/var")) || self.included.contains(path)
        };
        let own = tree.entries().filter(|(path, _)| is_due(path));
        let mut entries: Entries = own
            .map(|(path, entry)| (path.into(), (entry.clone(), entry.metadata.into())))
            .collect();
        let mut others = self.included.clone();
        if let Stage::AfterJob { overridden, .. } = tree.stage {
            others.extend(overridden.iter().map(PathBuf::from).filter(|path| is_due(path)));
        }
        others.retain(|path| !entries.contains_key(path));
        for path in others {
            let Some((shape, metadata)) = tree.stat(&path) else { continue };
            let (body, claim) = match shape {
                Shape::Directory => (Body::Directory, Claim::IfAbsent),
                Shape::File { .. } => (Body::File(tree.contents(&path)?), Claim::Always),
                Shape::Symlink(target) => (Body::Symlink(target), Claim::Always),
                Shape::Special => continue,
            };
            let entry = Entry { body, metadata, claim, stated: Stated::ALL };
            entries.insert(path, (entry, metadata.into()));
        }
        Ok(entries)
    }
}

/// The directories above `entries` that a user owns on the host, each with its owner.
fn homes(tree: &mut Tree, entries: &Entries) -> Step<BTreeMap<PathBuf, Owner>> {
    let mut homes = BTreeMap::new();
    for parent in entries.keys().flat_map(|path| path.ancestors().skip(1)) {
        if let Some((_, metadata @ Metadata { uid: 1.., .. })) = tree.stat(parent) {
            homes.insert(parent.into(), metadata.into());
        }
    }
    if entries.keys().any(|path| path.starts_with("/var/home")) {
        for (home, account) in accounts::homes(tree)? {
            homes.entry(home).or_insert(Owner::Ids { uid: account.id, gid: account.gid });
        }
    }
    Ok(homes)
}
