//! The forms of the tags that the build controller writes.

use machinist_registry::Digest;

/// A longer name is cut, and ends in a hash.
const LONGEST: usize = 120;
/// A longer number after a build's name is more likely a user's date than a count of rebuilds.
const COUNTER_DIGITS: usize = 5;

/// For the tag of a Job's provisional image or result, the tag of its build.
pub(super) fn build_of_scratch(tag: &str) -> Option<&str> {
    tag.strip_suffix("-configs").or_else(|| tag.strip_suffix("-job"))
}

/// Whether a build of this MachineOSConfig could have this tag: `CONFIG-HASH` or `CONFIG-HASH-N`.
pub(super) fn is_build_tag(config: &str, tag: &str) -> bool {
    config_of(tag) == Some(config) || is_shortened(config, tag)
}

/// Whether the tag has the form of any config's finished image, or holds a digest as the tags of
/// signatures do. Such a tag never comes to name another of a pool's images.
pub(super) fn is_fixed(tag: &str) -> bool {
    config_of(tag).is_some() || tag.split_once("sha256-").is_some_and(|(_, rest)| rest.len() >= 64)
}

/// The image whose signatures, attestations, SBOM or list of referrers this tag names.
pub(super) fn subject_of(tag: &str) -> Option<Digest> {
    let (name, kind) = tag.split_once('.').unwrap_or((tag, "sig"));
    let sum = name.strip_prefix("sha256-")?;
    if matches!(kind, "sig" | "att" | "sbom") { format!("sha256:{sum}").parse().ok() } else { None }
}

fn config_of(tag: &str) -> Option<&str> {
    let is_counter = |text: &str| {
        text.len() <= COUNTER_DIGITS
            && !text.starts_with('0')
            && text.parse::<u32>().is_ok_and(|number| number >= 2)
    };
    let first = tag.rsplit_once('-').filter(|(_, last)| is_counter(last)).map_or(tag, |it| it.0);
    first.rsplit_once('-').filter(|(_, hash)| is_hex(hash, 32)).map(|(config, _)| config)
}

fn is_shortened(config: &str, tag: &str) -> bool {
    let Some((start, _)) = tag.rsplit_once('-').filter(|(_, hash)| is_hex(hash, 16)) else {
        return false;
    };
    let kept = LONGEST - 17;
    match start.strip_prefix(config).and_then(|rest| rest.strip_prefix('-')) {
        Some(rest) => start.len() == kept && is_hex(rest, rest.len().min(32)),
        None => {
            config.len() + 1 >= kept
                && start == config.get(..kept).unwrap_or(config).trim_end_matches(['.', '-'])
        }
    }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use machinist_osconfig::build_names::{provisional_tag, result_tag};

    use super::*;

    const HASH: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn the_controllers_tags_are_recognised_at_every_length() {
        for length in 1..=220 {
            for pattern in ["a", "ab-", "a.b--"] {
                let config = format!("{}z", &pattern.repeat(length)[..length - 1]);
                for build in [format!("{config}-{HASH}"), format!("{config}-{HASH}-12")] {
                    for scratch in [provisional_tag(&build), result_tag(&build)] {
                        let tag = build_of_scratch(&scratch).unwrap();
                        assert!(is_build_tag(&config, tag), "{config}: {tag}");
                        assert!(!is_build_tag(&format!("x{config}"), tag), "{config}: {tag}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_tag_that_only_resembles_a_builds_is_foreign() {
        for tag in [
            "latest",
            "worker",
            "worker-2",
            "worker-0123456789abcdef",
            "worker-gpu-HASH",
            "worker-HASH0",
            "worker-HASH-1",
            "worker-HASH-02",
            "worker-HASH-20260101",
            "worker-HASH-2-2",
            "worker-HASH-good",
            "old-worker-HASH",
            "kept-sha256-HASHHASH",
        ] {
            assert!(!is_build_tag("worker", &tag.replace("HASH", HASH)), "{tag}");
        }
    }
}
