//! The keys of an auth file, and the images that each covers.

use crate::{
    Reference,
    reference::{canonical_host, split_port},
};

/// Turns a key such as `https://index.docker.io/v1/` into `host[/path]`.
pub(super) fn canonical_key(key: &str) -> String {
    let (is_url, key) = key.split_once("://").map_or((false, key), |(_, rest)| (true, rest));
    let key = key.rsplit_once('@').map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) if is_url || rest.is_empty() => rest,
        _ => path,
    };
    let host = canonical_host(host);
    if path.is_empty() { host } else { format!("{host}/{path}") }
}

pub(super) fn covers(key: &str, reference: &Reference) -> bool {
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    covers_host(host, reference.registry()) && covers_path(path, reference.repository())
}

pub(super) fn covers_path(path: &str, repository: &str) -> bool {
    let below = |rest: &str| path.is_empty() || rest.is_empty() || rest.starts_with('/');
    repository.strip_prefix(path).is_some_and(below)
}

/// Matches a host as the kubelet does: `*` stands for any part of one label, and the ports must be
/// equal.
pub(super) fn covers_host(pattern: &str, host: &str) -> bool {
    let [(pattern, wanted_port), (host, port)] =
        [pattern, host].map(|text| split_port(text).unwrap_or((text, "443")));
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| matches(pattern, label))
}

fn matches(pattern: &str, label: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == label };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = label.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| {
        middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
    })
    .is_some()
}
