//! The files of `/usr/lib/bootc/kargs.d`: the layer's own, and those that the foundation has.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::argument::{self, Argument};
use super::group::{self, Group};
use super::huge_pages::HugePages;
use super::{KargsError, bootc, check_length, line, parse, spell_arguments, texts};
use crate::contents::Contents;
use crate::index::Metadata;
use crate::tree::{Body, EntryRole, Tree};
use crate::{Inputs, LayerError, StepResult, Subject, about};

/// Where bootc looks for an image's arguments, in the files that end in `.toml`.
pub const DIRECTORY: &str = "/usr/lib/bootc/kargs.d";
const NAME: &str = "50-machinist.toml";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct KargsFile {
    kargs: Vec<String>,
    match_architectures: Option<Vec<String>>,
}

impl KargsFile {
    /// Gives `None` for a file that is meant for other architectures.
    fn parse(text: &str, architecture: &str) -> StepResult<Option<Self>> {
        let file: Self = toml::from_str(text)
            .map_err(|error| format!("bootc cannot read it: {}", error.message()))?;
        let names = file.match_architectures.as_ref();
        Ok(names.is_none_or(|names| names.iter().any(|it| it == architecture)).then_some(file))
    }

    fn arguments(&self) -> StepResult<Vec<Argument>> {
        argument::split(&self.kargs.join(" "))
    }
}

/// Another file of the directory, which applies to the image's architecture.
struct OtherFile {
    path: PathBuf,
    arguments: Vec<Argument>,
    architectures: Option<Vec<String>>,
}

impl From<KargsError> for LayerError {
    fn from(refusal: KargsError) -> Self {
        about("field", refusal.field)(refusal.cause)
    }
}

/// Writes the layer's file, even with no arguments. If the directory is missing, bootc keeps the
/// old arguments.
pub(crate) fn write(tree: &mut Tree, inputs: &Inputs) -> Result<(), LayerError> {
    let mut declared = parse(inputs.kernel_arguments)?;
    if inputs.spec["fips"] == true {
        declared.push(Argument::new("fips=1".into()));
    }
    for ignored in HugePages::read(&Group::HugePages.members(&declared)).1 {
        tree.warn(Subject::Field("kernelArguments".into()), format!(
            "kernelArguments: {} is left out, since the kernel would ignore it; give each valid \
             size once, followed by its count",
            ignored.text()
        ));
    }
    let spelled = match declared.is_empty() {
        true => Vec::new(),
        false => merge_with_others(tree, inputs.architecture, &declared)?,
    };
    let path = format!("{DIRECTORY}/{NAME}");
    tree.write(&path, 0o644, serialize(&spelled, None)).map_err(about("file", path))
}

/// Whether a file other than the layer's own gives hosts `argument`.
pub(crate) fn base_has(
    tree: &mut Tree,
    architecture: &str,
    argument: &str,
) -> Result<bool, LayerError> {
    let argument = Argument::new(argument.into());
    Ok(read_others(tree, architecture)?.iter().any(|file| file.arguments.contains(&argument)))
}

