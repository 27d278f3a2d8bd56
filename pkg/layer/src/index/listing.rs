//! Every entry of some layers with a hash of its contents, so that two images can be compared.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::attributes::AttributeReader;
use super::builder::{OPAQUE_MARKER, components};
use super::stream::{self, Member};
use super::{Compression, IndexError, WHITEOUT_PREFIX};

/// Room for about a million entries, or for all that a config layer may hold.
const MAX_LISTING_BYTES: usize = 320 << 20;

/// What a path is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListedKind {
    /// A directory.
    Directory,
    /// A regular file, or a hard link to one.
    File {
        /// In bytes.
        size: u64,
        /// Of its contents.
        sha256: [u8; 32],
        /// `None` unless they were asked for, and fit.
        contents: Option<Bytes>,
    },
    /// A symbolic link, with its target.
    Symlink(String),
    /// A device, a pipe, or a hard link into a layer that is not listed.
    Special,
    /// A whiteout of something in a layer that is not listed.
    Removed,
}

/// One entry of a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedEntry {
    /// What it is.
    pub kind: ListedKind,
    /// Its permission bits.
    pub mode: u32,
    /// Its user and group, as `chown` takes them.
    pub owner: String,
    /// Its extended attributes, as lines of `NAME=VALUE`. SELinux labels and signatures are left out.
    pub attributes: Vec<u8>,
}

impl ListedEntry {
    /// The [`owner`](Self::owner) of most entries.
    pub const ROOT: &str = "0:0";
}

/// One layer's members. Its whiteouts are apart, since they hide only what lower layers have.
#[derive(Default)]
pub struct LayerListing {
    /// Each with the target, if it is a hard link.
    entries: Vec<(String, ListedEntry, Option<String>)>,
    removed: Vec<String>,
    /// Directories that hide what lower layers have in them.
    opaque: Vec<String>,
    attributes: AttributeReader,
}

fn absolute(names: &[&[u8]]) -> String {
    names.iter().flat_map(|name| ["/".into(), String::from_utf8_lossy(name)]).collect()
}

impl LayerListing {
    /// Lists the layer in `blob`. It keeps the contents of files of at most `max_kept_bytes`.
    pub fn read(
        blob: impl Read,
        compression: Compression,
        max_kept_bytes: u64,
    ) -> Result<Self, IndexError> {
        let (mut listing, mut bytes) = (Self::default(), 0);
        stream::for_each_member(blob, compression, |_, member| {
            bytes += size_of::<ListedEntry>() + listing.add(member, max_kept_bytes)?;
            if bytes > MAX_LISTING_BYTES {
                let limit = MAX_LISTING_BYTES >> 20;
                return Err(IndexError::TooLarge(format!("its list of files is over {limit} MiB")));
            }
            Ok(())
        })?;
        Ok(listing)
    }

    /// Gives about how much text and contents it has kept of the member.
    fn add(&mut self, member: &mut Member, max_kept_bytes: u64) -> Result<usize, IndexError> {
        let raw_path = member.path_bytes().into_owned();
        let (names, header) = (components(&raw_path)?, member.header());
        let Some((name, parents)) = names.split_last() else { return Ok(0) };
        if header.entry_type().is_pax_global_extensions() {
            return Ok(0);
        } else if *name == OPAQUE_MARKER {
            self.opaque.push(absolute(parents));
            return Ok(raw_path.len());
        } else if let Some(name) = name.strip_prefix(WHITEOUT_PREFIX.as_bytes()) {
            self.removed.push(absolute(&[parents, &[name]].concat()));
            return Ok(raw_path.len());
        }
        let mode = header.mode().unwrap_or(0) & 0o7777;
        let owner = format!("{}:{}", header.uid().unwrap_or(0), header.gid().unwrap_or(0));
        let target = member.link_name_bytes().unwrap_or_default().into_owned();
        let attributes = self.attributes.read(&names, member)?;
        let (mut hard_link, mut kept) = (None, raw_path.len() + target.len() + attributes.len());
        let kind = match member.header().entry_type() {
            EntryType::Directory => ListedKind::Directory,
            EntryType::Symlink => ListedKind::Symlink(String::from_utf8_lossy(&target).into()),
            EntryType::Link => {
                hard_link = Some(absolute(&components(&target)?));
                ListedKind::Special
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let size = member.size();
                let mut contents = (size <= max_kept_bytes).then(Vec::new);
                let sha256 = hash(member, contents.as_mut()).map_err(IndexError::malformed)?;
                kept += contents.as_ref().map_or(0, Vec::len);
                ListedKind::File { size, sha256, contents: contents.map(Bytes::from) }
            }
            _ => ListedKind::Special,
        };
        self.entries.push((
            absolute(&names),
            ListedEntry { kind, mode, owner, attributes },
            hard_link,
        ));
        Ok(kept)
    }
}

