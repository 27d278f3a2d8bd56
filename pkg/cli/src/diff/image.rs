//! `machinist diff` of two images in registries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::ensure;
use machinist_image::{ImageFiles, ImagePair, Images, ListedEntry, ListedKind, Listing, Reference};
use serde_json::json;

use super::change::{self, Change, PoolDiff};
use super::reboot::{self, Policy};
use super::{Diff, nodes};
use crate::entries::{Body, Class, Entries, Subject};
use crate::progress::Meter;

/// The image that an argument names: it is no file, and has a host and a tag or a digest.
fn reference(argument: &str) -> Option<Reference> {
    let image = argument.parse::<Reference>().ok()?;
    let has_version = image.tag().is_some() || image.digest().is_some();
    (has_version && argument.contains('/') && !Path::new(argument).exists()).then_some(image)
}

/// The two images, unless neither argument names one.
pub(super) fn references(arguments: [&str; 2]) -> anyhow::Result<Option<[Reference; 2]>> {
    let [old, new] = arguments.map(reference);
    ensure!(
        old.is_some() == new.is_some(),
        "{} is no file, so it is taken for an image. An image can be compared only with another, \
         given with its tag or digest",
        arguments[usize::from(new.is_some())]
    );
    Ok(old.zip(new).map(Into::into))
}

pub(super) async fn compare(
    diff: &Diff,
    [old, new]: [Reference; 2],
) -> anyhow::Result<Vec<PoolDiff>> {
    let meter = Meter::new()?;
    let client = Images::new().client(diff.registry.settings()?)?.with_progress(meter.reporter());
    let remotes = [&diff.registry.remote(old)?, &diff.registry.remote(new)?];
    let pair = client.read_pair(remotes).await?;
    let ImagePair { architecture, images: [old, new], .. } = &pair;
    if old.reference.digest() == new.reference.digest() {
        return Ok(Vec::new());
    }
    let mut changes = change::between(&entries(old, new), &entries(new, old), diff.secrets);
    let lines = foundation_lines(&old.foundation, &new.foundation);
    let below = match (lines.is_empty(), old.base == new.base) {
        (true, _) => "The files below the config layer are the same",
        (false, true) => "The files below the config layer differ",
        (false, false) => "The base differs",
    };
    if !lines.is_empty() {
        let subject = Subject { class: Class::Foundation, name: String::new() };
        changes.push(Change { action: "changed", subject, is_hidden: false, lines });
    }
    let settings = match &diff.pool {
        Some(pool) => nodes::settings(&diff.connection, pool).await?,
        None => None,
    };
    let policy = settings.as_ref().map_or(Policy::Unknown, |it| Policy::Known(it.policy.as_ref()));
    Ok(vec![PoolDiff {
        pool: None,
        old: Some(old.reference.to_string()),
        new: Some(new.reference.to_string()),
        changes,
        verdict: format!("{below}. The files were compared for {architecture}."),
        disruption: reboot::between_images(&pair, policy),
    }])
}

/// What an image says of itself, and the entries of its config layer.
fn entries(image: &ImageFiles, other: &ImageFiles) -> Entries {
    let mut entries = Entries::default();
    // These repeat the base and the render, or are hashes.
    let is_shown = |name: &str| !name.starts_with("machinist.") && name != "baseOSContainerImage";
    let labels = BTreeMap::from_iter(image.labels.iter().filter(|(name, _)| is_shown(name)));
    let base = image.base.as_ref().map(Reference::to_string);
    entries.insert(Class::Image, "architectures", &json!(image.architectures));
    entries.insert(Class::Image, "base", &json!(base));
    entries.insert(Class::Image, "labels", &json!(labels));

    for (path, entry) in &image.config_layer.0 {
        let ListedEntry { kind, mode, owner, .. } = entry;
        let owner = Some(owner).filter(|owner| *owner != ListedEntry::ROOT);
        let (class, mut fields) = (Class::File, json!({"mode": mode, "owner": owner}));
        if !entry.attributes.is_empty() {
            fields["attributes"] = json!(attributes(entry));
        }
        match kind {
            // A layer lists each parent of its files.
            ListedKind::Directory if *mode == 0o755 && owner.is_none() => {}
            ListedKind::Directory => entries.insert(Class::Directory, path, &fields),
            ListedKind::Symlink(target) => {
                entries.insert(Class::Link, path, &json!({"target": target}))
            }
            ListedKind::Removed => {
                entries.insert(class, path, &json!({"removedFromTheBase": true}))
            }
            ListedKind::Special => entries.insert(class, path, &fields),
            ListedKind::File { contents: None, size, sha256 } => {
                fields["contents"] = json!({"bytes": size, "hash": hex::encode(sha256)});
                entries.insert(class, path, &fields);
            }
            ListedKind::File { contents: Some(bytes), .. } => {
                entries.insert(class, path, &fields);
                let subject = Subject { class, name: path.clone() };
                // Equal contents are never shown, so they need no copy.
                if other.config_layer.0.get(path).is_none_or(|it| it.kind != *kind) {
                    let bodies = &mut entries.0.entry(subject).or_default().bodies;
                    bodies.insert("contents".into(), Body::Bytes(bytes.to_vec()));
                }
            }
        }
    }
    entries
}

fn attributes(entry: &ListedEntry) -> Vec<String> {
    let lines = entry.attributes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| line.escape_ascii().to_string()).collect()
}

fn describe(entry: &ListedEntry) -> String {
    let ListedEntry { kind, mode, owner, .. } = entry;
    let text = match kind {
        ListedKind::Directory => format!("directory, {mode:04o}, {owner}"),
        ListedKind::File { size, .. } => format!("{size} bytes, {mode:04o}, {owner}"),
        ListedKind::Symlink(target) => format!("link to {target}"),
        ListedKind::Special | ListedKind::Removed => "special file".to_owned(),
    };
    [vec![text], attributes(entry)].concat().join(", ")
}

/// A line for each path that differs, and one for all of a directory that only one side has.
fn foundation_lines(old: &Listing, new: &Listing) -> Vec<String> {
    let (mut lines, mut covered) = (Vec::new(), BTreeSet::new());
    for path in BTreeSet::from_iter(old.0.keys().chain(new.0.keys())) {
        let [before, after] =
            [old, new].map(|side| side.0.get(path).filter(|it| it.kind != ListedKind::Removed));
        if before == after || covered.contains(path) {
            continue;
        }
        for (sign, side, entry, other) in [('-', old, before, new), ('+', new, after, old)] {
            let Some(entry) = entry else { continue };
            let mut line = format!("{sign}{path}: {}", describe(entry));
            let is_only_here = before.is_none() || after.is_none();
            if is_only_here
                && entry.kind == ListedKind::Directory
                && other.below(path).next().is_none()
            {
                line += &format!(", {} inside", side.below(path).count());
                covered.extend(side.below(path));
            } else if sign == '+' && before.map(describe) == after.map(describe) {
                line += ", other contents";
            }
            lines.push(line);
        }
    }
    lines
}
