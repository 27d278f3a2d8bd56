//! Picks the objects of our kinds out of a file's documents.

use kube::Resource;
use machinist_api::machineconfiguration::MachineConfig;
use serde_json::Value;

use super::files::{Loader, TRANSPILE};
use super::{Kind, Manifest, Origin};
use crate::finding::Finding;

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

const NAME_RULE: &str = "text of 1 to 253 lower-case letters, digits, '-' and '.'";
const LABEL_RULE: &str = "at most 63 letters and digits, with '-', '_' or '.' between them";

impl Loader<'_> {
    /// Whether `value` is, or lists, an object that we keep.
    pub(super) fn object(&mut self, mut value: Value, origin: &Origin) -> bool {
        let text = |field: &str| value[field].as_str().unwrap_or_default().to_owned();
        let (api_version, kind_name) = (text("apiVersion"), text("kind"));
        let finding = |field: &str, cause: &str| Finding {
            place: Some(origin.place(field)),
            ..Finding::new(cause)
        };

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
            self.report
                .errors
                .extend(self.why_not_an_object(&value).map(|cause| finding("", cause)));
            return false;
        }
        let Some(kind) = Kind::ALL
            .into_iter()
            .find(|kind| kind.resource().kind.eq_ignore_ascii_case(&kind_name))
        else {
            if api_version == MachineConfig::api_version(&())
                && !OTHER_KINDS.contains(&kind_name.as_str())
            {
                self.report.warnings.push(finding(
                    "kind",
                    &format!("the unknown kind {kind_name:?} is passed over"),
                ));
            }
            return false;
        };
        let expected = kind.resource();
        if api_version.split_once('/').is_some_and(|(group, _)| group != expected.group) {
            let cause = format!(
                "{kind_name} is passed over, since its apiVersion is not {}",
                expected.api_version
            );
            self.report.warnings.push(finding("apiVersion", &cause));
            return false;
        }
        let name = value["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let manifest = Manifest { kind, name, value, origin: Some(origin.clone()) };
        let faults = [
            ("apiVersion", api_version != expected.api_version, &*expected.api_version),
            ("kind", kind_name != expected.kind, &expected.kind),
            ("metadata.name", !is_object_name(&manifest.name), NAME_RULE),
        ];
        for (field, _, rule) in faults.into_iter().filter(|(_, is_broken, _)| *is_broken) {
            self.report.errors.push(manifest.finding(field, format!("must be {rule}")));
        }
        for (key, cause) in bad_labels(&manifest.value["metadata"]["labels"]) {
            self.report.errors.push(manifest.finding(&format!("metadata.labels.{key}"), cause));
        }
        // It is kept even so, since the rest of it may have faults too.
        if !manifest.name.is_empty() {
            self.keep(manifest);
        }
        true
    }

    /// `None` if the document can be passed over.
    fn why_not_an_object(&self, value: &Value) -> Option<&'static str> {
        let looks_like_ours = value["apiVersion"].as_str()
            == Some(&MachineConfig::api_version(&()))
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
            self.report.warnings.push(manifest.finding("", format!("replaces the one at {place}")));
        }
        self.manifests.insert(manifest);
    }
}

fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// The labels that the API server would refuse, each with the cause.
fn bad_labels(labels: &Value) -> impl Iterator<Item = (&String, String)> {
    let is_word = |text: &str| {
        text.len() <= 63
            && text.trim_matches(['-', '_', '.']) == text
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    labels.as_object().into_iter().flatten().filter_map(move |(key, value)| {
        let (domain, name) = key.split_once('/').unwrap_or(("none", key));
        if !is_object_name(domain) || name.is_empty() || !is_word(name) {
            Some((key, format!("the key must be {LABEL_RULE}, after an optional DOMAIN/")))
        } else {
            let is_valid = value.as_str().is_none_or(is_word);
            (!is_valid).then(|| (key, format!("must be {LABEL_RULE}")))
        }
    })
}
