//! The files of a stand-in host's `/usr` and `/etc`, and ostree's merge of `/etc`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::registry::{EntryKind, PulledImage};

/// By their paths below one folder.
pub(super) type Files = BTreeMap<PathBuf, Node>;

#[derive(Clone, PartialEq)]
pub(super) enum Node {
    File(Vec<u8>, u32),
    Folder(u32),
    Link(PathBuf),
}

/// What a deployment of the image has in `/usr`, which holds its `/etc` too. It lacks `/usr/bin`.
pub(super) fn usr_of(image: &PulledImage) -> Files {
    let files = image.files.iter().filter_map(|(path, entry)| {
        let below = Path::new(path).strip_prefix("/").ok()?;
        let below = below.strip_prefix("usr").ok().or(below.starts_with("etc").then_some(below))?;
        let node = match &entry.kind {
            EntryKind::File(bytes) => Node::File(bytes.clone(), entry.mode),
            EntryKind::HardLink(target) => Node::File(image.text(target).into(), entry.mode),
            EntryKind::Directory => Node::Folder(entry.mode),
            EntryKind::Symlink(target) => Node::Link(target.into()),
            _ => return None,
        };
        (!below.starts_with("bin") && below != "").then(|| (below.into(), node))
    });
    files.collect()
}

/// The part of `files` that is below `folder`.
pub(super) fn below(files: &Files, folder: &str) -> Files {
    let inner =
        |path: &PathBuf| Some(path.strip_prefix(folder).ok().filter(|it| *it != "")?.into());
    files.iter().filter_map(|(path, node)| Some((inner(path)?, node.clone()))).collect()
}

/// The new image's `/etc`, with whatever the host has changed, added or removed since the old one.
pub(super) fn merge(old: &Files, host: &Files, new: &Files) -> Files {
    let mut merged = new.clone();
    for removed in old.keys().filter(|path| !host.contains_key(*path)) {
        merged.retain(|path, _| !path.starts_with(removed));
    }
    let changed = host.iter().filter(|(path, node)| old.get(*path) != Some(node));
    merged.extend(changed.map(|(path, node)| (path.clone(), node.clone())));
    merged
}

pub(super) fn read(folder: &Path) -> Files {
    let (mut files, mut pending) = (Files::new(), vec![folder.to_owned()]);
    while let Some(next) = pending.pop() {
        for entry in fs::read_dir(next).into_iter().flatten() {
            let path = entry.unwrap().path();
            let metadata = fs::symlink_metadata(&path).unwrap();
            let mode = metadata.permissions().mode() & 0o7777;
            let node = if metadata.is_symlink() {
                Node::Link(fs::read_link(&path).unwrap())
            } else if metadata.is_dir() {
                pending.push(path.clone());
                Node::Folder(mode)
            } else {
                Node::File(fs::read(&path).unwrap(), mode)
            };
            files.insert(path.strip_prefix(folder).unwrap().into(), node);
        }
    }
    files
}

/// Empties a folder, but for its entry `kept`.
pub(super) fn clear(folder: &Path, kept: &str) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            _ if entry.file_name() == kept => {}
            true => fs::remove_dir_all(entry.path()).unwrap(),
            false => fs::remove_file(entry.path()).unwrap(),
        }
    }
}

pub(super) fn write(folder: &Path, files: &Files) {
    for (path, node) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mode = match node {
            Node::File(bytes, mode) => fs::write(&path, bytes).map(|()| Some(mode)),
            Node::Folder(mode) => fs::create_dir_all(&path).map(|()| Some(mode)),
            Node::Link(target) => symlink(target, &path).map(|()| None),
        };
        if let Some(mode) = mode.unwrap() {
            fs::set_permissions(&path, fs::Permissions::from_mode(*mode)).unwrap();
        }
    }
}
