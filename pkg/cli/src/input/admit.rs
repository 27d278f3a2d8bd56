//! Sorts the objects of the files into those that commands use and those that they ignore, and
//! refuses what the API server would refuse of their types and metadata.

use kube::Resource;
use machinist_api::machineconfiguration::MachineConfig;
use serde_json::Value;

use super::butane::Preference;
use super::{FileObject, Files, Kind, Manifest, Manifests, documents};
use crate::finding::{Finding, Report};

const NOTHING_FOUND: &str = "the files hold no MachineConfig; in a folder, .yaml, .yml, .json and .bu files are read, and subfolders with -R";

/// The rest of the API group. Anything else in it is likely a slip of the pen.
const OTHER_KINDS: [&str; 7] = [
    "ContainerRuntimeConfig",
    "InternalReleaseImage",
    "KubeletConfig",
    "MachineConfigNode",
    "MachineOSBuild",
    "OSImageStream",
    "PinnedImageSet",
];

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const NAME_RULE: &str = "text of 1 to 253 lower-case letters, digits, '-' and '.'";
const LABEL_RULE: &str = "at most 63 letters and digits, with '-', '_' or '.' between them";

impl Files {
    /// The objects, by kind and name.
    pub(crate) fn load(&self, report: &mut Report) -> Manifests {
        self.load_any(|_| false, report)
    }

    /// As [`load`](Self::load), but the files need hold no more than an object that `is_enough`.
    pub(crate) fn load_any(
        &self,
        is_enough: fn(&FileObject) -> bool,
        report: &mut Report,
    ) -> Manifests {
        Manifests::of_files(self.objects(report), is_enough, report)
    }

    /// As [`load`](Self::load), but Butane source replaces a MachineConfig that was made from it.
    pub(crate) fn load_sources(&self, report: &mut Report) -> Manifests {
        Manifests::of_files(self.read(Preference::Source, report), |_| false, report)
    }
}

impl Manifests {
    fn of_files(
        objects: Vec<FileObject>,
        is_enough: fn(&FileObject) -> bool,
        report: &mut Report,
    ) -> Self {
        let mut manifests = Self::default();
        for object in objects {
            match kind_of(&object, report) {
                Some(kind) => manifests.admit(kind, object, report),
                None => manifests.ignored.push(object),
            }
        }
        let is_empty = manifests.known.is_empty() && !manifests.ignored.iter().any(is_enough);
        if is_empty && report.errors.is_empty() {
            report.errors.push(Finding::new(NOTHING_FOUND));
        }
        manifests
    }

    fn admit(&mut self, kind: Kind, object: FileObject, report: &mut Report) {
        if let Some(yaml) = object.yaml() {
            if let Some(cause) = documents::excess(yaml) {
                return report.errors.push(object.finding("", cause));
            }
            report.warnings.extend(documents::repeated_keys(object.file(), yaml));
        }
        let expected = kind.resource();
        let faults = [
            ("apiVersion", object.api_version() != expected.api_version, &*expected.api_version),
            ("kind", object.kind() != expected.kind, &expected.kind),
            ("metadata.name", !is_object_name(object.name()), NAME_RULE),
        ];
        let labels = object.value_at(&["metadata", "labels"]);
        let annotations = object.value_at(&["metadata", "annotations"]);
        let manifest = Manifest::of_file(kind, object);
        for (field, _, rule) in faults.into_iter().filter(|(_, is_broken, _)| *is_broken) {
            report.errors.push(manifest.finding(field, format!("must be {rule}")));
        }
        for (key, cause) in bad_labels(&labels) {
            report.errors.push(manifest.finding(&format!("metadata.labels.{key}"), cause));
        }
        for (field, cause) in bad_annotations(&annotations) {
            report.errors.push(manifest.finding(&field, cause));
        }
        if let Some(earlier) = self.get(kind, manifest.name())
            && earlier.value() != manifest.value()
            && let Some(place) = earlier.place("")
        {
            report.warnings.push(manifest.finding("", format!("replaces the one at {place}")));
        }
        // An object with a fault is kept, so that the faults in the rest of it are found too.
        if !manifest.name().is_empty() {
            self.insert(manifest);
        }
    }
}

/// `None` for an object that commands ignore, with a warning if it is nearly one that they use.
fn kind_of(object: &FileObject, report: &mut Report) -> Option<Kind> {
    let (api_version, name) = (object.api_version(), object.kind());
    let mut warn = |field: &str, cause: String| {
        report.warnings.push(Finding { place: Some(object.place(field)), ..Finding::new(cause) });
    };
    let is_named = |kind: &Kind| kind.resource().kind.eq_ignore_ascii_case(name);
    let Some(kind) = Kind::ALL.into_iter().find(is_named) else {
        if api_version == MachineConfig::api_version(&()) && !OTHER_KINDS.contains(&name) {
            warn("kind", format!("the unknown kind {name:?} is passed over"));
        }
        return None;
    };
    let expected = kind.resource();
    if api_version.split_once('/').is_some_and(|(group, _)| group != expected.group) {
        let wanted = expected.api_version;
        warn("apiVersion", format!("{name} is passed over, since its apiVersion is not {wanted}"));
        return None;
    }
    Some(kind)
}

fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn is_word(text: &str) -> bool {
    text.len() <= 63
        && text.trim_matches(['-', '_', '.']) == text
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

/// Why the API server would refuse the key of a label or an annotation.
fn bad_key(key: &str) -> Option<String> {
    let (domain, name) = key.split_once('/').unwrap_or(("none", key));
    (!is_object_name(domain) || name.is_empty() || !is_word(name))
        .then(|| format!("the key must be {LABEL_RULE}, after an optional DOMAIN/"))
}

/// The labels that the API server would refuse, each with the cause.
fn bad_labels(labels: &Value) -> impl Iterator<Item = (&String, String)> {
    labels.as_object().into_iter().flatten().filter_map(|(key, value)| {
        let is_valid = value.as_str().is_none_or(is_word);
        Some((key, bad_key(key).or_else(|| (!is_valid).then(|| format!("must be {LABEL_RULE}")))?))
    })
}

/// The fields of annotations that the API server would refuse, each with the cause.
fn bad_annotations(annotations: &Value) -> Vec<(String, String)> {
    let all = || annotations.as_object().into_iter().flatten();
    let keys = all().filter_map(|(key, _)| {
        Some((format!("metadata.annotations.{key}"), bad_key(&key.to_lowercase())?))
    });
    let bytes: usize =
        all().map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    let size = (bytes > MAX_ANNOTATION_BYTES).then(|| {
        let cause = format!("they take {bytes} bytes, over the limit of {MAX_ANNOTATION_BYTES}");
        ("metadata.annotations".to_owned(), cause)
    });
    keys.chain(size).collect()
}
