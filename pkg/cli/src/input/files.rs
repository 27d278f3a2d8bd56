//! `-f`: finds the files that kubectl would read, and the objects of our kinds in them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kube::Resource;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_yaml::MAX_BYTES;
use serde_json::Value;
use walkdir::WalkDir;

use super::{Kind, Manifest, Manifests, Origin};
use crate::problem::{Problem, Report};

const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const TRANSPILE: &str = "this is Butane source: transpile it first, with `butane FILE.bu -o FILE.yaml`";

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
        loader.manifests
    }
}

struct Loader<'a> {
    manifests: Manifests,
    report: &'a mut Report,
    /// A folder may hold anything. A file that the user named must hold Kubernetes objects.
    in_folder: bool,
}

impl Loader<'_> {
    fn folder(&mut self, folder: &Path, recursive: bool) {
        let depth = if recursive { usize::MAX } else { 1 };
        for entry in WalkDir::new(folder).max_depth(depth).sort_by_file_name() {
            let path = match entry {
                Ok(entry) => entry.into_path(),
                Err(error) => {
                    self.report.errors.push(Problem::new(error));
                    continue;
                }
            };
            match path.extension().and_then(OsStr::to_str) {
                Some(extension) if EXTENSIONS.contains(&extension) && !path.is_dir() => self.file(&path),
                Some("bu" | "butane") if !EXTENSIONS.iter().any(|other| path.with_extension(other).exists()) => {
                    self.report.warnings.push(Problem::in_file(&path.to_string_lossy(), None, TRANSPILE));
                }
                _ => {}
            }
        }
    }

    fn file(&mut self, path: &Path) {
        let (file, bytes): (Arc<str>, _) = match path.to_string_lossy().as_ref() {
            "-" => ("<stdin>".into(), read_bounded(io::stdin())),
            name => (name.into(), File::open(path).and_then(read_bounded)),
        };
        let documents = match bytes.map(|bytes| machinist_yaml::read(&bytes)) {
            Ok(Ok(documents)) => documents,
            Ok(Err(error)) => return self.report.errors.push(Problem::in_file(&file, Some(error.line), error.cause)),
            Err(error) => return self.report.errors.push(Problem::in_file(&file, None, error)),
        };
        for mut document in documents {
            let value = document.value.take();
            let origin = Origin { file: file.clone(), document: Arc::new(document), prefix: String::new() };
            if self.object(value, &origin) {
                self.report.warnings.extend(origin.document.repeated_keys.iter().map(|(line, key)| {
                    Problem::in_file(&file, Some(*line), format!("{key} is repeated, and only this last one counts"))
                }));
            }
        }
    }

    /// Whether `value` is, or lists, an object that we keep.
    fn object(&mut self, mut value: Value, origin: &Origin) -> bool {
        let text = |field: &str| value[field].as_str().unwrap_or_default().to_owned();
        let (api_version, kind_name) = (text("apiVersion"), text("kind"));
        let problem = |field: &str, cause: &str| Problem { place: Some(origin.place(field)), ..Problem::new(cause) };

        if let Some(item_kind) = kind_name.strip_suffix("List")
            && let Some(Value::Array(items)) = value.get_mut("items").map(Value::take)
        {
            let mut keeps_any = false;
            for (index, mut item) in items.into_iter().enumerate() {
                // The API server leaves the type out of the items of a typed list.
                if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                    fields.entry("kind").or_insert(item_kind.into());
                    fields.entry("apiVersion").or_insert(api_version.as_str().into());
                }
                let prefix = format!("{}.items[{index}]", origin.prefix);
                keeps_any |= self.object(item, &Origin { prefix, ..origin.clone() });
            }
            return keeps_any;
        }
        if kind_name.is_empty() {
            self.report.errors.extend(self.why_not_an_object(&value).map(|cause| problem("", cause)));
            return false;
        }
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.resource().kind.eq_ignore_ascii_case(&kind_name)) else {
            return false;
        };
        let expected = kind.resource();
        if api_version.split_once('/').is_some_and(|(group, _)| group != expected.group) {
            let cause = format!("{kind_name} is passed over, since its apiVersion is not {}", expected.api_version);
            self.report.warnings.push(problem("apiVersion", &cause));
            return false;
        }
        let name = value["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let fault = if api_version != expected.api_version {
            problem("apiVersion", &format!("apiVersion must be {}", expected.api_version))
        } else if kind_name != expected.kind {
            problem("kind", &format!("kind must be spelt {}", expected.kind))
        } else if !is_object_name(&name) {
            problem("metadata.name", "metadata.name must be text of 1 to 253 lower-case letters, digits, '-' and '.'")
        } else {
            self.keep(Manifest { kind, name, value, origin: Some(origin.clone()) });
            return true;
        };
        self.report.errors.push(fault);
        false
    }

    /// `None` if the document can be passed over.
    fn why_not_an_object(&self, value: &Value) -> Option<&'static str> {
        let looks_like_ours = value["apiVersion"].as_str() == Some(&MachineConfig::api_version(&()))
            || value["spec"]["config"]["ignition"].is_object();
        if value["variant"].is_string() && !value["version"].is_null() {
            Some(TRANSPILE)
        } else if self.in_folder && !looks_like_ours {
            None
        } else if value["ignition"].is_object() {
            Some("this is a bare Ignition config: put it under spec.config of a MachineConfig")
        } else if value.is_array() {
            Some("this is a bare list: make it the items of a `kind: List`")
        } else {
            Some("this is not a Kubernetes object: it has no kind")
        }
    }

    fn keep(&mut self, manifest: Manifest) {
        if let Some(earlier) = self.manifests.get(manifest.kind, &manifest.name)
            && earlier.value != manifest.value
            && let Some(place) = earlier.place("")
        {
            self.report.warnings.push(manifest.problem("", format!("replaces the one at {place}")));
        }
        self.manifests.insert(manifest);
    }
}

/// Stops one byte past the limit, which the YAML reader then reports.
fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
