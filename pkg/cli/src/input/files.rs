//! `-f`: finds the files to read, and the objects in them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use machinist_yaml::{Document, MAX_BYTES};
use walkdir::WalkDir;

use super::butane::{self, Preference, Translated};
use super::files_dir::FilesDir;
use super::{FileObject, documents, kustomization};
use crate::finding::{Finding, Report};

const EXTENSIONS: [&str; 5] = ["bu", "butane", "json", "yaml", "yml"];
const URL: &str = "URLs are not read: pipe the file in, with `curl URL | machinist … -f -`";

/// The files and folders that a command reads.
#[derive(Debug, Clone, Default)]
pub struct Files {
    /// Files, folders, and `-` for stdin.
    pub paths: Vec<PathBuf>,
    /// Whether folders inside folders are read.
    pub recursive: bool,
    /// The folder of the local files that Butane names. By default it is the Butane file's own.
    pub files_dir: Option<PathBuf>,
}

impl Files {
    /// Every object, of any kind. Lists are flattened, and Butane is translated.
    pub(crate) fn objects(&self, report: &mut Report) -> Vec<FileObject> {
        self.read(Preference::Output, report)
    }

    pub(super) fn read(&self, preference: Preference, report: &mut Report) -> Vec<FileObject> {
        let mut objects = Vec::new();
        for path in &self.paths {
            let mut reader = Reader {
                files: self,
                report,
                objects: Vec::new(),
                translated: Vec::new(),
                following: Vec::new(),
                followed: HashSet::new(),
            };
            if path != Path::new("-") && path.is_dir() {
                reader.folder(path);
            } else if kustomization::is_named_so(path) {
                reader.kustomization(path);
            } else {
                reader.file(path, Listing::Named);
            }
            let Reader { objects: mut found, translated, .. } = reader;
            butane::add_translated(&mut found, translated, preference, report);
            objects.append(&mut found);
        }
        objects
    }
}

/// How a file came to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    /// The user or a kustomization named it, so it must hold Kubernetes objects.
    Named,
    /// It lies in a folder, which may hold anything.
    Found,
}

/// Reads one of the paths.
struct Reader<'a> {
    files: &'a Files,
    report: &'a mut Report,
    objects: Vec<FileObject>,
    translated: Vec<Translated>,
    /// The kustomizations that are being read, outermost first.
    following: Vec<PathBuf>,
    followed: HashSet<PathBuf>,
}

impl Reader<'_> {
    fn folder(&mut self, folder: &Path) {
        if let Some(file) = kustomization::in_folder(folder) {
            return self.kustomization(&file);
        }
        for entry in WalkDir::new(folder).min_depth(1).max_depth(1).sort_by_file_name() {
            match entry {
                Err(error) => self.report.errors.push(Finding::new(error)),
                Ok(entry) if entry.file_type().is_dir() => {
                    if self.files.recursive {
                        self.folder(entry.path());
                    }
                }
                Ok(entry) => {
                    let extension = entry.path().extension().and_then(OsStr::to_str);
                    if extension.is_some_and(|it| EXTENSIONS.contains(&it))
                        && !entry.path().is_dir()
                    {
                        self.file(entry.path(), Listing::Found);
                    }
                }
            }
        }
    }

    fn kustomization(&mut self, path: &Path) {
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if self.following.contains(&identity) {
            let cause = "this kustomization includes itself";
            return self.report.errors.push(Finding::in_file(&path.to_string_lossy(), None, cause));
        }
        if !self.followed.insert(identity.clone()) {
            return;
        }
        let (_, documents) = self.documents(path);
        let resources = kustomization::resources(path, &documents, self.report);
        self.following.push(identity);
        for resource in resources {
            if kustomization::is_named_so(&resource) {
                self.kustomization(&resource);
            } else {
                let earlier = self.objects.len();
                self.file(&resource, Listing::Named);
                let listed = self.objects.split_off(earlier);
                self.objects.extend(listed.into_iter().filter(kustomization::is_in_output));
            }
        }
        self.following.pop();
    }

    fn file(&mut self, path: &Path, listing: Listing) {
        let (file, documents) = self.documents(path);
        let own_folder = (path != Path::new("-")).then(|| folder_of(path));
        let mut files_dir = FilesDir::new(self.files.files_dir.as_deref().or(own_folder));
        for document in documents {
            let root = document.root();
            if !machinist_butane::is_butane(root) {
                if listing == Listing::Named || documents::may_be_meant(root) {
                    documents::flatten(&file, document, &mut self.objects, self.report);
                }
            } else if listing == Listing::Named || machinist_butane::is_openshift(root) {
                self.translated.push(butane::translate(&file, root, &mut files_dir));
            } else {
                let cause =
                    "passed over, since only Butane's openshift variant gives a MachineConfig";
                self.report.warnings.push(Finding::in_file(&file, Some(root.line()), cause));
            }
        }
    }

    /// The name to show for a file, and those of its documents that can be read.
    fn documents(&mut self, path: &Path) -> (Arc<str>, Vec<Document>) {
        let (file, bytes): (Arc<str>, _) = match path.to_string_lossy().as_ref() {
            "-" => ("<stdin>".into(), read_bounded(io::stdin())),
            // A URL may hold a login, so it is not repeated.
            name if name.starts_with("https://") || name.starts_with("http://") => {
                self.report.errors.push(Finding::new(URL));
                return Default::default();
            }
            name => (name.into(), File::open(path).and_then(read_bounded)),
        };
        let errors = &mut self.report.errors;
        let bytes = bytes.map_err(|error| errors.push(Finding::in_file(&file, None, error)));
        let documents = machinist_yaml::read_each(&bytes.unwrap_or_default()).into_iter();
        let mut report = |error: machinist_yaml::Error| {
            errors.push(Finding::in_file(&file, Some(error.line), error.cause));
        };
        let documents = documents.filter_map(|each| each.map_err(&mut report).ok()).collect();
        (file, documents)
    }
}

/// The folder that holds a file, which is `.` for a bare name.
fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Stops one byte past the limit, which the YAML reader then reports.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
