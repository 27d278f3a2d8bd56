//! Warnings for the private keys and logins that go into an image.

use std::io::Read;

use machinist_ignition::Credential;

use crate::tree::{Body, Tree};
use crate::{Effect, Remark, Subject};

/// Files of keys and logins are far smaller, and the rest of a larger file is not searched.
const SEARCHED_BYTES: u64 = 1 << 20;

pub(crate) fn warn(tree: &mut Tree) {
    let mut remarks = Vec::new();
    for (path, entry) in tree.entries() {
        let Body::File(contents) = &entry.body else { continue };
        let mut bytes = Vec::new();
        // Reading cannot fail: every piece was read once before it was accepted.
        let _ = contents.reader().take(SEARCHED_BYTES).read_to_end(&mut bytes);
        // Programs hold the names of key formats as strings.
        if bytes.contains(&0) {
            continue;
        }
        if let Some(credential) = Credential::find(&String::from_utf8_lossy(&bytes)) {
            let message = format!("{} {}", path.display(), credential.warning());
            remarks.push(Remark { message, effect: Effect::Exposed, subject: Subject::path(path) });
        }
    }
    remarks.into_iter().for_each(|remark| tree.remark(remark));
}