/// Moves the arguments that share a group with `declared` out of the base's files, and spells them
/// together with `declared`. If they stayed, they could end up last on a host, because of their
/// file's name or an update of the base.
fn merge_with_others(
    tree: &mut Tree,
    architecture: &str,
    declared: &[Argument],
) -> Result<Vec<Argument>, LayerError> {
    let groups = group::partition(declared);
    let is_shared = |argument: &Argument| {
        let group = Group::of(argument);
        groups.contains_key(&group) && !matches!(group, Group::AnyOrder(_))
    };
    let (mut taken, mut left, mut sources) = (Vec::new(), Vec::new(), Vec::new());
    for file in read_others(tree, architecture)? {
        let (shared, rest): (Vec<_>, Vec<_>) = file.arguments.into_iter().partition(is_shared);
        if !shared.is_empty() {
            let body = Body::File(serialize(&rest, file.architectures));
            tree.put(&file.path, body, Metadata::FILE, EntryRole::Explicit)
                .map_err(about("file", file.path.display()))?;
            sources.push(file.path.display().to_string());
        }
        taken.extend(shared);
        left.extend(rest);
    }
    let taken = group::partition(&bootc::install(&taken));
    let mut merged: Vec<_> =
        taken.iter().flat_map(|(group, base)| group.merge(base, &groups[group])).collect();
    merged.extend(declared.iter().filter(|it| !taken.contains_key(&Group::of(it))).cloned());
    let spelled = spell_arguments(&merged)?;
    check_length(&[&*left, &spelled].concat())?;

    // Check the update from the base itself, which a host often runs before its first image.
    for (group, base) in &taken {
        let wanted = group.members(&spelled);
        if let Some(got) = group.misordered(base, &wanted) {
            let (base, got, wanted) = (line(base), line(&got), line(&wanted));
            return Err(KargsError::new(format!(
                "{} sets `{base}`, which bootc does not reorder, so a host that runs the base \
                 would get `{got}` instead of `{wanted}`. Use a base without these arguments, or \
                 leave them out of kernelArguments",
                sources.join(" with ")
            ))
            .into());
        }
    }
    Ok(spelled)
}

/// Reads every file but the layer's own, in bootc's order.
fn read_others(tree: &mut Tree, architecture: &str) -> Result<Vec<OtherFile>, LayerError> {
    let directory = tree.follow(DIRECTORY).map_err(about("directory", DIRECTORY))?;
    let mut files = Vec::new();
    for path in tree.list(&directory) {
        if path.extension().is_some_and(|it| it == "toml") && !path.ends_with(NAME) {
            files.extend(read(tree, &path, architecture).map_err(about("file", path.display()))?);
        }
    }
    Ok(files)
}

fn read(tree: &mut Tree, path: &Path, architecture: &str) -> StepResult<Option<OtherFile>> {
    let text = tree.text(path)?;
    // A file reads as empty until its contents have been supplied.
    if text.is_empty() {
        return Ok(None);
    }
    // bootc uses Rust's names for architectures.
    let architecture = match architecture {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        "ppc64le" => "powerpc64",
        other => other,
    };
    let Some(file) = KargsFile::parse(&text, architecture)? else { return Ok(None) };
    let (arguments, architectures) = (file.arguments()?, file.match_architectures);
    Ok(Some(OtherFile { path: path.into(), arguments, architectures }))
}

/// The arguments of a file of [`DIRECTORY`] that a host's `command_line` lacks. `architecture` is
/// Rust's name for the host's.
pub fn missing(file: &str, architecture: &str, command_line: &str) -> Result<Vec<String>, String> {
    let Some(file) = KargsFile::parse(file, architecture)? else { return Ok(Vec::new()) };
    let present: Vec<_> =
        argument::words(command_line).map(|it| Argument::new(it.into())).collect();
    let mut arguments = file.arguments()?;
    arguments.retain(|argument| !present.contains(argument));
    Ok(texts(&arguments))
}

/// The arguments that an image's config layer holds. `read` gives the text of a path in the image.
pub fn of_image(read: impl FnOnce(&str) -> Option<String>) -> Option<Vec<String>> {
    Some(KargsFile::parse(&read(&format!("{DIRECTORY}/{NAME}"))?, "").ok()??.kargs)
}

/// Writes the TOML by hand, because an image's digest must not depend on a crate's choice of
/// quotes.
fn serialize(arguments: &[Argument], architectures: Option<Vec<String>>) -> Contents {
    // Without control characters, a JSON string is a TOML string.
    let array = |items: Vec<String>| {
        let quoted: Vec<_> = items.iter().map(|item| serde_json::json!(item).to_string()).collect();
        format!("[{}]", quoted.join(", "))
    };
    let mut text = format!("kargs = {}\n", array(texts(arguments)));
    text.extend(architectures.map(|names| format!("match-architectures = {}\n", array(names))));
    Contents::of(text)
}
