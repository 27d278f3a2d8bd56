//! The entries of an index, which the builder writes and the table reads.

use std::ops::Range;

use super::Metadata;

pub(super) type NodeId = u32;
pub(super) const ROOT: NodeId = 0;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub name: Span,
    pub kind: NodeKind,
    pub metadata: Metadata,
    /// See [`attributes`](super::attributes).
    pub attributes: Span,
}

impl Node {
    /// A node that has no name yet, and no extended attributes.
    pub(super) fn new(kind: NodeKind, metadata: Metadata) -> Self {
        Self { name: Span::default(), kind, metadata, attributes: Span::default() }
    }
}

#[derive(Clone, Copy)]
pub(super) enum NodeKind {
    Directory {
        /// The layer has entries inside the directory, but none for the directory itself.
        implied: bool,
        /// The directory hides what lower layers have in it.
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

/// A range in the buffer that holds the nodes' names, link targets and kept contents.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub(super) fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..][..self.len as usize]
    }
}

/// A node as a page stores it, with the IDs of its children.
pub(super) struct Row<'a> {
    pub node: Node,
    pub children: Range<NodeId>,
    /// The buffer that the node's spans point into.
    pub text: &'a [u8],
}
