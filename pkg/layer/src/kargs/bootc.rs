//! What bootc 1.16.9 does with an image's arguments. ostree stores the result unchanged.

use std::collections::HashSet;

use super::argument::Argument;

/// The command line of a host that is installed from `image`: only the first of each repeat stays.
pub(super) fn install(image: &[Argument]) -> Vec<Argument> {
    update(&[], &[], image)
}

/// The command line after an update. What left the image is removed, and what is new is appended.
pub(super) fn update(host: &[Argument], from: &[Argument], to: &[Argument]) -> Vec<Argument> {
    let (old, new): (HashSet<_>, HashSet<_>) = (from.iter().collect(), to.iter().collect());
    let kept = host.iter().filter(|argument| new.contains(argument) || !old.contains(argument));
    let mut present: HashSet<_> = kept.clone().collect();
    let added = to.iter().filter(|argument| !old.contains(argument) && present.insert(argument));
    kept.chain(added).cloned().collect()
}

/// The command line of a host that is installed from one image, and then updated to another.
pub(super) fn switch(from: &[Argument], to: &[Argument]) -> Vec<Argument> {
    update(&install(from), from, to)
}
