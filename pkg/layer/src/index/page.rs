//! The bytes of one page of an index. A change here needs a new `LayerIndex::FORMAT`.
//!
//! A page is a deflate stream of entries. Each has a type, a mode, an owner, a group, two numbers
//! and the length of its name, in little-endian order. Then come the name, any text, and any
//! extended attributes after their length.

use std::io::{self, Write};

use bytes::BufMut;
use flate2::write::DeflateEncoder;
use flate2::{Decompress, FlushDecompress, Status};

use super::Metadata;
use super::node::{Node, NodeKind, Row, Span};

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
const HAS_ATTRIBUTES: u8 = 0x80;

/// A page after inflation. An entry is parsed only when it is asked for, since most never are.
#[derive(Default)]
pub(super) struct Page {
    /// Where each entry begins in `text`.
    starts: Box<[u32]>,
    text: Box<[u8]>,
}

impl Page {
    pub(super) fn row(&self, position: usize) -> Option<Row<'_>> {
        let mut rest = self.text.get(*self.starts.get(position)? as usize..)?;
        read_entry(&mut rest, &self.text)
    }
}

/// Inflates pages. It is kept between them, since a new inflater costs as much as a page does.
pub(super) struct PageReader {
    inflater: Decompress,
    buffer: Vec<u8>,
}

impl PageReader {
    pub(super) fn new() -> Self {
        Self { inflater: Decompress::new(false), buffer: vec![0; 16 << 10] }
    }

    pub(super) fn unpack(&mut self, packed: &[u8]) -> Option<Page> {
        let Self { inflater, buffer } = self;
        let text: Box<[u8]> = loop {
            inflater.reset(false);
            let status = inflater.decompress(packed, buffer, FlushDecompress::Finish).ok()?;
            let length = inflater.total_out() as usize;
            if status == Status::StreamEnd {
                break buffer[..length].into();
            }
            if length < buffer.len() || length >= MAX_INDEX_BYTES {
                return None;
            }
            buffer.resize(length * 2, 0);
        };
        let (mut rest, mut starts) = (&text[..], Vec::with_capacity(PAGE_ENTRIES));
        while !rest.is_empty() && starts.len() < PAGE_ENTRIES {
            starts.push((text.len() - rest.len()) as u32);
            read_entry(&mut rest, &text)?;
        }
        Some(Page { starts: starts.into(), text })
    }
}

/// Reads one entry from `rest`, the unread end of the page `text`.
fn read_entry<'a>(rest: &mut &[u8], text: &'a [u8]) -> Option<Row<'a>> {
    let head: &[u8; 21];
    (head, *rest) = rest.split_first_chunk()?;
    let short = |at: usize| u32::from(u16::from_le_bytes([head[at], head[at + 1]]));
    let long = |at: usize| short(at) | short(at + 2) << 16;
    let tag = head[0] & !HAS_ATTRIBUTES;
    let metadata = Metadata { mode: short(1), uid: long(3), gid: long(7) };
    let (first, second, name_length) = (long(11), long(15), short(19));
    let mut span = |len: u32| {
        let start = (text.len() - rest.len()) as u32;
        *rest = rest.get(len as usize..)?;
        Some(Span { start, len })
    };
    let name = span(name_length)?;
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
    let mut attributes = Span::default();
    if head[0] & HAS_ATTRIBUTES != 0 {
        let length = span(4)?.of(text).try_into().ok()?;
        attributes = span(u32::from_le_bytes(length))?;
    }
    let children = if tag < FILE { first..first.checked_add(second)? } else { 0..0 };
    Some(Row { node: Node { name, kind, metadata, attributes }, children, text })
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
        page.put_u8(if node.attributes.len > 0 { tag | HAS_ATTRIBUTES } else { tag });
        page.put_u16_le(mode as u16);
        [uid, gid, first, second].into_iter().for_each(|number| page.put_u32_le(number));
        page.put_u16_le(node.name.len as u16);
        page.put_slice(node.name.of(text));
        page.put_slice(tail.of(text));
        if node.attributes.len > 0 {
            page.put_u32_le(node.attributes.len);
            page.put_slice(node.attributes.of(text));
        }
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
