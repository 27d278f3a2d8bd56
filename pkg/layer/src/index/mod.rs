//! What an image's filesystem holds, learned without unpacking it.
//!
//! Each layer is streamed once into a [`LayerIndex`], which can be cached by the layer's digest.
//! A [`Filesystem`] stacks indexes as a container runtime stacks layers, without copying them.

pub(crate) mod attributes;
mod builder;
mod filesystem;
mod keep;
mod links;
mod listing;
mod node;
mod page;
mod stream;
mod table;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::io::{self, Read};

use bytes::Bytes;

pub use filesystem::{BaseFile, Filesystem};
pub(crate) use filesystem::{Found, Inode};
pub use keep::OstreeObjects;
pub use listing::{LayerListing, ListedEntry, ListedKind, Listing};
pub use stream::Compression;
pub(crate) use stream::for_each_member;
pub use table::LayerIndex;

/// A whiteout, `.wh.NAME`, removes `NAME` from the layers below.
pub(crate) const WHITEOUT_PREFIX: &str = ".wh.";

/// Why a layer could not be read.
#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    /// The reader failed, and this is its error. Another try may succeed.
    #[error("reading the layer: {0}")]
    Read(io::Error),
    /// The bytes are not a tar archive in the stated compression.
    #[error("the layer is malformed: {0}")]
    Malformed(String),
    /// The layer is past one of the documented limits.
    #[error("the layer is too large: {0}")]
    TooLarge(String),
}

impl IndexError {
    /// For the errors of the decoders and of the tar parser, which see only the layer's bytes.
    pub(crate) fn malformed(cause: io::Error) -> Self {
        // The parser quotes the bytes that it did not understand.
        Self::Malformed(cause.to_string().escape_debug().take(300).collect())
    }
}

/// The mode and owner of a file, directory or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl Metadata {
    pub(crate) const DIRECTORY: Self = Self::root(0o755);
    pub(crate) const FILE: Self = Self::root(0o644);
    pub(crate) const SYMLINK: Self = Self::root(0o777);

    pub(crate) const fn root(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0 }
    }
}

/// Streams a layer again, and returns the contents of `files` in the same order. All of `files`
/// must be in that layer.
pub fn extract(
    blob: impl Read,
    compression: Compression,
    files: &[BaseFile],
) -> Result<Vec<Bytes>, IndexError> {
    let mut found = vec![None; files.len()];
    let mut wanted: Vec<_> = files.iter().zip(&mut found).collect();
    wanted.sort_by_key(|(file, _)| file.member);
    let mut wanted = wanted.into_iter().peekable();
    stream::for_each_member(blob, compression, |position, member| {
        let mut contents = None;
        // Hard links share a member.
        while let Some((file, slot)) = wanted.next_if(|(file, _)| file.member == position) {
            if contents.is_none() && member.size() == file.size {
                let mut bytes = Vec::new();
                member.read_to_end(&mut bytes).map_err(IndexError::malformed)?;
                contents = Some(Bytes::from(bytes));
            }
            slot.clone_from(&contents);
        }
        Ok(())
    })?;
    let missing = |file: &BaseFile| IndexError::Malformed(format!("{} is not in it", file.path));
    files.iter().zip(found).map(|(file, bytes)| bytes.ok_or_else(|| missing(file))).collect()
}
