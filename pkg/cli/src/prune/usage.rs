//! Which images the cluster names.
//!
//! An object names an image if its digest or `:TAG` occurs in any of the object's strings. So a
//! mirror's name for the image counts, and so does a field that a later version of a kind adds.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use machinist_api::keys::{
    HANDED_OVER, IMAGE_HISTORY, IMAGE_LOG, KEEP_IMAGE, ROLLOUT, ROLLOUT_POOL,
};
use machinist_api::meta::{annotation, json_annotation};
use machinist_api::os_build::{BuildState, ImageHistory};
use machinist_api::rollout::RolloutRecord;
use machinist_registry::Digest;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Query, status_code};

const MACHINES: &str = "machineconfiguration.openshift.io";
/// These two kinds name images only while machinist updates nodes itself.
const POOL: &str = "MachineConfigPool";
const NODE: &str = "MachineOSNode";
/// The kinds to read, in the order in which an image passes through them, with Nodes last. In this
/// order an image is found even if it moves on during the read.
const KINDS: [(&str, &[&str]); 5] = [
    (MACHINES, &["MachineConfig", "ControllerConfig", "MachineOSBuild", "MachineOSConfig"]),
    ("machinist.dev", &["MachineOSPolicy"]),
    (MACHINES, &[POOL]),
    ("machinist.dev", &[NODE]),
    ("node.bootc.dev", &["BootcNodePool", "BootcNode"]),
];
/// These annotations record the past.
const PAST: [&str; 4] =
    [IMAGE_HISTORY, IMAGE_LOG, HANDED_OVER, "kubectl.kubernetes.io/last-applied-configuration"];

/// What the cluster says about images. Each map gives the first object that names the key.
#[derive(Clone, Debug, Default)]
pub(super) struct Usage {
    pub(super) digests: BTreeMap<Digest, Holder>,
    pub(super) tags: BTreeMap<String, Holder>,
    /// By the name of the MachineOSConfig.
    pub(super) configs: BTreeMap<String, Config>,
    /// By the tag that each pushes to.
    pub(super) builds: BTreeMap<String, Build>,
}

