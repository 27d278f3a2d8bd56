//! A layer may write through a linked directory, as in `lib/a` where `lib` leads to `usr/lib`.
//! ostree and umoci put such an entry where the link leads.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::builder::IndexBuilder;
use super::node::{NodeId, NodeKind, ROOT};
use super::table::{LayerIndex, Table};
use super::{Filesystem, Found, Inode, OstreeObjects};

const MAX_LINKS: usize = 40;
const MAX_DEPTH: usize = 64;

/// The components of a path.
pub(super) type Names = Vec<Vec<u8>>;

/// The path with every link in it followed. `link_at` gives the target of the link at a path.
pub(super) fn follow(
    mut pending: Names,
    link_at: &dyn Fn(&Names) -> Option<Vec<u8>>,
) -> Option<Names> {
    let (mut at, mut links) = (Names::new(), 0);
    pending.reverse();
    while let Some(name) = pending.pop() {
        match &name[..] {
            b"" | b"." => continue,
            b".." => drop(at.pop()),
            _ => at.push(name),
        }
        if let Some(target) = link_at(&at) {
            at.truncate(if target.starts_with(b"/") { 0 } else { at.len().saturating_sub(1) });
            pending.extend(target.rsplit(|&byte| byte == b'/').map(<[u8]>::to_vec));
            links += 1;
        }
        if links > MAX_LINKS || at.len() > MAX_DEPTH {
            return None;
        }
    }
    Some(at)
}

/// The index of `layer` once its entries have passed through the links of `below`, if any does.
pub(super) fn relocate(layer: &Table, below: &Filesystem) -> Option<LayerIndex> {
    let moves = moves(layer, below);
    if moves.is_empty() {
        return None;
    }
    let (mut builder, mut pending) = (IndexBuilder::new(OstreeObjects::Listed), vec![(ROOT, ROOT)]);
    while let Some((source, parent)) = pending.pop() {
        for (id, row) in layer.children(source) {
            let copy = match moves.get(&id) {
                Some(path) => builder.enter_all(&Vec::from_iter(path.iter().map(Vec::as_slice))),
                None => builder.copy(parent, &row),
            };
            pending.extend(copy.map(|copy| (id, copy)));
        }
    }
    LayerIndex::from_bytes(builder.finish().ok()?.into())
}

/// Each directory that `layer` only implies, where `below` has a link, with the link's end.
fn moves(layer: &Table, below: &Filesystem) -> HashMap<NodeId, Names> {
    let get = |path: &Names| -> Option<Found> {
        path.iter().try_fold(below.root(), |at, name| below.child(&at, OsStr::from_bytes(name)))
    };
    let link_at = |path: &Names| match get(path)?.inode {
        Inode::Symlink(target) => Some(target.as_os_str().as_bytes().to_vec()),
        _ => None,
    };
    let (mut moves, mut pending) = (HashMap::new(), Vec::new());
    if matches!(layer.kind(ROOT), Some(NodeKind::Directory { opaque: false, .. })) {
        pending.push((ROOT, Names::new(), below.root()));
    }
    while let Some((directory, parent, lower)) = pending.pop() {
        for (id, row) in layer.children(directory) {
            let NodeKind::Directory { implied, opaque: false } = row.node.kind else { continue };
            let name = row.node.name.of(row.text);
            let Some(found) = below.child(&lower, OsStr::from_bytes(name)) else { continue };
            let path = [&parent[..], &[name.to_vec()]].concat();
            match found.inode {
                Inode::Directory => pending.push((id, path, found)),
                Inode::Symlink(_) if implied => {
                    let Some(end) = follow(path, &link_at) else { continue };
                    let found = get(&end);
                    if found.as_ref().is_none_or(|it| it.inode == Inode::Directory) {
                        pending.extend(found.map(|found| (id, end.clone(), found)));
                        moves.insert(id, end);
                    }
                }
                _ => {}
            }
        }
    }
    moves
}
