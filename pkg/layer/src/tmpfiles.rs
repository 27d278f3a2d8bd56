//! Lines for `systemd-tmpfiles`, in which every path, target and content stays plain text.

use std::fmt;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Step;
use super::contents::Contents;
use super::tree::{Body, Claim, Entry, Stated, Tree};
use crate::index::Metadata;

/// Named to come first: of two lines for one path, the first wins.
pub(super) const CONFIG: &str = "/usr/lib/tmpfiles.d/00-machinist.conf";
/// Written on the host at each boot. It makes the next boot start by removing what this one
/// delivered, so that a file or a key that has left the config leaves the host too.
const UNDO: &str = "/etc/tmpfiles.d/00-machinist-undo.conf";
const LARGE_FILES: &str = "/usr/lib/machinist/files";
/// Larger files are copied, since `systemd-tmpfiles` holds its lines in memory.
const MAX_INLINE_BYTES: u64 = 64 << 10;
/// `systemd-tmpfiles` refuses a line of over 1 MiB, and base64 adds a third.
const MAX_UNDO_BYTES: usize = 700 << 10;
const MAX_CONFIG_BYTES: usize = 32 << 20;

/// The owner of an entry on the host.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Owner {
    Ids {
        uid: u32,
        gid: u32,
    },
    /// A user whom the host looks up. The name is a valid one.
    Named(String),
}

impl Owner {
    pub(super) fn is_root(&self) -> bool {
        matches!(self, Self::Ids { uid: 0, .. })
    }

    pub(super) fn is_same_user(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Ids { uid, .. }, Self::Ids { uid: other, .. }) => uid == other,
            _ => self == other,
        }
    }
}

impl From<Metadata> for Owner {
    fn from(Metadata { uid, gid, .. }: Metadata) -> Self {
        Self::Ids { uid, gid }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ids { uid, gid } => write!(f, "{uid} {gid}"),
            Self::Named(user) => write!(f, "{user} -"),
        }
    }
}

#[derive(Default)]
pub(super) struct Lines {
    config: String,
    undo: String,
}

impl Lines {
    pub(super) fn add(
        &mut self,
        tree: &mut Tree,
        path: &Path,
        entry: &Entry,
        owner: &Owner,
    ) -> Step {
        let text = path.to_str().filter(|text| !text.contains(char::is_control));
        let text = text.ok_or("tmpfiles.d cannot deliver a path that has control characters")?;
        let (path, removal) = (quote(text), format!("r! {}\n", quote(&escape_glob(text))));
        let mode = format!("{:04o}", entry.metadata.mode);
        let replaces = entry.claim == Claim::Always;
        let fields = match entry.body {
            Body::File(_) if replaces => format!("{mode} {owner}"),
            _ => sparing(&mode, owner, entry.stated),
        };
        self.config += &match &entry.body {
            Body::Directory if replaces => format!("d {path} {fields}\n"),
            Body::Directory if entry.claim == Claim::Parent => format!("d {path} - {owner}\n"),
            // A colon leaves the mode alone if the directory exists, as a dash does the owner.
            Body::Directory if owner.is_root() => format!("d {path} :{mode} - -\n"),
            Body::Directory => format!("d {path} :{mode} {owner}\n"),
            Body::Symlink(target) => {
                // `L+` removes a directory with all that it holds, and `r` only an empty one.
                let (removal, kind) = match (replaces, entry.stated.overwrite) {
                    (true, true) => ("", "L+"),
                    (true, false) => (&*removal, "L"),
                    (false, _) => ("", "L"),
                };
                format!("{removal}{kind} {path} - {owner} - {}\n", escape_argument(target))
            }
            Body::File(contents) if contents.size() <= MAX_INLINE_BYTES => {
                let kind = if replaces { "f+=" } else { "f" };
                inline(kind, &format!("{path} {fields}"), &contents.to_vec()?)
            }
            Body::File(contents) => {
                let copy = format!("{LARGE_FILES}/{}", contents.sha256());
                let (place, body) = (tree.resolve(&copy)?, entry.body.clone());
                tree.put(&place, body, Metadata::root(0o600), Claim::Always)?;
                // `C` never replaces a file.
                let removal = if replaces { &*removal } else { "" };
                format!("{removal}C {path} {fields} - {copy}\n")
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
        if self.undo.len() > MAX_UNDO_BYTES || self.config.len() > MAX_CONFIG_BYTES {
            return Err("the config has too much to deliver under /var at boot".into());
        }
        Ok(())
    }

    pub(super) fn write(mut self, tree: &mut Tree) -> Step {
        if self.config.is_empty() {
            return Ok(());
        }
        if !self.undo.is_empty() {
            self.undo += &format!("r! {UNDO}\n");
            self.config += &inline("f+", &format!("{UNDO} 0644 - -"), self.undo.as_bytes());
        }
        // Private, since it holds the contents of files that may be.
        tree.write(CONFIG, 0o600, Contents::of(self.config))
    }
}

/// A mode and an owner, with a colon before each that applies only to an entry that is new.
fn sparing(mode: &str, owner: &Owner, stated: Stated) -> String {
    let [m, u, g] = [stated.mode, stated.user, stated.group].map(|it| if it { "" } else { ":" });
    match owner {
        Owner::Ids { uid, gid } => format!("{m}{mode} {u}{uid} {g}{gid}"),
        Owner::Named(user) => format!("{m}{mode} {u}{user} -"),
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
