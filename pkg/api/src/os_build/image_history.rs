use std::fmt;

use k8s_openapi::jiff::Timestamp;

use super::MachineOSConfig;
use crate::{keys, meta};

/// How many entries without `keep` are retained: enough for any rollback, and under 20 KB.
const MAX_UNMARKED: usize = 200;
const KEEP: &str = "keep";

/// The images that have been current for a MachineOSConfig, the latest first.
///
/// Images are reproducible and so hold no time. This annotation is the only record of their order
/// that outlives their MachineOSBuilds, and that a backup keeps.
///
/// ```
/// use machinist_api::os_build::ImageHistory;
///
/// let text = "sha256:bb 2026-02-01T00:00:00Z\nsha256:aa 2026-01-01T00:00:00Z keep";
/// let history = ImageHistory::parse(text);
/// assert_eq!(history.position("registry.example/os@sha256:aa"), Some(1));
/// assert_eq!(history.to_string(), text);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImageHistory {
    /// One entry per digest. An image stopped being current at the `since` of the entry before it.
    pub entries: Vec<HistoryEntry>,
}

/// One line of an [`ImageHistory`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryEntry {
    /// The image's digest, such as `sha256:…`.
    pub digest: String,
    /// When the image last became current.
    pub since: Timestamp,
    /// Whether a build of the image has, or had, the annotation `machinist/keep-image`.
    pub keep: bool,
}

/// The digest in a reference such as `repository@sha256:…`. A bare digest is returned as it is.
pub fn digest_of(image: &str) -> &str {
    image.rsplit('@').next().unwrap_or(image)
}

impl ImageHistory {
    /// The history that a config holds.
    pub fn of(config: &MachineOSConfig) -> Self {
        Self::parse(meta::annotation(config, keys::IMAGE_HISTORY).unwrap_or_default())
    }

    /// Parses the annotation's value, and skips malformed lines.
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            let (digest, since) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
            Some(HistoryEntry { digest, since, keep: words.next() == Some(KEEP) })
        };
        Self { entries: text.lines().filter_map(entry).collect() }
    }

    /// How many other images have been current since this one was.
    pub fn position(&self, image: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.digest == digest_of(image))
    }

    /// Records that an image became current at `since`, unless it is the latest already.
    pub fn push(&mut self, image: &str, since: Timestamp) {
        let keep = match self.position(image) {
            Some(0) => return,
            Some(position) => self.entries.remove(position).keep,
            None => false,
        };
        self.entries.insert(0, HistoryEntry { digest: digest_of(image).to_owned(), since, keep });
        let mut unmarked = 0..;
        self.entries.retain(|entry| entry.keep || unmarked.next() < Some(MAX_UNMARKED));
    }
}

impl fmt::Display for ImageHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, HistoryEntry { digest, since, keep }) in self.entries.iter().enumerate() {
            write!(f, "{}{digest} {since:.0}", if position > 0 { "\n" } else { "" })?;
            if *keep {
                write!(f, " {KEEP}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_is_bounded_but_never_forgets_a_mark() {
        let mut history = ImageHistory::parse("nonsense\r\nmarked 1970-01-01T00:00:00Z keep\r\n");
        let at = |second| Timestamp::from_second(second).unwrap();
        for number in 0..300 {
            history.push(&format!("example.com/os@{number}"), at(number));
        }
        history.push("150", at(400));
        history.push("150", at(500));

        assert_eq!(history.entries.len(), MAX_UNMARKED + 1);
        assert_eq!(history.entries[0].since, at(400));
        let positions = ["150", "299", "100", "99", "marked"].map(|image| history.position(image));
        assert_eq!(positions, [Some(0), Some(1), Some(199), None, Some(200)]);
        assert_eq!(ImageHistory::parse(&history.to_string()), history);
    }
}
