//! Suggestions for misspelt names.

/// The name that `written` most likely stands for, if one is near enough. Case does not count.
pub fn nearest<'a>(written: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_ascii_lowercase();
    let similar = names.into_iter().filter(|name| name.len().abs_diff(written.len()) <= 2);
    let distance = |name: &str| strsim::osa_distance(&written, &name.to_ascii_lowercase());
    let (distance, name) = similar.map(|name| (distance(name), name)).min()?;
    (distance <= 2 && distance * 2 < name.len()).then_some(name)
}
