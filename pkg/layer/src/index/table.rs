//! One layer's tree, in compressed pages: about 20 bytes for each entry.
//!
//! Entries are numbered breadth first, so a directory's children are consecutive, and sorted by
//! name. A lookup inflates only the pages that it passes through, however large the layer is.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::{Buf, Bytes};

use super::builder::IndexBuilder;
use super::node::{NodeId, NodeKind, Row};
use super::page::{PAGE_ENTRIES, Page, PageReader};
use super::{Compression, IndexError, OstreeObjects, stream};

/// See [`LayerIndex::needs_ostree_objects`].
pub(super) const NEEDS_OBJECTS: u8 = 1;
/// The layer has entries in a directory that it does not list, which may be a lower layer's link.
pub(super) const IMPLIES_DIRECTORIES: u8 = 2;

/// The entries of one layer, and the contents of the few small files that a config layer reads.
pub struct LayerIndex {
    /// One byte of flags, followed by the length-prefixed pages.
    bytes: Bytes,
    pages: Vec<Range<usize>>,
}

impl LayerIndex {
    /// The version of the stored format. It changes whenever the same layer would give different
    /// [bytes](Self::as_bytes).
    pub const FORMAT: u32 = 2;

    /// Indexes the layer in `blob`, which is read to its end. It omits the ostree objects.
    pub fn read(blob: impl Read, compression: Compression) -> Result<Self, IndexError> {
        Self::read_with(blob, compression, OstreeObjects::Omitted)
    }

    /// Like [`Self::read`], with a choice about the ostree objects.
    pub fn read_with(
        blob: impl Read,
        compression: Compression,
        objects: OstreeObjects,
    ) -> Result<Self, IndexError> {
        let mut builder = IndexBuilder::new(objects);
        stream::for_each_member(blob, compression, |position, member| {
            builder.add(position, member)
        })?;
        Self::from_bytes(builder.finish()?.into())
            .ok_or_else(|| IndexError::Malformed("its index has no root".into()))
    }

    /// The index as it can be stored.
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Loads bytes that [`Self::as_bytes`] returned in this [format](Self::FORMAT). The caller must
    /// verify them against a hash, since a damaged page is read as empty.
    pub fn from_bytes(bytes: Bytes) -> Option<Self> {
        let (mut rest, mut pages) = (bytes.get(1..)?, Vec::new());
        while !rest.is_empty() {
            let length = rest.try_get_u32_le().ok()? as usize;
            let start = bytes.len() - rest.len();
            rest = rest.get(length..)?;
            pages.push(start..start + length);
        }
        (!pages.is_empty()).then_some(Self { bytes, pages })
    }

    /// Whether the layer has a hard link to an ostree object that it does not list itself.
    pub fn needs_ostree_objects(&self) -> bool {
        self.bytes[0] & NEEDS_OBJECTS != 0
    }

    /// The memory that the index holds, in bytes.
    pub fn heap_size(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.pages)
    }
}

impl fmt::Debug for LayerIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerIndex").field("pages", &self.pages.len()).finish_non_exhaustive()
    }
}

/// An index in use, with the pages that have been inflated so far.
pub(super) struct Table {
    index: Arc<LayerIndex>,
    pages: Vec<OnceLock<Box<Page>>>,
    reader: Arc<Mutex<PageReader>>,
}

impl Table {
    pub(super) fn new(index: Arc<LayerIndex>, reader: Arc<Mutex<PageReader>>) -> Self {
        Self { pages: index.pages.iter().map(|_| OnceLock::new()).collect(), index, reader }
    }

    pub(super) fn row(&self, id: NodeId) -> Option<Row<'_>> {
        let (number, position) = (id as usize / PAGE_ENTRIES, id as usize % PAGE_ENTRIES);
        let page = self.pages.get(number)?.get_or_init(|| {
            let packed = &self.index.bytes[self.index.pages[number].clone()];
            let mut reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
            Box::new(reader.unpack(packed).unwrap_or_default())
        });
        // Reject a row whose children do not come after it, so that no walk can loop.
        page.row(position).filter(|row| row.children.is_empty() || row.children.start > id)
    }

    pub(super) fn kind(&self, id: NodeId) -> Option<NodeKind> {
        self.row(id).map(|row| row.node.kind)
    }

    pub(super) fn child(&self, parent: NodeId, name: &OsStr) -> Option<(NodeId, Row<'_>)> {
        let mut range = self.row(parent)?.children;
        while !range.is_empty() {
            let id = range.start.midpoint(range.end);
            let row = self.row(id)?;
            match row.node.name.of(row.text).cmp(name.as_bytes()) {
                Ordering::Less => range.start = id + 1,
                Ordering::Equal => return Some((id, row)),
                Ordering::Greater => range.end = id,
            }
        }
        None
    }

    pub(super) fn children(&self, parent: NodeId) -> impl Iterator<Item = (NodeId, Row<'_>)> {
        let children = self.row(parent).map_or(0..0, |row| row.children);
        children.map_while(|id| Some((id, self.row(id)?)))
    }

    pub(super) fn names(&self, parent: NodeId) -> impl Iterator<Item = &OsStr> {
        self.children(parent).map(|(_, row)| OsStr::from_bytes(row.node.name.of(row.text)))
    }

    pub(super) fn implies_directories(&self) -> bool {
        self.index.bytes[0] & IMPLIES_DIRECTORIES != 0
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.index.fmt(f)
    }
}
