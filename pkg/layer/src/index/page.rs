//! The bytes of one page of an index. A change here needs a new `LayerIndex::FORMAT`.
//!
//! A page is a deflate stream of entries. Each has a type, a mode, an owner, a group, two numbers
//! and the length of its name, in little-endian order. Then come the name and any text.

use std::io::{self, Read, Write};
use std::ops::Range;

use bytes::{Buf, BufMut};
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::Metadata;
use super::node::{Node, NodeId, NodeKind, Row, Span};

/// Room for about a million entries. It also keeps every offset within a `u32`.
pub(super) const MAX_INDEX_BYTES: usize = 64 << 20;
/// Larger pages compress better, and make each lookup inflate more.
pub(super) const PAGE_ENTRIES: usize = 64;

const DIRECTORY: u8 = 0;
const IMPLIED: u8 = 1;
const OPAQUE: u8 = 2;
const FILE: u8 = 4;
const KEPT_FILE: u8 = 5;
const SYMLINK: u8 = 6;
const LOWER_LINK: u8 = 7;
const SPECIAL: u8 = 8;
const WHITEOUT: u8 = 9;

#[derive(Default)]
pub(super) struct Page {
    nodes: Vec<(Node, Range<NodeId>)>,
    text: Vec<u8>,
}

impl Page {
    pub(super) fn unpack(packed: &[u8]) -> Option<Self> {
        let mut text = Vec::with_capacity(packed.len() * 4);
        DeflateDecoder::new(packed).take(MAX_INDEX_BYTES as u64).read_to_end(&mut text).ok()?;
        let (mut rest, mut nodes) = (&text[..], Vec::with_capacity(PAGE_ENTRIES));
        while !rest.is_empty() && nodes.len() < PAGE_ENTRIES {
            nodes.push(read_entry(&mut rest, text.len())?);
        }
        Some(Self { nodes, text })
    }

    pub(super) fn row(&self, position: usize) -> Option<Row<'_>> {
        let (node, children) = self.nodes.get(position)?.clone();
        Some(Row { node, children, text: &self.text })
    }
}

/// Reads one entry from `rest`, the unread part of a page of `total` bytes.
fn read_entry(rest: &mut &[u8], total: usize) -> Option<(Node, Range<NodeId>)> {
    let (tag, mode) = (rest.try_get_u8().ok()?, rest.try_get_u16_le().ok()?.into());
    let mut number = || rest.try_get_u32_le().ok();
    let (uid, gid, first, second) = (number()?, number()?, number()?, number()?);
    let name_length = rest.try_get_u16_le().ok()?;
    let mut span = |len: u32| {
        let start = (total - rest.len()) as u32;
        *rest = rest.get(len as usize..)?;
        Some(Span { start, len })
    };
    let name = span(name_length.into())?;
    let kind = match tag {
        DIRECTORY..FILE => {
            NodeKind::Directory { implied: tag & IMPLIED != 0, opaque: tag & OPAQUE != 0 }
        }
        FILE => NodeKind::File { member: first, size: second },
        KEPT_FILE => NodeKind::KeptFile { member: first, contents: span(second)? },
        SYMLINK => NodeKind::Symlink { target: span(second)? },
        LOWER_LINK => NodeKind::LowerLink { target: span(second)? },
        SPECIAL => NodeKind::Special,
        WHITEOUT => NodeKind::Whiteout,
        _ => return None,
    };
    let children = if tag < FILE { first..first.checked_add(second)? } else { 0..0 };
    Some((Node { name, kind, metadata: Metadata { mode, uid, gid } }, children))
}

/// Packs rows, in the order of their IDs, into length-prefixed pages.
pub(super) struct PageWriter {
    encoder: DeflateEncoder<Vec<u8>>,
    page: Vec<u8>,
    entries: usize,
    pages: Vec<u8>,
    /// The size of all rows so far, before compression.
    pub plain_bytes: usize,
}

impl PageWriter {
    pub(super) fn new() -> Self {
        let encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::new(4));
        Self { encoder, page: Vec::new(), entries: 0, pages: Vec::new(), plain_bytes: 0 }
    }

    pub(super) fn push(&mut self, Row { node, children, text }: Row) -> io::Result<()> {
        let none = Span::default();
        let (tag, first, second, tail) = match node.kind {
            NodeKind::Directory { implied, opaque } => {
                let tag = DIRECTORY + u8::from(implied) * IMPLIED + u8::from(opaque) * OPAQUE;
                (tag, children.start, children.end - children.start, none)
            }
            NodeKind::File { member, size } => (FILE, member, size, none),
            NodeKind::KeptFile { member, contents } => (KEPT_FILE, member, contents.len, contents),
            NodeKind::Symlink { target } => (SYMLINK, 0, target.len, target),
            NodeKind::LowerLink { target } => (LOWER_LINK, 0, target.len, target),
            NodeKind::Special => (SPECIAL, 0, 0, none),
            NodeKind::Whiteout => (WHITEOUT, 0, 0, none),
        };
        let (page, Metadata { mode, uid, gid }) = (&mut self.page, node.metadata);
        let before = page.len();
        page.put_u8(tag);
        page.put_u16_le(mode as u16);
        [uid, gid, first, second].into_iter().for_each(|number| page.put_u32_le(number));
        page.put_u16_le(node.name.len as u16);
        page.put_slice(node.name.of(text));
        page.put_slice(tail.of(text));
        self.plain_bytes += page.len() - before;
        self.entries += 1;
        if self.entries == PAGE_ENTRIES { self.end_page() } else { Ok(()) }
    }

    pub(super) fn finish(mut self) -> io::Result<Vec<u8>> {
        if self.entries > 0 {
            self.end_page()?;
        }
        Ok(self.pages)
    }

    fn end_page(&mut self) -> io::Result<()> {
        self.encoder.write_all(&self.page)?;
        let packed = self.encoder.reset(Vec::new())?;
        self.pages.put_u32_le(packed.len() as u32);
        self.pages.put_slice(&packed);
        self.page.clear();
        self.entries = 0;
        Ok(())
    }
}
