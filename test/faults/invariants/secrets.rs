//! A Secret's value is in no write, in no log, and on no host's disk.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Check;
use crate::nodes::SECRET_VALUES;

/// Each value as text, in hexadecimal, and in base64 at each of the three offsets.
static SPELLINGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let spell = |value: &str| {
        let whole_groups = |start: usize| &value[start..][..(value.len() - start) / 3 * 3];
        let hex = value.bytes().map(|byte| format!("{byte:02x}")).collect();
        let base64 = [0, 1, 2].map(|start| BASE64_STANDARD.encode(whole_groups(start)));
        [&[value.to_owned(), hex][..], &base64].concat()
    };
    SECRET_VALUES.into_iter().flat_map(spell).collect()
});

pub(super) fn check_bytes(place: &str, bytes: &[u8]) -> Check {
    let text = String::from_utf8_lossy(bytes);
    match SPELLINGS.iter().any(|spelling| text.contains(spelling)) {
        true => Err(format!("a Secret's value is in {place}")),
        false => Ok(()),
    }
}

/// Links lead off the host's disk, to its `/run` and to this machine's programs.
pub(super) fn check_disk(folder: &Path) -> Check {
    fs::read_dir(folder).into_iter().flatten().flatten().try_for_each(|entry| {
        let path = entry.path();
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => check_disk(&path),
            Ok(kind) if kind.is_symlink() => Ok(()),
            _ => check_bytes(&path.to_string_lossy(), &fs::read(&path).unwrap_or_default()),
        }
    })
}
