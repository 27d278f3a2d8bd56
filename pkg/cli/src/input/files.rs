//! `-f`: finds the files that kubectl would read, and the objects of our kinds in them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use machinist_yaml::{Document, MAX_BYTES};
use walkdir::WalkDir;

use super::{Manifests, Origin};
use crate::finding::{Finding, Report};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const NOTHING_FOUND: &str = "the files hold no MachineConfig; in a folder, .yaml, .yml and .json files are read, and subfolders with -R";
const URL: &str = "URLs are not read: pipe the file in, with `curl URL | machinist … -f -`";
pub(super) const TRANSPILE: &str =
    "this is Butane source: transpile it first, with `butane FILE.bu -o FILE.yaml`";

/// Files, folders, and `-` for stdin.
#[derive(Debug, Clone, Default)]
pub struct Files {
    pub paths: Vec<PathBuf>,
    /// Whether folders inside folders are read.
    pub recursive: bool,
}

impl Files {
    pub(crate) fn load(&self, report: &mut Report) -> Manifests {
        let mut loader = Loader { manifests: Manifests::default(), report, in_folder: false };
        for path in &self.paths {
            loader.in_folder = path != Path::new("-") && path.is_dir();
            if loader.in_folder { loader.folder(path, self.recursive) } else { loader.file(path) }
        }
        if loader.manifests.0.is_empty() && loader.report.errors.is_empty() {
            loader.report.errors.push(Finding::new(NOTHING_FOUND));
        }
        loader.manifests
    }
}

pub(super) struct Loader<'a> {
    pub(super) manifests: Manifests,
    pub(super) report: &'a mut Report,
    /// A folder may hold anything. A file that the user named must hold Kubernetes objects.
    pub(super) in_folder: bool,
}

impl Loader<'_> {
    fn folder(&mut self, folder: &Path, recursive: bool) {
        let depth = if recursive { usize::MAX } else { 1 };
        for entry in WalkDir::new(folder).max_depth(depth).sort_by_file_name() {
            let path = match entry {
                Ok(entry) => entry.into_path(),
                Err(error) => {
                    self.report.errors.push(Finding::new(error));
                    continue;
                }
            };
            match path.extension().and_then(OsStr::to_str) {
                Some(extension) if EXTENSIONS.contains(&extension) && !path.is_dir() => {
                    self.file(&path)
                }
                Some("bu" | "butane")
                    if !EXTENSIONS.iter().any(|other| path.with_extension(other).exists()) =>
                {
                    self.report.warnings.push(Finding::in_file(
                        &path.to_string_lossy(),
                        None,
                        TRANSPILE,
                    ));
                }
                _ => {}
            }
        }
    }

    fn file(&mut self, path: &Path) {
        let (file, bytes): (Arc<str>, _) = match path.to_string_lossy().as_ref() {
            "-" => ("<stdin>".into(), read_bounded(io::stdin())),
            // A URL may hold a login, so it is not repeated.
            name if name.starts_with("https://") || name.starts_with("http://") => {
                return self.report.errors.push(Finding::new(URL));
            }
            name => (name.into(), File::open(path).and_then(read_bounded)),
        };
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => return self.report.errors.push(Finding::in_file(&file, None, error)),
        };
        for document in machinist_yaml::read_each(&bytes) {
            match document {
                Ok(document) => self.document(&file, document),
                Err(error) => {
                    self.report.errors.push(Finding::in_file(&file, Some(error.line), error.cause));
                }
            }
        }
    }

    fn document(&mut self, file: &Arc<str>, mut document: Document) {
        let value = document.value.take();
        let origin =
            Origin { file: file.clone(), document: Arc::new(document), prefix: String::new() };
        if self.object(value, &origin) {
            for (line, key) in &origin.document.repeated_keys {
                let cause = format!("{key} is repeated, and only this last one counts");
                self.report.warnings.push(Finding::in_file(file, Some(*line), cause));
            }
        }
    }
}

/// Stops one byte past the limit, which the YAML reader then reports.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