/// An object that keeps an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Holder {
    /// `KIND NAME`.
    pub(super) object: String,
    /// Whether it has `machinist/keep-image` for the image.
    pub(super) marks: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Config {
    /// The digest in its status.
    pub(super) current: Option<Digest>,
    /// When each image became current, newest first.
    pub(super) history: Vec<(Digest, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Build {
    pub(super) name: String,
    pub(super) render: String,
    pub(super) has_ended: bool,
}

/// The served kinds that can name an image. This asks discovery, since listing one version of a
/// kind could answer 404 although the kind has objects.
pub(super) async fn served_kinds(cluster: &Cluster) -> anyhow::Result<Vec<ApiResource>> {
    let mut kinds = Vec::new();
    for (group, names) in KINDS {
        let served = cluster.served(group).await?;
        let find = |name: &&str| served.iter().find(|resource| resource.kind == *name).cloned();
        kinds.extend(names.iter().filter_map(find));
    }
    Ok(kinds)
}

impl Usage {
    pub(super) async fn read(cluster: &Cluster, kinds: &[ApiResource]) -> anyhow::Result<Self> {
        let (mut usage, mut has_rollout, mut refusal) = (Self::default(), false, None);
        for resource in kinds {
            let add = |object: DynamicObject| {
                has_rollout |= object.data["spec"]["rollout"].is_object()
                    && resource.kind == "MachineOSPolicy";
                usage.add(&resource.kind, &object);
            };
            match cluster.for_each(&Query::new(resource.clone()), add).await {
                Err(error)
                    if [POOL, NODE].contains(&&*resource.kind)
                        && status_code(&error) == Some(403) =>
                {
                    refusal = Some(error);
                }
                outcome => outcome?,
            }
        }
        let add = |node: ObjectMeta| {
            has_rollout |= node.labels.as_ref().is_some_and(|it| it.contains_key(ROLLOUT_POOL));
            usage.scan_object("Node", &node, &[]);
        };
        cluster.for_each_metadata(&Query::new(ApiResource::erase::<Node>(&())), add).await?;
        refusal.filter(|_| has_rollout).map_or(Ok(usage), Err)
    }

    pub(super) fn add(&mut self, kind: &str, object: &DynamicObject) {
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        match kind {
            // Files are large, and an image's name in one does not mean that a host runs it.
            "MachineConfig" => {
                let images = [&spec["osImageURL"], &spec["baseOSExtensionsContainerImage"]];
                self.scan_object(kind, &object.metadata, &images);
            }
            // The images that have failed, and the conditions that name them, keep nothing.
            POOL => {
                let record: RolloutRecord = json_annotation(object, ROLLOUT).unwrap_or_default();
                let name = ObjectMeta { name: object.metadata.name.clone(), ..Default::default() };
                self.scan_object(kind, &name, &[&json!([record.target, record.last_good])]);
            }
            NODE => {
                let fields = spec.as_object().into_iter().flatten();
                let fields = fields.filter(|(name, _)| *name != "secrets").map(|(_, it)| it);
                self.scan_object(kind, &object.metadata, &Vec::from_iter(fields.chain([status])));
            }
            _ => self.scan_object(kind, &object.metadata, &[spec, status]),
        }
        match kind {
            "MachineOSBuild" => self.add_build(object),
            "MachineOSConfig" => self.add_config(object),
            _ => {}
        }
    }

    fn add_build(&mut self, object: &DynamicObject) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (spec, status) = (&object.data["spec"], &object.data["status"]);
        let has_ended = status["conditions"].as_array().into_iter().flatten().any(|condition| {
            let mut ends = BuildState::ALL.into_iter().filter(|state| state.has_ended());
            condition["status"] == "True" && ends.any(|end| condition["type"] == end.as_str())
        });
        let render = text(&spec["machineConfig"]["name"]);
        if let Some(tag) = tag_of(&text(&spec["renderedImagePushSpec"])) {
            self.builds.insert(tag.into(), Build { name: object.name_any(), render, has_ended });
        }
    }

    fn add_config(&mut self, object: &DynamicObject) {
        let name = object.name_any();
        let current = object.data["status"]["currentImagePullSpec"].as_str().and_then(digest_of);
        let text = annotation(object, IMAGE_HISTORY).unwrap_or_default();
        let entries = ImageHistory::parse(text).entries.into_iter();
        let history = entries.filter_map(|entry| Some((entry.digest.parse().ok()?, entry.since)));
        // A `keep` mark counts even on a line that is otherwise malformed.
        let holder = Holder { object: format!("the history of {name}"), marks: true };
        for line in text.lines().filter(|line| line.contains("keep")) {
            self.scan_text(line, &holder);
        }
        self.configs.insert(name, Config { current, history: history.collect() });
    }

    fn scan_object(&mut self, kind: &str, metadata: &ObjectMeta, fields: &[&Value]) {
        let annotations = metadata.annotations.iter().flatten();
        let holder = Holder {
            object: format!("{kind} {}", metadata.name.as_deref().unwrap_or_default()),
            marks: annotations.clone().any(|(key, _)| key == KEEP_IMAGE),
        };
        for (_, text) in annotations.filter(|(key, _)| !PAST.contains(&key.as_str())) {
            self.scan_text(text, &holder);
        }
        fields.iter().for_each(|field| self.scan_value(field, &holder));
    }

    fn scan_value(&mut self, value: &Value, holder: &Holder) {
        match value {
            Value::String(text) => self.scan_text(text, holder),
            Value::Array(items) => items.iter().for_each(|item| self.scan_value(item, holder)),
            Value::Object(map) => map.values().for_each(|field| self.scan_value(field, holder)),
            _ => {}
        }
    }

    fn scan_text(&mut self, text: &str, holder: &Holder) {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-:/@".contains(c)) {
            if let Some(digest) = digest_of(word) {
                self.digests.entry(digest).or_insert_with(|| holder.clone());
            }
            if let Some(tag) = tag_of(word) {
                self.tags.entry(tag.into()).or_insert_with(|| holder.clone());
            }
        }
    }
}

/// The digest in `NAME@DIGEST`, or a bare one.
fn digest_of(word: &str) -> Option<Digest> {
    let start = word.find("sha256:")?;
    word.get(start..start + "sha256:".len() + 64)?.parse().ok()
}

/// The tag in `HOST/PATH:TAG`.
fn tag_of(word: &str) -> Option<&str> {
    let (_, last) = word.split('@').next()?.rsplit_once('/')?;
    Some(last.split_once(':')?.1)
}
