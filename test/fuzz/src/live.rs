//! What an agent reads of an image for a live change.

use std::path::{Component, Path};

use machinist_layer::index::Compression;
use machinist_layer::live::{self, Inventory, Rule, Steps};

use crate::Accepted;

/// Two inventories, one on each line. A plan between them writes only plain paths in `/etc`, and
/// the host can always go back.
pub(crate) fn inventories(input: &[u8]) -> Accepted {
    let mut lines = input.split(|byte| *byte == b'\n').map(Inventory::parse);
    let (old, new) = (lines.next()??, lines.next()??);
    let units = ["a.service".to_owned()];
    let rules = ["/etc", "/var"].map(|path| Rule { path, restart: &units, reload: &[] });
    live::plan(&old, &old, &new, &rules).ok()?;
    let (forward, back) = (Steps::between(&old, &old, &new), Steps::between(&old, &new, &old));
    for (path, _) in &forward.etc {
        assert!(path.starts_with("/etc/") && !path.contains(char::is_control), "{path:?}");
        assert!(Path::new(path).components().all(|it| it != Component::ParentDir), "{path}");
        assert!(back.etc.contains(&(*path, live::Source::Booted)), "{path} has no way back");
    }
    Some(())
}

/// No more of a layer is kept than the limit allows.
pub(crate) fn layer(mut input: &[u8]) -> Accepted {
    let mut bytes = 0;
    let mut keep = |sha256: &str, contents: &[u8]| {
        assert!(sha256.len() == 64 && sha256.bytes().all(|it| it.is_ascii_hexdigit()));
        bytes += contents.len() as u64;
        Ok(())
    };
    let read = live::read_layer(&mut input, Compression::None, &Inventory::default(), &mut keep);
    assert!(bytes <= live::MAX_BYTES);
    read.ok()?.map(drop)
}
