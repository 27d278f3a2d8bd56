//! Delivers entries at boot, through `systemd-tmpfiles`. An ostree host takes `/var` from an image
//! only when it is installed, so updates must come from `/usr`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::accounts::Database;
use super::contents::Contents;
use super::tree::{Body, Claim, Entry, Shape, Tree};
use super::{LayerError, Stage, Step, about};
use crate::index::Metadata;

/// Named to come first: of two lines for one path, the first wins.
const CONFIG: &str = "/usr/lib/tmpfiles.d/00-machinist.conf";
/// Written on the host at each boot. It makes the next boot start by removing what this one
/// delivered, so that a file or a key that has left the config leaves the host too.
const UNDO: &str = "/etc/tmpfiles.d/00-machinist-undo.conf";
const LARGE_FILES: &str = "/usr/lib/machinist/files";
/// Larger files are copied, since `systemd-tmpfiles` holds its lines in memory.
const MAX_INLINE_BYTES: u64 = 64 << 10;
/// `systemd-tmpfiles` refuses a line of over 1 MiB, and base64 adds a third.
const MAX_LINE_CONTENTS: usize = 700 << 10;

#[derive(Default)]
pub(super) struct Delivery {
    included: BTreeSet<PathBuf>,
    /// Entries that are not in the layer, each with the name of its owner.
    host_only: BTreeMap<PathBuf, (Entry, String)>,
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
        text: String,
    ) {
        let mut add = |path, body, mode, claim| {
            let entry = Entry { body, metadata: Metadata::root(mode), claim };
            self.host_only.insert(path, (entry, user.into()));
        };
        for parent in parents {
            add(parent, Body::Directory, 0o700, Claim::IfAbsent);
        }
        add(path, Body::File(Contents::of(text)), 0o600, Claim::Always);
    }

    pub(super) fn write(self, tree: &mut Tree) -> Result<(), LayerError> {
        let mut entries = self.collect(tree).map_err(about("file", CONFIG))?;
        for (path, (entry, user)) in self.host_only {
            entries.insert(path, (entry, Some(user)));
        }
        let mut lines = Lines::default();
        let mut homes = homes(tree, &entries).map_err(about("file", "/etc/passwd"))?;
        for (path, (entry, user)) in &entries {
            let Metadata { uid, gid, .. } = entry.metadata;
            let owner = match user {
                Some(user) => format!("{user} -"),
                // tmpfiles does not go from a user's directory into one that root owns.
                None if entry.claim == Claim::Parent => {
                    let Some(owner) = path.ancestors().find_map(|p| homes.get(p)) else { continue };
                    owner.clone()
                }
                None => format!("{uid} {gid}"),
            };
            if matches!(entry.body, Body::Directory) && !owner.starts_with("0 ") {
                homes.insert(path.clone(), owner.clone());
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
        let mut entries: Entries = own.map(|(path, e)| (path.into(), (e.clone(), None))).collect();
        let mut others = self.included.clone();
        if let Stage::AfterJob { overridden, .. } = tree.stage {
            others.extend(overridden.iter().map(PathBuf::from).filter(|path| is_due(path)));
        }
        for path in others.into_iter().filter(|path| tree.entry(path).is_none()).collect::<Vec<_>>()
        {
            let Some((shape, metadata)) = tree.stat(&path) else { continue };
            let (body, claim) = match shape {
                Shape::Directory => (Body::Directory, Claim::IfAbsent),
                Shape::File { .. } => (Body::File(tree.contents(&path)?), Claim::Always),
                Shape::Symlink(target) => (Body::Symlink(target), Claim::Always),
                Shape::Special => continue,
            };
            entries.insert(path, (Entry { body, metadata, claim }, None));
        }
        Ok(entries)
    }
}

type Entries = BTreeMap<PathBuf, (Entry, Option<String>)>;

/// The directories above `entries` that a user owns on the host, each with its owner.
fn homes(tree: &mut Tree, entries: &Entries) -> Step<BTreeMap<PathBuf, String>> {
    let mut homes = BTreeMap::new();
    for parent in entries.keys().flat_map(|path| path.ancestors().skip(1)) {
        if let Some((_, Metadata { uid: uid @ 1.., gid, .. })) = tree.stat(parent) {
            homes.insert(parent.into(), format!("{uid} {gid}"));
        }
    }
    if entries.keys().any(|path| path.starts_with("/var/home")) {
        let mut accounts: Vec<_> = Database::Users.read(tree)?.into_values().collect();
        accounts.sort_by_key(|account| (account.id, account.gid));
        for account in accounts {
            let home = tree.follow(&account.home).unwrap_or_default();
            if home.parent() == Some(Path::new("/var/home")) {
                homes.entry(home).or_insert(format!("{} {}", account.id, account.gid));
            }
        }
    }
    Ok(homes)
}

#[derive(Default)]
struct Lines {
    config: String,
    undo: String,
}

impl Lines {
    fn add(&mut self, tree: &mut Tree, path: &Path, entry: &Entry, owner: &str) -> Step {
        let text = path.to_str().filter(|text| !text.contains(char::is_control));
        let text = text.ok_or("tmpfiles.d cannot deliver a path that has control characters")?;
        let (path, removal) = (quote(text), format!("r! {}\n", quote(&escape_glob(text))));
        let mode = format!("{:04o}", entry.metadata.mode);
        let replaces = entry.claim == Claim::Always;
        self.config += &match &entry.body {
            Body::Directory if replaces => format!("d {path} {mode} {owner}\n"),
            Body::Directory if entry.claim == Claim::Parent => format!("d {path} - {owner}\n"),
            // The colon leaves the mode of an existing directory alone.
            Body::Directory => format!("d {path} :{mode} {owner}\n"),
            Body::Symlink(target) => format!("L+ {path} - {owner} - {}\n", escape_argument(target)),
            Body::File(contents) if contents.size() <= MAX_INLINE_BYTES => {
                let kind = if replaces { "f+=" } else { "f" };
                inline(kind, &format!("{path} {mode} {owner}"), &contents.to_vec()?)
            }
            Body::File(contents) => {
                let copy = format!("{LARGE_FILES}/{}", contents.sha256());
                let (place, body) = (tree.resolve(&copy)?, entry.body.clone());
                tree.put(&place, body, Metadata::root(0o600), Claim::Always)?;
                // `C` never replaces a file.
                let removal = if replaces { &*removal } else { "" };
                format!("{removal}C {path} {mode} {owner} - {copy}\n")
            }
        };
        match &entry.body {
            Body::Directory => {}
            _ if replaces => self.undo += &removal,
            Body::File(contents) if contents.size() > 0 => tree.warn(format!(
                "{text} is under /var and has no overwrite: it is made on hosts that lack it, and \
                 never updated"
            )),
            _ => {}
        }
        if self.undo.len() > MAX_LINE_CONTENTS || self.config.len() > 32 << 20 {
            return Err("the config has too much to deliver under /var at boot".into());
        }
        Ok(())
    }

    fn write(mut self, tree: &mut Tree) -> Step {
        if self.config.is_empty() {
            return Ok(());
        }
        if !self.undo.is_empty() {
            self.undo += &format!("r! {UNDO}\n");
            self.config += &inline("f+", &format!("{UNDO} 0644 0 0"), self.undo.as_bytes());
        }
        // Private, since it holds the contents of files that may be.
        tree.write(CONFIG, 0o600, Contents::of(self.config))
    }
}

/// A line that writes `bytes`. In base64 nothing is taken for a specifier, an escape or a new line.
fn inline(kind: &str, fields: &str, bytes: &[u8]) -> String {
    match bytes {
        [] => format!("{kind} {fields}\n"),
        _ => format!("{kind}~ {fields} - {}\n", STANDARD.encode(bytes)),
    }
}

/// Uses only the escapes that mean the same in every version: older ones read `\x20` as `x20`.
fn quote(path: &str) -> String {
    let escaped = path.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    if path.contains([' ', '\'']) { format!("\"{escaped}\"") } else { escaped }
}

fn escape_glob(path: &str) -> String {
    let escapes = |c| r"*?[{\".contains(c).then_some('\\');
    path.chars().flat_map(|c| escapes(c).into_iter().chain([c])).collect()
}

fn escape_argument(target: &Path) -> String {
    let bytes = target.as_os_str().as_encoded_bytes();
    let escape = |&byte: &u8| match byte {
        b'%' => "%%".into(),
        // A lone dash would mean "no argument".
        b'-' if bytes.len() > 1 => "-".into(),
        b'/' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    bytes.iter().map(escape).collect()
}
