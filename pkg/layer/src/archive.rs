//! Packs changes as a layer. The bytes do not depend on the time, the host or the config's order.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use super::contents::Hashed;
use super::tree::{Body, Changes, Entry};
use crate::index::{Filesystem, Inode, Metadata, WHITEOUT_PREFIX, attributes};

/// A fast level: a user waits for each layer, and its size is small compared with the base.
const GZIP_LEVEL: u32 = 3;

pub(super) struct Packed {
    pub blob: Bytes,
    pub digest: String,
    pub diff_id: String,
}

pub(super) fn pack(changes: &Changes, foundation: &Filesystem) -> io::Result<Packed> {
    let gzip = GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
    let mut archive = Builder::new(BufWriter::with_capacity(64 << 10, Hashed::new(gzip)));
    let mut listed = HashSet::from([Path::new("/")]);
    for (path, change) in changes {
        // List every parent: overlayfs gives an unlisted one mode 0755 and the owner root.
        let parents: Vec<_> = path.ancestors().skip(1).take_while(|it| listed.insert(it)).collect();
        for parent in parents.into_iter().rev() {
            let (metadata, attributes) = foundation
                .get(parent)
                .map_or((Metadata::DIRECTORY, &[][..]), |it| (it.metadata, it.attributes));
            append_attributes(&mut archive, attributes, metadata)?;
            let mut header = header(EntryType::Directory, metadata, 0);
            archive.append_data(&mut header, relative(parent), io::empty())?;
        }
        listed.insert(path);
        let (absolute, path) = (path, relative(path));
        if change.whiteout {
            let mut name = OsString::from(WHITEOUT_PREFIX);
            name.push(path.file_name().unwrap_or_default());
            let mut header = header(EntryType::Regular, Metadata::FILE, 0);
            archive.append_data(&mut header, path.with_file_name(name), io::empty())?;
        }
        if let Some(entry) = &change.entry {
            let old = matches!(entry.body, Body::Directory).then(|| foundation.get(absolute));
            let old = old.flatten().filter(|old| old.inode == Inode::Directory);
            let attributes = old.map_or(&*entry.attributes, |old| old.attributes);
            append_attributes(&mut archive, attributes, entry.metadata)?;
            append(&mut archive, path, entry)?;
        }
    }
    let hashed = archive.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    let blob = hashed.inner.finish()?;
    let name = |sum| format!("sha256:{}", hex::encode(sum));
    let (digest, diff_id) = (name(Sha256::digest(&blob)), name(hashed.hasher.finalize()));
    Ok(Packed { blob: blob.into(), digest, diff_id })
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// Gives the next member these extended attributes.
fn append_attributes(
    archive: &mut Builder<impl Write>,
    attributes: &[u8],
    metadata: Metadata,
) -> io::Result<()> {
    let records = attributes::pax_records(attributes, metadata.mode);
    archive.append_pax_extensions(records.iter().map(|(key, value)| (&**key, &**value)))
}

fn append(archive: &mut Builder<impl Write>, path: &Path, entry: &Entry) -> io::Result<()> {
    match &entry.body {
        Body::Directory => {
            let mut header = header(EntryType::Directory, entry.metadata, 0);
            archive.append_data(&mut header, path, io::empty())
        }
        Body::File(contents) => {
            let mut header = header(EntryType::Regular, entry.metadata, contents.size());
            archive.append_data(&mut header, path, contents.reader())
        }
        Body::Symlink(target) => {
            let mut header = header(EntryType::Symlink, entry.metadata, 0);
            // `append_link` would tidy the target, which must stay as it was written.
            let target = target.as_os_str().as_bytes();
            let (start, rest) = target.split_at(target.len().min(header.as_old().linkname.len()));
            if !rest.is_empty() {
                let size = target.len() as u64;
                let mut long = self::header(EntryType::GNULongLink, Metadata::FILE, size);
                archive.append_data(&mut long, "@LongLink", target)?;
            }
            header.set_link_name_literal(start)?;
            archive.append_data(&mut header, path, io::empty())
        }
    }
}

fn header(kind: EntryType, metadata: Metadata, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(metadata.mode);
    header.set_uid(metadata.uid.into());
    header.set_gid(metadata.gid.into());
    header.set_size(size);
    header.set_mtime(0);
    header
}
