//! Turns the members of a layer's tar archive into the bytes of its index.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;

use hashbrown::HashTable;
use tar::EntryType;

use super::attributes::AttributeReader;
use super::links::{self, Names};
use super::node::{Node, NodeId, NodeKind, ROOT, Row, Span};
use super::page::{MAX_INDEX_BYTES, PageWriter};
use super::stream::Member;
use super::table::{IMPLIES_DIRECTORIES, NEEDS_OBJECTS};
use super::{IndexError, Metadata, OstreeObjects, WHITEOUT_PREFIX, keep};

/// Linux's `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;
pub(super) const OPAQUE_MARKER: &[u8] = b".wh..wh..opq";

/// The entries in archive order, including those that a later member replaced.
struct Draft {
    /// Each node with the ID of its parent.
    nodes: Vec<(NodeId, Node)>,
    /// Names, link targets and kept contents, end to end.
    text: Vec<u8>,
}

impl Draft {
    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize].1
    }

    fn key(&self, id: NodeId) -> (NodeId, &[u8]) {
        let (parent, node) = &self.nodes[id as usize];
        (*parent, node.name.of(&self.text))
    }
}

pub(super) struct IndexBuilder {
    draft: Draft,
    objects: OstreeObjects,
    /// The newest node for each parent and name.
    current: HashTable<NodeId>,
    hasher: RandomState,
    kept_bytes: usize,
    attributes: AttributeReader,
}

impl IndexBuilder {
    pub(super) fn new(objects: OstreeObjects) -> Self {
        let root =
            Node::new(NodeKind::Directory { implied: true, opaque: false }, Metadata::DIRECTORY);
        Self {
            draft: Draft { nodes: vec![(ROOT, root)], text: Vec::new() },
            objects,
            current: HashTable::new(),
            hasher: RandomState::new(),
            kept_bytes: 0,
            attributes: AttributeReader::default(),
        }
    }

    pub(super) fn add(&mut self, position: u32, member: &mut Member) -> Result<(), IndexError> {
        if member.header().entry_type().is_pax_global_extensions() {
            return Ok(());
        }
        let raw_path = member.path_bytes().into_owned();
        let path = components(&raw_path)?;
        let attributes = self.attributes.read(&path, member)?;
        // An omitted ostree object is kept until `finish`, since its hard links come later.
        let is_omitted = self.objects == OstreeObjects::Omitted && keep::is_among_objects(&path);
        if is_omitted && !keep::is_ostree_object(&path) {
            return Ok(());
        }
        let Some((name, parents)) = path.split_last() else { return Ok(()) };
        let Some(parent) = self.enter_all(parents) else { return Ok(()) };
        if *name == OPAQUE_MARKER {
            self.make_opaque(parent);
        } else if let Some(name) = name.strip_prefix(WHITEOUT_PREFIX.as_bytes()) {
            self.white_out(parent, name);
        } else {
            let node = self.describe(position, &path, member, &attributes)?;
            self.put(parent, name, node);
        }
        check_size(size_of_val(&*self.draft.nodes) + self.draft.text.len())
    }

    /// Adds an entry of another index. Returns its ID, if it is a directory.
    pub(super) fn copy(
        &mut self,
        parent: NodeId,
        &Row { mut node, text, .. }: &Row,
    ) -> Option<NodeId> {
        let name = node.name.of(text);
        node.attributes = self.store(node.attributes.of(text));
        match &mut node.kind {
            &mut NodeKind::Directory { implied, opaque } => {
                let id =
                    if implied { self.enter(parent, name)? } else { self.put(parent, name, node) };
                if opaque {
                    self.make_opaque(id);
                }
                return Some(id);
            }
            NodeKind::Whiteout => {
                self.white_out(parent, name);
                return None;
            }
            NodeKind::KeptFile { contents: span, .. }
            | NodeKind::Symlink { target: span }
            | NodeKind::LowerLink { target: span } => *span = self.store(span.of(text)),
            NodeKind::File { .. } | NodeKind::Special => {}
        }
        self.put(parent, name, node);
        None
    }

