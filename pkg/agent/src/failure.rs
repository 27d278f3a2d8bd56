//! Why an attempt failed, in words that are fit for a status.

use machinist_api::node::Cause;
use serde::{Deserialize, Serialize};

const MAX_MESSAGE_CHARACTERS: usize = 1000;
const HIDDEN: &str = "REDACTED";
const KEYS: [&str; 6] = ["password=", "token=", "secret=", "auth\":", "token\":", "password\":"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) is_image_at_fault: bool,
}

impl Failure {
    pub(crate) fn new(reason: &str, message: impl AsRef<str>) -> Self {
        cause(reason, message).into()
    }

    /// A failure that other nodes would have too, so that the pool must halt.
    pub(crate) fn of_image(reason: &str, message: impl AsRef<str>) -> Self {
        Self { cause: cause(reason, message), is_image_at_fault: true }
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, is_image_at_fault: false }
    }
}

/// The message may hold what a program printed: see [`presentable`].
pub(crate) fn cause(reason: &str, message: impl AsRef<str>) -> Cause {
    Cause { reason: reason.into(), message: presentable(message.as_ref()) }
}

/// One line of bounded length, without credentials. A long text loses its middle, since a chain of
/// errors ends with the cause.
pub(crate) fn presentable(text: &str) -> String {
    let mut words = Vec::new();
    let mut is_credential = false;
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()) {
        if word.is_empty() {
            continue;
        }
        words.push(if is_credential { HIDDEN.into() } else { without_credentials(word) });
        let lower = word.to_ascii_lowercase();
        is_credential = KEYS.iter().any(|key| lower.ends_with(key))
            || word.ends_with("Bearer")
            || word.ends_with("Basic");
    }
    let line: Vec<char> = words.join(" ").chars().collect();
    if line.len() <= MAX_MESSAGE_CHARACTERS {
        return String::from_iter(line);
    }
    let half = MAX_MESSAGE_CHARACTERS / 2;
    line[..half - 1].iter().chain(&['…']).chain(&line[line.len() - half..]).collect()
}

/// Registries redirect to URLs whose query is a signature, and a proxy's URL may have a login.
fn without_credentials(word: &str) -> String {
    if let Some((scheme, rest)) = word.split_once("://") {
        // A password may hold any character. Only an image's digest follows an `@` otherwise.
        let is_login = |at: &usize| !rest[*at..].starts_with("@sha256:");
        let start =
            rest.rmatch_indices('@').map(|(at, _)| at).find(is_login).map_or(0, |at| at + 1);
        return match rest.find('?') {
            Some(query) => format!("{scheme}://{}?…", rest.get(start..query).unwrap_or_default()),
            None => format!("{scheme}://{}", &rest[start..]),
        };
    }
    let lower = word.to_ascii_lowercase();
    match KEYS.iter().filter_map(|key| Some(lower.find(key)? + key.len())).min() {
        Some(value) if value < word.len() => format!("{}{HIDDEN}", &word[..value]),
        _ => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_and_names_stay() {
        for (text, expected) in [
            ("proxy http://me:hunter2@proxy:3128 refused", "proxy http://proxy:3128 refused"),
            ("Get \"https://cdn/b?Signature=hunter2\": EOF", "Get \"https://cdn/b?… EOF"),
            ("Authorization: Bearer hunter2 was sent", "Authorization: Bearer REDACTED was sent"),
            ("got {\"auth\":\"hunter2\"}", "got {\"auth\":REDACTED"),
            ("got \"Auth\": \"hunter2\" here", "got \"Auth\": REDACTED here"),
            ("parse http://me:hun/ter@2@shared:3128", "parse http://shared:3128"),
            ("https://cdn/b?user=a@b&key=hunter2", "https://?…"),
            ("bad access_token=hunter2", "bad access_token=REDACTED"),
            ("docker://r.example/os@sha256:ab: gone", "docker://r.example/os@sha256:ab: gone"),
            ("one\n\ttwo\u{0}", "one two"),
        ] {
            assert_eq!(presentable(text), expected);
        }
    }

    #[test]
    fn a_long_text_keeps_its_start_and_its_cause() {
        let line = presentable(&format!("Switching: {} no space left", "é".repeat(5000)));
        assert_eq!(line.chars().count(), MAX_MESSAGE_CHARACTERS);
        assert!(line.starts_with("Switching: é") && line.ends_with("é no space left"), "{line}");
    }
}
