//! Refuses the private keys and logins that would go into an image.

use std::io::Read;
use std::path::Path;

use machinist_ignition::Credential;

use crate::tree::{Body, Tree};
use crate::{Inputs, LayerError, about};

/// A file is searched in pieces of this size.
const PIECE_BYTES: u64 = 1 << 20;
/// Each piece begins with the end of the one before, so that no key is cut in two.
const OVERLAP_BYTES: usize = 16 << 10;

pub(crate) fn refuse(tree: &Tree, inputs: &Inputs) -> Result<(), LayerError> {
    let is_allowed = |path: &str| inputs.allowed_secrets.is_some_and(|it| it.contains(path));
    for (place, entry) in tree.entries() {
        let Body::File(contents) = &entry.body else { continue };
        if let Some(credential) = find(contents.reader()) {
            let path = as_declared(tree, inputs, place);
            if !is_allowed(&path) {
                return Err(about("file", &path)(credential.refusal(&path)));
            }
        }
    }
    Ok(())
}

fn find(mut file: impl Read) -> Option<Credential> {
    let mut piece = Vec::new();
    // Reading cannot fail: every part was read once before it was accepted.
    while file.by_ref().take(PIECE_BYTES).read_to_end(&mut piece).ok()? > 0 {
        // Programs hold the names of key formats as strings.
        if piece.contains(&0) {
            return None;
        }
        if let Some(credential) = Credential::find(&String::from_utf8_lossy(&piece)) {
            return Some(credential);
        }
        piece.drain(..piece.len().saturating_sub(OVERLAP_BYTES));
    }
    None
}

/// The path as the config spells it, which does not depend on the base's links.
fn as_declared(tree: &Tree, inputs: &Inputs, place: &Path) -> String {
    let storage = &inputs.config.storage;
    let files = storage.files.iter().map(|file| &file.path);
    let mut paths = files.chain(storage.links.iter().map(|link| &link.path));
    let leads_there = |path: &&String| {
        Path::new(path).file_name() == place.file_name()
            && tree.resolve(path).is_ok_and(|it| it == place)
    };
    paths.find(leads_there).cloned().unwrap_or_else(|| place.to_string_lossy().into())
}