    /// Writes the entries that can be reached from the root, breadth first.
    pub(super) fn finish(self) -> Result<Vec<u8>, IndexError> {
        let objects = keep::OSTREE_OBJECTS.iter().try_fold(ROOT, |at, name| self.find(at, name));
        let omitted = if self.objects == OstreeObjects::Omitted { objects } else { None };
        let Self { draft, current, .. } = self;
        let mut sorted: Vec<_> = current.into_iter().collect();
        sorted.retain(|&id| Some(draft.key(id).0) != omitted);
        sorted.sort_unstable_by_key(|&id| draft.key(id));

        let (mut queue, mut next, mut writer) =
            (VecDeque::from([ROOT]), ROOT + 1, PageWriter::new());
        let (mut kept_bytes, mut flags) = (0, 0);
        while let Some(id) = queue.pop_front() {
            let (mut node, first) = (*draft.node(id), next);
            match node.kind {
                NodeKind::Directory { implied, .. } => {
                    // ostree's own layers imply most directories, and never write through a link.
                    if implied && id != ROOT && objects.is_none() {
                        flags |= IMPLIES_DIRECTORIES;
                    }
                    let rest = &sorted[sorted.partition_point(|&it| draft.key(it).0 < id)..];
                    let count = rest.partition_point(|&it| draft.key(it).0 == id);
                    queue.extend(&rest[..count]);
                    next += count as NodeId;
                }
                // Each hard link gets its own copy of the contents.
                NodeKind::KeptFile { member, contents } if contents.len > 0 => {
                    if kept_bytes >= keep::MAX_LAYER_BYTES {
                        node.kind = NodeKind::File { member, size: contents.len };
                    }
                    kept_bytes += contents.len as usize;
                }
                NodeKind::LowerLink { target }
                    if keep::is_among_objects(&components(target.of(&draft.text))?) =>
                {
                    flags |= NEEDS_OBJECTS;
                }
                _ => {}
            }
            let row = Row { node, children: first..next, text: &draft.text };
            writer.push(row).map_err(IndexError::malformed)?;
            check_size(writer.plain_bytes)?;
        }
        Ok([&[flags], &*writer.finish().map_err(IndexError::malformed)?].concat())
    }

    fn describe(
        &mut self,
        position: u32,
        path: &[&[u8]],
        member: &mut Member,
        attributes: &[u8],
    ) -> Result<Node, IndexError> {
        let header = member.header();
        // Some writers leave these fields blank, which Go reads as zero.
        let id = |id: std::io::Result<u64>| id.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
        let mode = header.mode().unwrap_or(0) & 0o7777;
        let metadata = Metadata { mode, uid: id(header.uid()), gid: id(header.gid()) };
        let target = member.link_name_bytes().unwrap_or_default();
        let kind = match header.entry_type() {
            EntryType::Directory => NodeKind::Directory { implied: false, opaque: false },
            EntryType::Symlink => NodeKind::Symlink { target: self.store(within_limit(&target)?) },
            EntryType::Link => {
                match self.find_linked(&components(&target)?).map(|id| *self.draft.node(id)) {
                    Some(Node { kind: NodeKind::Directory { .. }, .. }) => NodeKind::Special,
                    None | Some(Node { kind: NodeKind::Whiteout, .. }) => {
                        NodeKind::LowerLink { target: self.store(&target) }
                    }
                    Some(node) => return Ok(node),
                }
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.file(position, path, member)?
            }
            _ => NodeKind::Special,
        };
        Ok(Node { attributes: self.store(attributes), ..Node::new(kind, metadata) })
    }

    fn file(
        &mut self,
        position: u32,
        path: &[&[u8]],
        member: &mut Member,
    ) -> Result<NodeKind, IndexError> {
        let size = u32::try_from(member.size()).unwrap_or(u32::MAX);
        let fits = size <= keep::MAX_FILE_BYTES && self.kept_bytes < keep::MAX_LAYER_BYTES;
        let is_wanted = size == 0 || keep::by_name(path);
        if fits && (is_wanted || keep::is_ostree_object(path)) {
            let mut contents = Vec::with_capacity(size as usize);
            member.read_to_end(&mut contents).map_err(IndexError::malformed)?;
            if is_wanted || keep::by_contents(&contents) {
                self.kept_bytes += contents.len();
                return Ok(NodeKind::KeptFile {
                    member: position,
                    contents: self.store(&contents),
                });
            }
        }
        Ok(NodeKind::File { member: position, size })
    }

    /// Enters each directory of a path, and follows the links that this layer has put there.
    pub(super) fn enter_all(&mut self, path: &[&[u8]]) -> Option<NodeId> {
        let direct = path.iter().try_fold(ROOT, |at, name| self.enter(at, name));
        direct.or_else(|| self.follow(path)?.iter().try_fold(ROOT, |at, name| self.enter(at, name)))
    }

