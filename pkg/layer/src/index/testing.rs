//! Layers for tests, written one entry to a line.

use std::sync::Arc;

use tar::{Builder, EntryType, Header};

use super::{Compression, Filesystem, LayerIndex};

/// A tar archive of `entries`: `a/` is a directory, `a = text` a file, `a -> b` a symbolic link and
/// `a => b` a hard link. ` @750:1:2` at the end gives the mode and owner.
pub(crate) fn tar(entries: &[&str]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for entry in entries {
        let (entry, metadata) = entry.rsplit_once(" @").unwrap_or((entry, ""));
        let mut parts = entry.splitn(3, ' ');
        let [path, sign, rest] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let (kind, mode, contents) = match sign {
            "->" => (EntryType::Symlink, 0o777, ""),
            "=>" => (EntryType::Link, 0o644, ""),
            _ if path.ends_with('/') => (EntryType::Directory, 0o755, ""),
            _ => (EntryType::Regular, 0o644, rest),
        };
        let fields: Vec<_> = metadata.split(':').collect();
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(contents.len() as u64);
        header.set_mode(u32::from_str_radix(fields[0], 8).unwrap_or(mode));
        header.set_uid(fields.get(1).map_or(0, |id| id.parse().unwrap()));
        header.set_gid(fields.get(2).map_or(0, |id| id.parse().unwrap()));
        if sign.ends_with('>') {
            header.set_link_name_literal(rest).unwrap();
        }
        // Set directly, since the builder refuses the paths that some tests are about.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) fn index(tar: &[u8]) -> Arc<LayerIndex> {
    Arc::new(LayerIndex::read(tar, Compression::None).unwrap())
}

pub(crate) fn filesystem(layers: &[&[&str]]) -> Filesystem {
    Filesystem::new(layers.iter().map(|entries| index(&tar(entries))).collect())
}
