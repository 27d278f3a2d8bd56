//! Takes from a config layer what a live change needs, in bounded memory.

use std::collections::HashSet;
use std::io::{self, Read};

use sha2::{Digest, Sha256};
use tar::EntryType;

use super::{Inventory, MAX_BYTES};
use crate::delivery::PAYLOADS;
use crate::index::{Compression, IndexError, for_each_member};

/// Gives the layer's inventory, or `None` if it has none that this release can read.
///
/// `keep` gets the hash and the bytes of each file and link target for `/etc` or `/var` that the
/// `booted` image does not have in that place, as far as [`MAX_BYTES`] allows. A [plan](super::plan)
/// needs no others.
pub fn read_layer(
    blob: &mut dyn Read,
    compression: Compression,
    booted: &Inventory,
    keep: &mut dyn FnMut(&str, &[u8]) -> io::Result<()>,
) -> Result<Option<Inventory>, IndexError> {
    let payloads: HashSet<_> = booted.delivered.values().map(|entry| &*entry.sha256).collect();
    let (mut inventory, mut room) = (None, MAX_BYTES);
    for_each_member(blob, compression, |_, member| {
        let path = format!("/{}", String::from_utf8_lossy(&member.path_bytes()));
        let is_payload = path.strip_prefix(PAYLOADS).is_some_and(|rest| rest.starts_with('/'));
        let limit = match &*path {
            Inventory::PATH => Inventory::MAX_BYTES,
            _ if is_payload || path.starts_with("/etc/") => room,
            _ => return Ok(()),
        };
        let mut bytes = Vec::new();
        match member.header().entry_type() {
            EntryType::Symlink => bytes = member.link_name_bytes().unwrap_or_default().into(),
            EntryType::Regular if member.size() <= limit => {
                member.read_to_end(&mut bytes).map_err(IndexError::malformed)?;
            }
            _ => return Ok(()),
        }
        if path == Inventory::PATH {
            inventory = Inventory::parse(&bytes);
            return Ok(());
        }
        let sha256 = hex::encode(Sha256::digest(&bytes));
        let is_booted = match is_payload {
            true => payloads.contains(&*sha256),
            false => booted.entries.get(&path).is_some_and(|entry| entry.sha256 == sha256),
        };
        if let Some(left) = room.checked_sub(bytes.len() as u64).filter(|_| !is_booted) {
            room = left;
            keep(&sha256, &bytes).map_err(IndexError::Read)?;
        }
        Ok(())
    })?;
    Ok(inventory)
}