    /// Finds the target of a hard link.
    fn find_linked(&self, path: &[&[u8]]) -> Option<NodeId> {
        path.iter().try_fold(ROOT, |at, name| self.find(at, name)).or_else(|| {
            let (name, parents) = path.split_last()?;
            self.find(self.find_all(&self.follow(parents)?)?, name)
        })
    }

    fn find_all(&self, path: &Names) -> Option<NodeId> {
        path.iter().try_fold(ROOT, |at, name| self.find(at, name))
    }

    fn follow(&self, path: &[&[u8]]) -> Option<Names> {
        let link_at = |path: &Names| match self.draft.node(self.find_all(path)?).kind {
            NodeKind::Symlink { target } => Some(target.of(&self.draft.text).to_vec()),
            _ => None,
        };
        links::follow(path.iter().map(|name| name.to_vec()).collect(), &link_at)
    }

    /// Finds the directory `name`, and adds it if the layer has not listed it. Returns `None` if
    /// `name` is not a directory.
    fn enter(&mut self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let found = self.find(parent, name);
        let implied = match found.map(|id| self.draft.node(id).kind) {
            None => true,
            Some(NodeKind::Whiteout) => false,
            Some(NodeKind::Directory { .. }) => return found,
            Some(_) => return None,
        };
        let kind = NodeKind::Directory { implied, opaque: false };
        Some(self.put(parent, name, Node::new(kind, Metadata::DIRECTORY)))
    }

    /// A whiteout hides only what lower layers have, whether it comes before or after an entry.
    fn white_out(&mut self, parent: NodeId, name: &[u8]) {
        match self.find(parent, name) {
            Some(id) => self.make_opaque(id),
            None => _ = self.put(parent, name, Node::new(NodeKind::Whiteout, Metadata::FILE)),
        }
    }

    fn make_opaque(&mut self, id: NodeId) {
        if let NodeKind::Directory { opaque, .. } = &mut self.draft.nodes[id as usize].1.kind {
            *opaque = true;
        }
    }

    fn put(&mut self, parent: NodeId, name: &[u8], mut node: Node) -> NodeId {
        let hash = self.hasher.hash_one((parent, name));
        let is_same = |&id: &NodeId| self.draft.key(id) == (parent, name);
        if let Ok(slot) = self.current.find_entry(hash, is_same) {
            let id = *slot.get();
            let old = &mut self.draft.nodes[id as usize].1;
            match (&mut old.kind, &mut node.kind) {
                (NodeKind::Directory { implied, .. }, NodeKind::Directory { .. }) => {
                    *implied = false;
                    (old.metadata, old.attributes) = (node.metadata, node.attributes);
                    return id;
                }
                (_, NodeKind::Directory { opaque, .. }) => *opaque = true,
                _ => {}
            }
            // This also drops a replaced directory's children, since nothing refers to its ID now.
            slot.remove();
        }
        let id = self.draft.nodes.len() as NodeId;
        let name = self.store(name);
        self.draft.nodes.push((parent, Node { name, ..node }));
        self.current.insert_unique(hash, id, |&id| self.hasher.hash_one(self.draft.key(id)));
        id
    }

    fn find(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let hash = self.hasher.hash_one((parent, name));
        self.current.find(hash, |&id| self.draft.key(id) == (parent, name)).copied()
    }

    fn store(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.draft.text.len() as u32, len: bytes.len() as u32 };
        self.draft.text.extend_from_slice(bytes);
        span
    }
}

/// The names in a member's path. As in container runtimes, `..` stops at the root.
pub(super) fn components(path: &[u8]) -> Result<Vec<&[u8]>, IndexError> {
    let mut names = Vec::with_capacity(16);
    for name in within_limit(path)?.split(|&byte| byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => _ = names.pop(),
            _ => names.push(name),
        }
    }
    Ok(names)
}

fn check_size(bytes: usize) -> Result<(), IndexError> {
    if bytes > MAX_INDEX_BYTES {
        let limit = MAX_INDEX_BYTES >> 20;
        return Err(IndexError::TooLarge(format!("its list of files is over {limit} MiB")));
    }
    Ok(())
}

fn within_limit(path: &[u8]) -> Result<&[u8], IndexError> {
    if path.len() > MAX_PATH_BYTES {
        return Err(IndexError::TooLarge(format!("a path is over {MAX_PATH_BYTES} bytes")));
    }
    Ok(path)
}
