//! What `machinist history` shows of an image once its build and its render are gone.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::MachineOSConfig;
use crate::machineconfiguration::MachineConfig;
use crate::{keys, meta};

const MAX_ENTRIES: usize = 100;
const MAX_NAMES_PER_ENTRY: usize = 20;
/// The log only compares hashes, so it keeps this much of each.
const LOGGED_DIGITS: usize = 12;
/// An object's annotations may take 256 KiB in all.
const MAX_BYTES: usize = 128 << 10;

/// The SHA-256 of the spec of each MachineConfig that a render was made from, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceHashes(pub BTreeMap<String, String>);

impl SourceHashes {
    /// `None` if another program made the render, or if it has too many sources.
    pub fn of(render: &MachineConfig) -> Option<Self> {
        meta::json_annotation(render, keys::SOURCE_HASHES)
    }

    /// The value of the render's annotation, unless that would be too long.
    pub fn annotation(&self) -> Option<String> {
        Some(json!(self).to_string()).filter(|text| text.len() <= MAX_BYTES)
    }

    fn changes_since(&self, before: &Self) -> SourceChanges {
        let now = self.0.iter().filter_map(|(name, hash)| match before.0.get(name) {
            None => Some((name.clone(), SourceChange::Added)),
            Some(old) if old != hash => Some((name.clone(), SourceChange::Changed)),
            Some(_) => None,
        });
        let removed = before.0.keys().filter(|name| !self.0.contains_key(*name));
        let mut all = now.chain(removed.map(|name| (name.clone(), SourceChange::Removed)));
        let named = all.by_ref().take(MAX_NAMES_PER_ENTRY).collect();
        SourceChanges { named, more: all.count() }
    }
}

/// What happened to one MachineConfig between two images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SourceChange {
    /// Only the later image has it.
    Added,
    /// Its spec differs.
    Changed,
    /// Only the earlier image has it.
    Removed,
}

/// The MachineConfigs that differ between an image and the one that was current before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceChanges {
    /// At most 20, by name.
    pub named: BTreeMap<String, SourceChange>,
    /// How many others differ.
    pub more: usize,
}

/// One time that an image became current.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// By digest.
    pub image: String,
    /// When it became current. It stopped at the `since` of the next later entry.
    pub since: Timestamp,
    /// `None` if the sources of this image, or of the one before it, are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<SourceChanges>,
}

/// The last 100 times that a MachineOSConfig's image changed.
///
/// Unlike the [`ImageHistory`](super::ImageHistory), it lists an image once for each time that the
/// image became current, and nothing that deletes images reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageLog {
    /// The latest first.
    pub entries: Vec<LogEntry>,
    /// Those of the latest image, shortened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sources: Option<SourceHashes>,
}

impl ImageLog {
    /// The log that a config holds.
    pub fn of(config: &MachineOSConfig) -> Option<Self> {
        meta::json_annotation(config, keys::IMAGE_LOG)
    }

    /// The log of a config that has had no image, so that its first image adds every source.
    pub fn of_new_config() -> Self {
        Self { entries: Vec::new(), sources: Some(SourceHashes::default()) }
    }

    /// Records that an image of these sources became current, unless it is the latest already.
    pub fn push(&mut self, image: &str, since: Timestamp, mut sources: Option<SourceHashes>) {
        for hash in sources.iter_mut().flat_map(|sources| sources.0.values_mut()) {
            *hash = hash.chars().take(LOGGED_DIGITS).collect();
        }
        if self.entries.first().is_some_and(|latest| latest.image == image) {
            self.sources = self.sources.take().or(sources);
            return;
        }
        let both = sources.as_ref().zip(self.sources.as_ref());
        let changes = both.map(|(now, before)| now.changes_since(before));
        self.entries.insert(0, LogEntry { image: image.to_owned(), since, changes });
        self.sources = sources;
        self.entries.truncate(MAX_ENTRIES);
        while self.entries.len() > 1 && self.annotation().len() > MAX_BYTES {
            self.entries.pop();
        }
    }

    /// The value of the config's annotation.
    pub fn annotation(&self) -> String {
        json!(self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(log: &mut ImageLog, image: &str, sources: serde_json::Value) -> serde_json::Value {
        log.push(image, Timestamp::UNIX_EPOCH, serde_json::from_value(sources).unwrap());
        json!(log.entries[0].changes.as_ref().map(|changes| &changes.named))
    }

    #[test]
    fn each_entry_names_what_differs_from_the_image_before() {
        let mut log = ImageLog::of_new_config();
        for (image, sources, expected) in [
            ("1", json!({"a": "1", "b": "1"}), json!({"a": "added", "b": "added"})),
            (
                "2",
                json!({"a": "2", "c": "1"}),
                json!({"a": "changed", "b": "removed", "c": "added"}),
            ),
            ("3", json!({"a": "2", "c": "1"}), json!({})),
            // An edit that kept the image counts towards the next image.
            ("3", json!({"a": "3", "c": "1"}), json!({})),
            ("2", json!({"a": "3", "c": "2"}), json!({"a": "changed", "c": "changed"})),
            ("4", json!(null), json!(null)),
            ("4", json!({"a": "1"}), json!(null)),
            ("5", json!({"a": "2"}), json!({"a": "changed"})),
        ] {
            assert_eq!(push(&mut log, image, sources), expected, "{image}");
        }
        assert_eq!(String::from_iter(log.entries.iter().map(|it| &*it.image)), "542321");
    }

    #[test]
    fn the_log_stays_small_whatever_the_names() {
        for name_length in [1, 250] {
            let mut log = ImageLog::of_new_config();
            for image in 0..=MAX_ENTRIES {
                let sources = (0..30).map(|n| (format!("{n:0name_length$}"), image.to_string()));
                push(&mut log, &image.to_string(), json!(BTreeMap::from_iter(sources)));
            }
            assert!(log.entries.len() <= MAX_ENTRIES && log.annotation().len() <= MAX_BYTES);
            assert_eq!(log.entries[0].changes.as_ref().unwrap().more, 10);
        }
    }
}
