//! The bytes that are saved for one foundation.
//!
//! They are fields, each after its length as four little-endian bytes: an index for each layer,
//! and then a layer's digest, a path and the contents for each file.

use std::{collections::BTreeMap, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use machinist_layer::index::LayerIndex;

use super::FileKey;

/// Changes with the layout above.
pub(super) const FORMAT: u32 = 1;

/// What is saved for one foundation.
pub struct Bundle {
    /// Lowest first.
    pub indexes: Vec<Arc<LayerIndex>>,
    /// Files that builds needed, and whose contents the indexes lack.
    pub(super) files: BTreeMap<FileKey, Bytes>,
}

impl Bundle {
    /// The bytes to save.
    pub fn encode(&self) -> Bytes {
        let indexes = self.indexes.iter().map(|index| &index.as_bytes()[..]);
        let files = self.files.iter().flat_map(|((layer, path), contents)| {
            [layer.as_str().as_bytes(), path.as_bytes(), contents]
        });
        let fields = indexes.chain(files);
        let mut bytes = Vec::with_capacity(fields.clone().map(|field| 4 + field.len()).sum());
        for field in fields {
            bytes.put_u32_le(field.len() as u32);
            bytes.put_slice(field);
        }
        bytes.into()
    }

    /// `None` unless the bytes hold an index for each of `layers`, and then only whole files.
    pub fn decode(mut bytes: Bytes, layers: usize) -> Option<Self> {
        let field = |bytes: &mut Bytes| {
            let length = bytes.try_get_u32_le().ok()? as usize;
            (length <= bytes.len()).then(|| bytes.split_to(length))
        };
        let text = |bytes: &mut Bytes| String::from_utf8(field(bytes)?.into()).ok();
        let index = |_| LayerIndex::from_bytes(field(&mut bytes)?).map(Arc::new);
        let indexes = (0..layers).map(index).collect::<Option<_>>()?;
        let mut files = BTreeMap::new();
        while !bytes.is_empty() {
            let key = (text(&mut bytes)?.parse().ok()?, text(&mut bytes)?);
            // A copy, so that a cached file does not keep the indexes in memory.
            files.insert(key, Bytes::copy_from_slice(&field(&mut bytes)?));
        }
        Some(Self { indexes, files })
    }
}
