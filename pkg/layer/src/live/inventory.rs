//! What a config layer holds. `docs/reference/stored-formats.md` fixes the format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A config layer's entries, without their contents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// Changes whenever an agent would misread the inventory, or `host/live` the agent's files.
    pub(super) format: u32,
    /// By path. It leaves out `/var`, and the files that the other fields stand for.
    pub entries: BTreeMap<String, Entry>,
    /// What a host delivers under `/var`, by path.
    pub delivered: BTreeMap<String, Delivered>,
    /// Each user's SSH keys.
    pub keys: BTreeMap<String, String>,
    /// The lines for `systemd-sysusers`.
    pub(super) accounts: BTreeSet<String>,
    /// The lines that tell the boot step which accounts and IDs a host must have.
    pub(super) account_checks: BTreeSet<String>,
    /// The config's own `sshd_config`, before it was made to read the keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sshd_config: Option<Entry>,
    /// For an [estimate](super::estimate), which has not seen the foundation: the paths whose
    /// entries stand for whatever the foundation makes of them.
    #[serde(skip)]
    pub(super) unknown: Option<BTreeSet<String>>,
    /// For an estimate: `ignition.config`, which it does not follow.
    #[serde(skip)]
    pub(super) includes: String,
}

/// What the layer has at a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// Never [`Kind::Directory`] if the foundation has a directory there, which a host keeps.
    pub kind: Kind,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// The size of a file's contents, or of a link's target.
    pub size: u64,
    /// The hash of the same bytes, in hex. Empty for other kinds.
    pub sha256: String,
    /// Whether it is only the parent of other entries.
    pub is_implied: bool,
    /// Whether it has extended attributes, which it takes over from the foundation's file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_attributes: bool,
    /// What the foundation has at the path.
    pub below: Kind,
    /// In an estimate: a hash of what the config says about the path.
    #[serde(skip)]
    pub(super) declared: String,
}

/// A file type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// Nothing is there. As an entry, this is a whiteout.
    #[default]
    Nothing,
    /// A regular file.
    File,
    /// A symbolic link.
    Link,
    /// A directory.
    Directory,
}

/// An entry under `/var`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Delivered {
    /// Its lines in the boot step's manifest.
    pub lines: String,
    /// The size of a file's contents, or of a link's target.
    pub size: u64,
    /// The hash of the same bytes, in hex. Empty for a directory.
    pub sha256: String,
    /// Whether it is only a user's home, or the parent of other entries.
    pub is_implied: bool,
}

impl Inventory {
    /// Where an image has its inventory. Only root can read it, as it has hashes of private files.
    pub const PATH: &str = "/usr/lib/machinist/inventory";
    /// The limit on its size. A layer whose inventory is larger never takes part in a live change.
    pub const MAX_BYTES: u64 = 16 << 20;
    pub(super) const FORMAT: u32 = 1;

    /// `None` for another format, and for names that could lead a host out of a directory.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let inventory: Self = serde_json::from_slice(json).ok()?;
        let is_name = |name: &str| !["", ".", ".."].contains(&name) && !name.contains(['/', '\0']);
        let is_path =
            |path: &String| path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_name));
        let is_sound = inventory.format == Self::FORMAT
            && inventory.entries.keys().chain(inventory.delivered.keys()).all(is_path)
            && inventory.keys.keys().all(|user| is_name(user))
            && inventory.hashes().all(|hash| hash.bytes().all(|it| it.is_ascii_hexdigit()));
        is_sound.then_some(inventory)
    }

    /// The hashes of all its contents.
    pub fn hashes(&self) -> impl Iterator<Item = &str> {
        let entries = self.entries.values().map(|entry| &*entry.sha256);
        let delivered = self.delivered.values().map(|entry| &*entry.sha256);
        entries.chain(delivered).filter(|hash| !hash.is_empty())
    }

    /// The boot step's manifest.
    pub fn manifest(&self) -> String {
        self.delivered.values().map(|entry| &*entry.lines).collect()
    }

    /// What the image has at `path`. `other` is on the same foundation, and may know what that has.
    pub(super) fn kind(&self, path: &str, other: &Self) -> Kind {
        let below = || other.entries.get(path).map(|entry| entry.below);
        self.entries.get(path).map(|entry| entry.kind).or_else(below).unwrap_or_default()
    }
}

/// The keys whose values differ, in order.
pub(super) fn changed<'a, T: PartialEq>(
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> BTreeSet<&'a str> {
    let all = old.keys().chain(new.keys());
    all.filter(|key| old.get(*key) != new.get(*key)).map(String::as_str).collect()
}