fn hash(file: impl Read, mut copy: Option<&mut Vec<u8>>) -> io::Result<[u8; 32]> {
    let (mut file, mut hasher) = (BufReader::new(file), Sha256::new());
    loop {
        let chunk = file.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hasher.finalize().into());
        }
        hasher.update(chunk);
        copy.iter_mut().for_each(|copy| copy.extend_from_slice(chunk));
        file.consume(length);
    }
}

/// The entries that some layers give together, by absolute path.
#[derive(Debug, Default)]
pub struct Listing(pub BTreeMap<String, ListedEntry>);

impl Listing {
    /// Stacks `layers`, lowest first, as a container runtime does. The ostree repository is left
    /// out, since each of its files has another path too.
    pub fn new<'a>(layers: impl IntoIterator<Item = &'a LayerListing>) -> Self {
        let mut listing = Self::default();
        layers.into_iter().for_each(|layer| listing.apply(layer));
        listing.empty("/sysroot/ostree");
        listing
    }

    fn apply(&mut self, layer: &LayerListing) {
        layer.opaque.iter().for_each(|directory| self.empty(directory));
        for path in &layer.removed {
            if self.0.remove(path).is_none() && self.below(path).next().is_none() {
                let removed = ListedEntry {
                    kind: ListedKind::Removed,
                    mode: 0,
                    owner: String::new(),
                    attributes: Vec::new(),
                };
                self.0.insert(path.clone(), removed);
            }
            self.empty(path);
        }
        for (path, entry, hard_link) in &layer.entries {
            let entry = hard_link.as_ref().and_then(|it| self.0.get(it)).unwrap_or(entry).clone();
            if entry.kind != ListedKind::Directory {
                self.empty(path);
            }
            self.0.insert(path.clone(), entry);
        }
    }

    /// The paths inside a directory, at any depth.
    pub fn below(&self, directory: &str) -> impl Iterator<Item = &String> + use<'_> {
        // `0` is the character after `/`.
        self.0.range(format!("{directory}/")..format!("{directory}0")).map(|(path, _)| path)
    }

    fn empty(&mut self, directory: &str) {
        for path in Vec::from_iter(self.below(directory).cloned()) {
            self.0.remove(&path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members are `directory/`, `file=contents` and `link>target`.
    fn layer(members: &str) -> LayerListing {
        let mut archive = tar::Builder::new(Vec::new());
        for member in members.split_whitespace() {
            let mut header = tar::Header::new_gnu();
            let (path, contents) = member.split_once('=').unwrap_or((member, ""));
            header.set_size(contents.len() as u64);
            if let Some((path, target)) = member.split_once('>') {
                header.set_entry_type(EntryType::Link);
                archive.append_link(&mut header, path, target).unwrap();
            } else {
                header.set_entry_type(if path.ends_with('/') {
                    EntryType::Directory
                } else {
                    EntryType::Regular
                });
                archive.append_data(&mut header, path, contents.as_bytes()).unwrap();
            }
        }
        LayerListing::read(&*archive.into_inner().unwrap(), Compression::None, 1).unwrap()
    }

    #[test]
    fn layers_stack_as_in_a_container_runtime() {
        for (lower, upper, expected) in [
            ("a=1 b=22", "a=2", "/a=2 /b"),
            ("d/ d/a=1 d-x=1", ".wh.d=", "/d-x=1"),
            ("d/a=1", "d/b=2 d/.wh..wh..opq=", "/d/b=2"),
            ("d/ d/a=1", "d=2", "/d=2"),
            ("a=1", "a=2 .wh.a=", "/a=2"),
            ("sysroot/ostree/repo/x=1 a>sysroot/ostree/repo/x", "b>a", "/a=1 /b=1"),
            ("", ".wh.a=", "/a!"),
        ] {
            let Listing(entries) = Listing::new(&[layer(lower), layer(upper)]);
            let entries = entries.into_iter().map(|(path, entry)| match entry.kind {
                ListedKind::File { contents: Some(bytes), sha256, .. } => {
                    assert_eq!(sha256[..], Sha256::digest(&bytes)[..]);
                    format!("{path}={}", bytes.escape_ascii())
                }
                ListedKind::Removed => format!("{path}!"),
                _ => path,
            });
            assert_eq!(Vec::from_iter(entries).join(" "), expected, "{lower} under {upper}");
        }
    }
}
