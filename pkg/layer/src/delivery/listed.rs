//! Reads the manifest back, so that a comparison of two images names paths as a host has them.

use super::manifest::PAYLOADS;
use super::{EARLY_MANIFEST, MANIFEST};
use crate::index::{ListedEntry, ListedKind, Listing};

impl Listing {
    /// Of a config layer: puts the entries that are delivered at boot at their paths under `/var`.
    /// Leaves out the files that only repeat other entries.
    pub fn as_on_a_host(mut self) -> Self {
        self.0.remove(crate::stored::PATH);
        self.0.remove(crate::live::Inventory::PATH);
        let Some(manifest) = self.contents(MANIFEST) else { return self };
        let delivered = Vec::from_iter(manifest.lines().filter_map(|line| self.delivered(line)));
        self.0.retain(|path, _| {
            !path.starts_with(PAYLOADS) && path != MANIFEST && path != EARLY_MANIFEST
        });
        self.0.extend(delivered);
        self
    }

    fn contents(&self, path: &str) -> Option<String> {
        match &self.0.get(path)?.kind {
            ListedKind::File { contents, .. } => {
                Some(String::from_utf8_lossy(contents.as_ref()?).into())
            }
            _ => None,
        }
    }

    fn delivered(&self, line: &str) -> Option<(String, ListedEntry)> {
        let [action, _, mode, user, group, _, sha256, path] = Vec::from_iter(line.split('\t'))[..]
        else {
            return None;
        };
        let payload = format!("{PAYLOADS}/{sha256}");
        let kind = match action {
            "file" => self.0.get(&payload)?.kind.clone(),
            "link" => ListedKind::Symlink(self.contents(&payload)?),
            _ => ListedKind::Directory,
        };
        let owner = match (user, group) {
            ("-", _) | ("root", "root") => ListedEntry::ROOT.to_owned(),
            (user, "-") => user.to_owned(),
            (user, group) => format!("{user}:{group}"),
        };
        Some((
            path.to_owned(),
            ListedEntry {
                kind,
                mode: u32::from_str_radix(mode, 8).ok()?,
                owner,
                attributes: Vec::new(),
            },
        ))
    }
}
