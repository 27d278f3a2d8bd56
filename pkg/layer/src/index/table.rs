//! One layer's tree, packed into three vectors: about 40 bytes and a name for each entry.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use super::builder::Builder;
use super::{Compression, IndexError, Metadata, stream};

pub(super) type NodeId = u32;
pub(super) const ROOT: NodeId = 0;

/// The entries of one layer, and the contents of the few small files that a config layer reads.
pub struct LayerIndex {
    pub(super) nodes: Vec<Node>,
    /// Names, link targets and kept contents, end to end.
    pub(super) text: Vec<u8>,
    /// The nodes that no later member replaced, by parent and then name.
    pub(super) sorted: Vec<NodeId>,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub parent: NodeId,
    pub name: Span,
    pub kind: Kind,
    pub metadata: Metadata,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Directory {
        /// The layer has entries below it, but none for it.
        implied: bool,
        /// It hides what lower layers have in it.
        opaque: bool,
    },
    /// A file whose contents were not kept. A size past `u32::MAX` is past every limit anyway.
    File {
        member: u32,
        size: u32,
    },
    KeptFile {
        member: u32,
        contents: Span,
    },
    Symlink {
        target: Span,
    },
    /// A hard link to a path that this layer lacks.
    LowerLink {
        target: Span,
    },
    /// A device or a pipe.
    Special,
    Whiteout,
}

/// A range of [`LayerIndex::text`].
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

impl LayerIndex {
    /// Indexes the layer in `blob`, which is read to its end.
    pub fn read(blob: impl Read, compression: Compression) -> Result<Self, IndexError> {
        let mut builder = Builder::new();
        stream::for_each_member(blob, compression, |position, member| {
            builder.add(position, member)
        })?;
        Ok(builder.finish())
    }

    /// The memory that the index holds, in bytes.
    pub fn heap_size(&self) -> usize {
        size_of_val(&*self.nodes) + self.text.len() + size_of_val(&*self.sorted)
    }

    pub(super) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub(super) fn text(&self, span: Span) -> &[u8] {
        &self.text[span.start as usize..][..span.len as usize]
    }

    pub(super) fn key(&self, id: NodeId) -> (NodeId, &[u8]) {
        let node = self.node(id);
        (node.parent, self.text(node.name))
    }

    pub(super) fn child(&self, parent: NodeId, name: &OsStr) -> Option<NodeId> {
        let at = self.sorted.binary_search_by_key(&(parent, name.as_bytes()), |&id| self.key(id));
        at.ok().map(|at| self.sorted[at])
    }

    pub(super) fn names(&self, parent: NodeId) -> impl Iterator<Item = &OsStr> {
        let first = self.sorted.partition_point(|&id| self.node(id).parent < parent);
        let keys = self.sorted[first..].iter().map(|&id| self.key(id));
        keys.take_while(move |key| key.0 == parent).map(|key| OsStr::from_bytes(key.1))
    }
}

impl fmt::Debug for LayerIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerIndex").field("entries", &self.sorted.len()).finish_non_exhaustive()
    }
}
