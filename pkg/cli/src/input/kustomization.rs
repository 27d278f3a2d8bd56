//! Kustomizations. One that only lists local resources is followed, and any other is left to kubectl.

use std::path::{Path, PathBuf};

use machinist_yaml::{Document, Node};

use super::FileObject;
use crate::finding::{Finding, Report};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";

pub(super) fn is_named_so(file: &Path) -> bool {
    FILE_NAMES.iter().any(|name| file.ends_with(name))
}

pub(super) fn in_folder(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// Kustomize leaves out the objects that are marked as being for its own use.
pub(super) fn is_in_output(object: &FileObject) -> bool {
    let mark = object.value_at(&["metadata", "annotations", LOCAL_CONFIG]);
    mark.is_null() || mark == "false"
}

/// The files that a kustomization lists, with the kustomization of each folder that it lists.
/// There are none if it does anything else, which is reported.
pub(super) fn resources(file: &Path, documents: &[Document], report: &mut Report) -> Vec<PathBuf> {
    let folder = file.parent().unwrap_or(file);
    let listed = match documents {
        [] => Ok(Vec::new()),
        [only] => listed(folder, only.root()),
        [_, second, ..] => Err((second.root().line(), "it has a second document".to_owned())),
    };
    listed.unwrap_or_else(|(line, cause)| {
        let cause = format!(
            "{cause}. machinist follows a kustomization only if it just lists local resources; \
             for others, run `kubectl kustomize {} | machinist … -f -`",
            shell_word(folder)
        );
        report.errors.push(Finding::in_file(&file.to_string_lossy(), Some(line), cause));
        Vec::new()
    })
}

/// The error is a line and a cause.
fn listed(folder: &Path, kustomization: Node) -> Result<Vec<PathBuf>, (usize, String)> {
    if !kustomization.is_mapping() {
        return Err((kustomization.line(), "it is not a mapping".to_owned()));
    }
    let mut files = Vec::new();
    // Kustomize reads `resources` before `bases`.
    for (key, value) in kustomization.entries().into_iter().rev() {
        let is_empty = value.is_null() || (value.as_written().is_none() && value.size().nodes == 1);
        match (key.as_ref(), value.items()) {
            ("apiVersion" | "metadata", _) => {}
            ("kind", _) if value.as_str() == Some("Kustomization") => {}
            _ if is_empty => {}
            ("resources" | "bases", Some(items)) => {
                for item in items {
                    files.push(resource(folder, item).map_err(|cause| (item.line(), cause))?);
                }
            }
            _ => return Err((value.line(), format!("{key} needs kustomize"))),
        }
    }
    Ok(files)
}

fn resource(folder: &Path, item: Node) -> Result<PathBuf, String> {
    let name = item.as_written().unwrap_or_default();
    // Joining to `.` keeps a file named `-` from standing for stdin.
    let path = if name == "-" { folder.join(".") } else { folder.to_owned() }.join(name);
    if path.is_file() {
        Ok(path)
    } else if path.is_dir() {
        in_folder(&path).ok_or_else(|| format!("the folder {name} has no kustomization"))
    } else {
        // A URL may hold a login, so the name is not repeated.
        Err("this resource is no local file or folder".to_owned())
    }
}

fn shell_word(folder: &Path) -> String {
    let text = folder.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    match text.as_ref() {
        "" => ".".to_owned(),
        plain if is_plain => plain.to_owned(),
        other => format!("'{}'", other.replace('\'', r"'\''")),
    }
}
