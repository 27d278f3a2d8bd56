//! Layers stacked into one tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::node::{NodeId, NodeKind, ROOT, Row};
use super::page::PageReader;
use super::table::{LayerIndex, Table};
use super::{Metadata, builder, links};

/// The filesystem that a list of layers unpacks to.
#[derive(Clone, Debug, Default)]
pub struct Filesystem {
    layers: Vec<Arc<Table>>,
}

/// A file whose contents the index did not keep. [`extract`](super::extract) reads them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BaseFile {
    /// The position, in the [`Filesystem`], of the layer that holds the contents.
    pub layer: usize,
    /// The file's absolute path.
    pub path: String,
    pub(crate) member: u32,
    pub(crate) size: u64,
}

/// What is at one path.
#[derive(Clone, Debug)]
pub(crate) struct Found<'a> {
    /// The highest layer that has the path.
    pub layer: usize,
    pub metadata: Metadata,
    /// See [`attributes`](super::attributes).
    pub attributes: &'a [u8],
    pub inode: Inode<'a>,
    /// Whether some layer has an entry for the path itself, and not only for paths below it.
    pub listed: bool,
    /// For a directory, the layers that contribute to it, highest first, each with its node.
    parts: Vec<(usize, NodeId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inode<'a> {
    Directory,
    /// Hard links have the same `layer` and `member`.
    File {
        layer: usize,
        member: u32,
        size: u64,
        contents: Option<&'a [u8]>,
    },
    Symlink(&'a Path),
    Special,
}

impl Filesystem {
    /// Stacks `layers`, lowest first.
    pub fn new(layers: Vec<Arc<LayerIndex>>) -> Self {
        let reader = Arc::new(Mutex::new(PageReader::new()));
        let mut stack = Self::default();
        for index in layers {
            let mut table = Table::new(index, reader.clone());
            if table.implies_directories()
                && stack.depth() > 0
                && let Some(moved) = links::relocate(&table, &stack)
            {
                table = Table::new(moved.into(), reader.clone());
            }
            stack.layers.push(table.into());
        }
        stack
    }

    pub(crate) fn depth(&self) -> usize {
        self.layers.len()
    }

    pub(crate) fn root(&self) -> Found<'_> {
        self.root_below(self.depth())
    }

    /// What is at the absolute `path`. No link is followed.
    pub(crate) fn get(&self, path: &Path) -> Option<Found<'_>> {
        path.iter().skip(1).try_fold(self.root(), |at, name| self.child(&at, name))
    }

    pub(crate) fn child(&self, directory: &Found, name: &OsStr) -> Option<Found<'_>> {
        let (mut found, mut link) = self.unlinked_child(directory, name)?;
        let top = found.layer;
        // Each step goes down at least one layer.
        while let Some(target) = link {
            let mut at = (self.root_below(found.layer), None);
            for name in builder::components(target).ok()? {
                at = self.unlinked_child(&at.0, OsStr::from_bytes(name))?;
            }
            (found, link) = at;
            if found.inode == Inode::Directory {
                return None;
            }
        }
        Some(Found { layer: top, ..found })
    }

    /// The names that `directory` may hold. Some may be whiteouts, for which `child` finds nothing.
    pub(crate) fn names(&self, directory: &Found) -> BTreeSet<&OsStr> {
        directory.parts.iter().flat_map(|&(layer, id)| self.layers[layer].names(id)).collect()
    }

    /// Whether these layers would hide what a lower layer has at `path`.
    pub(crate) fn hides(&self, path: &Path) -> bool {
        self.layers.iter().any(|index| {
            let mut at = ROOT;
            for name in path.iter().skip(1) {
                if !matches!(index.kind(at), Some(NodeKind::Directory { opaque: false, .. })) {
                    return true;
                }
                let Some((child, _)) = index.child(at, name) else { return false };
                at = child;
            }
            !matches!(index.kind(at), Some(NodeKind::Directory { .. }))
        })
    }

    fn root_below(&self, layer: usize) -> Found<'_> {
        let is_opaque = |index: &Arc<Table>| {
            matches!(index.kind(ROOT), Some(NodeKind::Directory { opaque: true, .. }))
        };
        let lowest = self.layers[..layer].iter().rposition(is_opaque).unwrap_or(0);
        Found {
            layer: layer.saturating_sub(1),
            metadata: Metadata::DIRECTORY,
            attributes: &[],
            inode: Inode::Directory,
            listed: true,
            parts: (lowest..layer).rev().map(|layer| (layer, ROOT)).collect(),
        }
    }

    /// Looks up a child without following a hard link to a lower layer. For such a link, it also
    /// returns the target.
    fn unlinked_child(&self, parent: &Found, name: &OsStr) -> Option<(Found<'_>, Option<&[u8]>)> {
        let mut directory: Option<Found> = None;
        for &(layer, id) in &parent.parts {
            let Some((id, Row { node, text, .. })) = self.layers[layer].child(id, name) else {
                continue;
            };
            let (metadata, attributes) = (node.metadata, node.attributes.of(text));
            let found = |inode| Found {
                layer,
                metadata,
                attributes,
                inode,
                listed: true,
                parts: Vec::new(),
            };
            let (inode, link) = match node.kind {
                NodeKind::Directory { implied, opaque } => {
                    let directory = directory
                        .get_or_insert_with(|| Found { listed: false, ..found(Inode::Directory) });
                    directory.parts.push((layer, id));
                    if !directory.listed && !implied {
                        (directory.listed, directory.metadata) = (true, metadata);
                        directory.attributes = attributes;
                    }
                    if opaque { break } else { continue }
                }
                NodeKind::Whiteout => break,
                // A higher layer that only writes below a link does not replace the link. ostree
                // and umoci agree on this.
                NodeKind::Symlink { target } if directory.as_ref().is_none_or(|d| !d.listed) => {
                    (Inode::Symlink(Path::new(OsStr::from_bytes(target.of(text)))), None)
                }
                _ if directory.is_some() => break,
                NodeKind::File { member, size } => {
                    (Inode::File { layer, member, size: size.into(), contents: None }, None)
                }
                NodeKind::KeptFile { member, contents } => {
                    let (size, contents) = (contents.len.into(), Some(contents.of(text)));
                    (Inode::File { layer, member, size, contents }, None)
                }
                NodeKind::LowerLink { target } => (Inode::Special, Some(target.of(text))),
                NodeKind::Symlink { .. } | NodeKind::Special => (Inode::Special, None),
            };
            return Some((found(inode), link));
        }
        directory.map(|directory| (directory, None))
    }
}
