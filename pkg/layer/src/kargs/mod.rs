//! Kernel arguments: how to spell them, so that a host gets what the declared list means.
//!
//! bootc treats an image's arguments as a set: it drops repeats, and an update appends new
//! arguments after the unchanged ones. The kernel reads them in order. [`spell`] therefore writes
//! order-dependent arguments so that bootc replaces them together. [`check_updates`] finds the
//! updates that would still give a wrong order.
//!
//! ```
//! use machinist_layer::kargs;
//!
//! let declared = ["nosmt hugepagesz=1G hugepages=4".to_owned()];
//! assert_eq!(kargs::spell(&declared)?, ["nosmt", "hugepagesz=1G", "hugepages=0004"]);
//! # Ok::<(), kargs::KargsError>(())
//! ```

mod argument;
mod bootc;
mod console;
mod files;
mod group;
mod huge_pages;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use argument::Argument;
pub use files::{DIRECTORY, missing, of_image};
pub(crate) use files::{base_has, write};
use group::Group;

/// The kernel cuts its command line off after 2,048 bytes on most architectures. The boot loader
/// and the installer need the rest.
const MAX_BYTES: usize = 1700;

/// Why hosts cannot get the declared arguments. The message says what to do instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct KargsError {
    field: String,
    cause: String,
}

impl KargsError {
    fn new(cause: String) -> Self {
        Self { field: "kernelArguments".into(), cause }
    }
}

/// The arguments that an image holds for `declared`, which is `spec.kernelArguments`.
pub fn spell(declared: &[String]) -> Result<Vec<String>, KargsError> {
    Ok(texts(&spell_arguments(&parse(declared)?)?))
}

/// The arguments as they were declared, which is how images of the first release hold them.
pub fn literal(declared: &[String]) -> Result<Vec<String>, KargsError> {
    Ok(texts(&parse(declared)?))
}

/// Checks that a host gets what `declared` means, whichever earlier image it updates from.
///
/// Each item of `history` is the name of an object, such as `MachineOSBuild worker-ab12`, and the
/// arguments of an image that it records. A refusal tells the user which objects to delete, once
/// no node runs their images.
pub fn check_updates(
    history: &[(String, Vec<String>)],
    declared: &[String],
) -> Result<(), KargsError> {
    let spelled = spell_arguments(&parse(declared)?)?;
    let history = history.iter().map(|(name, held)| Ok((name.as_str(), parse(held)?)));
    let history = history.collect::<Result<Vec<_>, KargsError>>()?;
    let (mut obstacles, mut withheld, mut example) = (BTreeSet::new(), Vec::new(), None);
    for (group, wanted) in group::partition(&spelled) {
        for (name, held) in &history {
            if let Some(got) = group.misordered(held, &wanted) {
                obstacles.insert(*name);
                example.get_or_insert((*name, line(&got), line(&wanted)));
            }
        }
        // bootc appends, so a host that has a prefix of the list can update to the whole list.
        let is_reachable = |&length: &usize| {
            history.iter().all(|(_, held)| group.misordered(held, &wanted[..length]).is_none())
        };
        let reachable = (0..=wanted.len()).rev().find(is_reachable).unwrap_or_default();
        withheld.extend_from_slice(&wanted[reachable..]);
    }
    let Some((name, got, wanted)) = example else { return Ok(()) };
    Err(KargsError::new(format!(
        "bootc does not reorder the arguments that a host already has, so an update from an \
         image that {name} records would give `{got}` instead of `{wanted}`. If only one of these values \
         counts, declare only that value. Otherwise: (1) remove `{}`, (2) wait until every node \
         runs the resulting image, (3) delete {}, (4) put back what you removed",
        line(&withheld),
        Vec::from_iter(obstacles).join(", "),
    )))
}

/// What a host would get, and what it should, if bootc misorders an update between two images that
/// hold these arguments. An update that is right in one direction can be wrong in the other.
///
/// ```
/// use machinist_layer::kargs::misordered;
///
/// let (both, last) = (["a=1 a=2".to_owned()], ["a=2".to_owned()]);
/// assert_eq!(misordered(&both, &last), None);
/// assert_eq!(misordered(&last, &both), Some(("a=2 a=1".into(), "a=1 a=2".into())));
/// ```
pub fn misordered(from: &[String], to: &[String]) -> Option<(String, String)> {
    let (from, to) = (parse(from).ok()?, parse(to).ok()?);
    group::partition(&bootc::install(&to))
        .into_iter()
        .find_map(|(group, wanted)| Some((line(&group.misordered(&from, &wanted)?), line(&wanted))))
}

fn parse(items: &[String]) -> Result<Vec<Argument>, KargsError> {
    let mut arguments = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let refuse = |cause| KargsError { field: format!("kernelArguments[{index}]"), cause };
        arguments.extend(argument::split(item).map_err(refuse)?);
    }
    Ok(arguments)
}

/// Spells each group, and keeps the arguments in their declared places where possible.
fn spell_arguments(declared: &[Argument]) -> Result<Vec<Argument>, KargsError> {
    if declared.iter().any(|argument| argument.text() == "--") {
        return Err(KargsError::new(
            "the kernel stops reading at `--`, and bootc adds later arguments after it; remove it"
                .into(),
        ));
    }
    let mut spellings = group::partition(declared);
    for (group, members) in &mut spellings {
        *members = group.spell(members);
        members.reverse();
    }
    let mut spelled = Vec::new();
    for group in declared.iter().map(Group::of) {
        let Some(members) = spellings.get_mut(&group) else { continue };
        match group {
            Group::HugePages | Group::Console => spelled.extend(members.drain(..).rev()),
            _ => spelled.extend(members.pop()),
        }
    }
    check_length(&spelled)?;
    Ok(spelled)
}

fn check_length(arguments: &[Argument]) -> Result<(), KargsError> {
    match line(arguments).len() {
        ..=MAX_BYTES => Ok(()),
        length => Err(KargsError::new(format!(
            "the image's arguments take {length} bytes, and the kernel would cut off those past \
             {MAX_BYTES}; move module options to /etc/modprobe.d"
        ))),
    }
}

fn texts(arguments: &[Argument]) -> Vec<String> {
    arguments.iter().map(|argument| argument.text().to_owned()).collect()
}

fn line(arguments: &[Argument]) -> String {
    texts(arguments).join(" ")
}
