//! Image references, as Docker and Podman read them.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use crate::{Digest, Error, Result};

pub(crate) const DOCKER_HUB: &str = "docker.io";
pub(crate) const DOCKER_HUB_API: &str = "registry-1.docker.io";
const MAX_NAME_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

/// `[host[:port]/]path[:tag][@digest]`. Without a host it names an image on Docker Hub.
///
/// ```
/// let reference: machinist_registry::Reference = "fedora:42".parse()?;
/// assert_eq!(reference.to_string(), "docker.io/library/fedora:42");
/// # Ok::<(), machinist_registry::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reference {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

impl Reference {
    /// The host, with its port if it has one.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// `registry/repository`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The tag, if one was written.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The digest, which wins over a tag.
    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    /// `name:tag`, without a digest.
    pub fn with_tag(&self, tag: &str) -> Result<Self> {
        check_tag(tag).map_err(|error| error.context(format!("invalid tag {tag:?}")))?;
        Ok(Self { tag: Some(tag.to_owned()), digest: None, ..self.clone() })
    }

    /// `name@digest`, without a tag.
    pub fn with_digest(&self, digest: Digest) -> Self {
        Self { tag: None, digest: Some(digest), ..self.clone() }
    }

    /// The digest, or else the tag, or else `latest`.
    pub fn version(&self) -> &str {
        self.digest.as_ref().map(Digest::as_str).or(self.tag()).unwrap_or("latest")
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The error must not quote the text, which may be `user:password@host/path`.
        if text.rsplit_once('@').is_some_and(|(_, rest)| rest.contains('/')) {
            return Err(Error::invalid("invalid image reference: only a digest may follow @"));
        }
        parse(text).map_err(|error| {
            error.context(format!(
                "invalid image reference \"{:.300}\"",
                text.escape_debug().to_string()
            ))
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        self.digest.as_ref().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

fn parse(text: &str) -> Result<Reference> {
    if text.contains("://") {
        return Err(Error::invalid("leave out the scheme"));
    }
    let (rest, digest) = match text.split_once('@') {
        Some((rest, digest)) => (rest, Some(digest.parse()?)),
        None => (text, None),
    };
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    tag.map(check_tag).transpose()?;
    let (host, path) = name
        .split_once('/')
        .filter(|(first, _)| looks_like_host(first))
        .unwrap_or((DOCKER_HUB, name));
    if !is_host(host) {
        return Err(Error::invalid(
            "the registry must be a host name or address, with an optional port",
        ));
    }
    if !path.split('/').all(is_path_component) {
        return Err(Error::invalid(
            "the repository must be lower-case letters and digits, joined by / . _ or -",
        ));
    }
    let registry = canonical_host(host);
    let official = registry == DOCKER_HUB && !path.contains('/');
    let repository = if official { format!("library/{path}") } else { path.to_owned() };
    if repository.len() > MAX_NAME_LENGTH {
        return Err(Error::invalid(format!(
            "the repository is longer than {MAX_NAME_LENGTH} characters"
        )));
    }
    Ok(Reference { registry, repository, tag: tag.map(str::to_owned), digest })
}

/// One spelling for each registry.
pub(crate) fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | DOCKER_HUB_API => DOCKER_HUB.to_owned(),
        // Keep the capitals: they are all that tells a one-word host from a Docker Hub user.
        lower if !looks_like_host(lower) => host.to_owned(),
        lower => lower.to_owned(),
    }
}

pub(crate) fn looks_like_host(component: &str) -> bool {
    component == "localhost"
        || component.contains(|c: char| matches!(c, '.' | ':') || c.is_ascii_uppercase())
}

/// Splits `host:port`. The colons of an IPv6 address in brackets mark no port.
pub(crate) fn split_port(text: &str) -> Option<(&str, &str)> {
    if text.ends_with(']') { None } else { text.rsplit_once(':') }
}

fn is_host(text: &str) -> bool {
    let (host, port) = split_port(text).unwrap_or((text, "443"));
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let valid_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.len() <= MAX_NAME_LENGTH && host.split('.').all(is_label),
    };
    valid_host && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

fn is_path_component(component: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator =
        |run: &str| matches!(run, "." | "_" | "__") || run.bytes().all(|byte| byte == b'-');
    component.starts_with(is_word)
        && component.ends_with(is_word)
        && component.split(is_word).all(is_separator)
}

/// Fails unless `tag` is a valid tag.
pub fn check_tag(tag: &str) -> Result<()> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if tag.len() <= MAX_TAG_LENGTH
        && tag.starts_with(is_word)
        && tag.chars().all(|c| is_word(c) || c == '.' || c == '-')
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a tag is 1 to {MAX_TAG_LENGTH} letters, digits, _ . or -, and starts with neither . nor -"
    )))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn valid_references_are_completed() {
        let digest = Digest::of(b"");
        for (text, full) in [
            ("fedora", "docker.io/library/fedora"),
            ("fedora:42", "docker.io/library/fedora:42"),
            ("user/os", "docker.io/user/os"),
            ("index.docker.io/os", "docker.io/library/os"),
            ("localhost/os", "localhost/os"),
            ("localhost:5000/os", "localhost:5000/os"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("Registry/os", "Registry/os"),
            ("Host.Example/os", "host.example/os"),
            ("host.example/a/b/c:V_1.0-x", "host.example/a/b/c:V_1.0-x"),
            ("[::1]:5000/a__b/c---d.e", "[::1]:5000/a__b/c---d.e"),
            ("[fd00::1]/os", "[fd00::1]/os"),
            (&format!("10.0.0.1/os:v1@{digest}"), &format!("10.0.0.1/os:v1@{digest}")),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn invalid_references_say_why() {
        for (text, cause) in [
            ("", "repository"),
            ("host.example/OS", "lower-case"),
            ("host.example/a/../b", "repository"),
            ("host.example/a___b", "repository"),
            ("host.example/os ", "repository"),
            ("host.example/os:", "tag"),
            ("host.example/os:-x", "tag"),
            ("host.example/os:a?b", "tag"),
            ("host.example:99999/os", "port"),
            ("-host.example/os", "host name"),
            ("host.example/os@sha256:abc", "64 lower-case"),
            ("docker://host.example/os", "scheme"),
            ("me:hunter2@host.example/os", "only a digest"),
            (&format!("host.example/{}", "a".repeat(256)), "longer"),
        ] {
            let message = text.parse::<Reference>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
        }
    }

    #[test]
    fn the_digest_wins_and_latest_is_the_default() {
        let digest = Digest::of(b"");
        for (text, version) in
            [("os", "latest"), ("os:v1", "v1"), (&format!("os:v1@{digest}"), digest.as_str())]
        {
            assert_eq!(text.parse::<Reference>().unwrap().version(), version);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(4000) })]

        #[test]
        fn what_parses_prints_the_same_image(text in "[aB1]{1,3}[.:/_é-]?[a1]{0,2}(/[a1._-]{1,3}){0,2}(:[aB.]{0,2})?") {
            if let Ok(reference) = text.parse::<Reference>() {
                prop_assert_eq!(reference.to_string().parse::<Reference>().unwrap(), reference);
            }
        }
    }
}
