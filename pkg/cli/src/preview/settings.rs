//! The objects that decide what becomes of a pod, and the nodes that it is weighed against.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LimitRange, Namespace, Node};
use kube::api::ApiResource;
use machinist_api::autoscaling::{
    ClusterResourceOverride, ClusterResourceOverrideSpec, OverridePolicy, ResourceOverride,
    ResourceOverrideSpec,
};
use machinist_quantity::Quantity;
use machinist_runtime::{BadField, from_json};
use machinist_sizing::{
    LimitRangeSpec, OPT_IN_LABEL, PerResource, RUN_LEVEL_LABEL, validate_cluster,
    validate_namespaced,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::decode;
use crate::cluster::{Cluster, Query, status_code};
use crate::finding::Finding;
use crate::input::{FileObject, drop_nulls};
use crate::terminal;

const CLUSTER_OVERRIDE: &str = "ClusterResourceOverride";
const OVERRIDE: &str = "ResourceOverride";
const CORE_KINDS: [&str; 3] = ["LimitRange", "Namespace", "Node"];

/// An object from a file replaces its namesake from the cluster, or from an earlier file.
#[derive(Default)]
pub(super) struct PreviewInputs {
    pub(super) policy: Option<OverridePolicy>,
    pub(super) namespaces: BTreeMap<String, NamespaceSettings>,
    /// What each node can allocate.
    pub(super) nodes: BTreeMap<String, PerResource<Quantity>>,
}

#[derive(Default)]
pub(super) struct NamespaceSettings {
    /// `None` if the Namespace itself was not seen.
    pub(super) labels: Option<BTreeMap<String, String>>,
    pub(super) limit_ranges: BTreeMap<String, LimitRangeSpec>,
    pub(super) overrides: BTreeMap<String, ResourceOverrideSpec>,
}

impl NamespaceSettings {
    pub(super) fn is_opted_in(&self) -> Option<bool> {
        Some(self.labels.as_ref()?.get(OPT_IN_LABEL).is_some_and(|value| value == "true"))
    }

    pub(super) fn run_level(&self) -> Option<&str> {
        self.labels.as_ref()?.get(RUN_LEVEL_LABEL).map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: ObjectName,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectName {
    name: String,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

pub(super) fn is_policy(object: &FileObject) -> bool {
    // Other projects have kinds with these names too.
    [CLUSTER_OVERRIDE, OVERRIDE].contains(&object.kind())
        && object.api_version().contains("openshift.io")
}

impl PreviewInputs {
    pub(super) fn add_file_object(
        &mut self,
        object: &FileObject,
        default_namespace: &str,
    ) -> Result<(), Finding> {
        let is_core = object.api_version() == "v1" && CORE_KINDS.contains(&object.kind());
        if !is_core && !is_policy(object) {
            return Ok(());
        }
        let mut value = object.value();
        drop_nulls(&mut value);
        let added = self.add(object.kind(), &value.to_string(), default_namespace);
        added.map_err(|error| decode::in_file(error, object, ""))?;
        let invalid = match object.kind() {
            CLUSTER_OVERRIDE if object.name() != "cluster" => {
                Some("metadata.name: must be cluster, since no other has any effect".to_owned())
            }
            CLUSTER_OVERRIDE => {
                check(&value, |spec: ClusterResourceOverrideSpec| validate_cluster(&spec.policy()))
            }
            OVERRIDE => check(&value, |spec| validate_namespaced(&spec)),
            _ => None,
        };
        match invalid.as_ref().and_then(|message| message.split_once(": ")) {
            Some((field, cause)) => Err(object.finding(field, cause)),
            None => Ok(()),
        }
    }

    /// Puts the cluster's objects beneath those from files.
    pub(super) async fn add_cluster(
        &mut self,
        cluster: &Cluster,
        namespace: Option<&str>,
    ) -> anyhow::Result<()> {
        let mut queries = vec![
            (OVERRIDE, query_in(ApiResource::erase::<ResourceOverride>(&()), namespace)),
            ("LimitRange", query_in(ApiResource::erase::<LimitRange>(&()), namespace)),
            ("Namespace", Query::new(ApiResource::erase::<Namespace>(&()))),
            ("Node", Query::new(ApiResource::erase::<Node>(&()))),
        ];
        if self.policy.is_none() {
            let resource = ApiResource::erase::<ClusterResourceOverride>(&());
            queries.push((CLUSTER_OVERRIDE, Query::new(resource).named("cluster")));
        }
        let mut live = Self::default();
        for (kind, query) in queries {
            let add = &mut |json: &str| {
                live.add(kind, json, "").map_err(|it| decode::in_cluster(it, kind))
            };
            let Err(error) = cluster.for_each_json(&query, add).await else { continue };
            match (kind, status_code(&error)) {
                // A preview is most useful before machinist's CRDs are installed.
                (CLUSTER_OVERRIDE | OVERRIDE, Some(404)) => {}
                ("Namespace" | "Node", Some(403)) => terminal::warn(terminal::causes(&error)),
                _ => return Err(error),
            }
        }

        let from_files = std::mem::replace(self, live);
        self.policy = from_files.policy.or(self.policy);
        self.nodes.extend(from_files.nodes);
        for (name, given) in from_files.namespaces {
            let merged = self.namespaces.entry(name).or_default();
            // As in an apply, a Namespace keeps the labels that a file does not mention.
            if let Some(labels) = given.labels {
                merged.labels.get_or_insert_default().extend(labels);
            }
            merged.limit_ranges.extend(given.limit_ranges);
            merged.overrides.extend(given.overrides);
        }
        Ok(())
    }

    fn add(&mut self, kind: &str, json: &str, default_namespace: &str) -> Result<(), BadField> {
        let Header { metadata: ObjectName { name, namespace, labels } } = from_json(json)?;
        let namespace = namespace.unwrap_or_else(|| default_namespace.into());
        match kind {
            CLUSTER_OVERRIDE => {
                self.policy = Some(spec::<ClusterResourceOverrideSpec>(json)?.policy());
            }
            OVERRIDE => {
                self.namespaces.entry(namespace).or_default().overrides.insert(name, spec(json)?);
            }
            "LimitRange" => {
                self.namespaces
                    .entry(namespace)
                    .or_default()
                    .limit_ranges
                    .insert(name, spec(json)?);
            }
            "Namespace" => {
                self.namespaces.entry(name).or_default().labels = Some(labels.unwrap_or_default());
            }
            _ => drop(self.nodes.insert(name, allocatable(json)?)),
        }
        Ok(())
    }
}

pub(super) fn query_in(resource: ApiResource, namespace: Option<&str>) -> Query {
    match namespace {
        Some(namespace) => Query::new(resource).within(namespace),
        None => Query::new(resource),
    }
}

fn spec<T: DeserializeOwned + Default>(json: &str) -> Result<T, BadField> {
    #[derive(Deserialize)]
    struct Object<T> {
        spec: Option<T>,
    }
    Ok(from_json::<Object<T>>(json)?.spec.unwrap_or_default())
}

/// What the API server would refuse in a policy, as `FIELD: CAUSE`. A misspelt field would
/// otherwise switch its rule off unseen.
fn check<T: DeserializeOwned>(
    object: &Value,
    validate: fn(T) -> Result<(), String>,
) -> Option<String> {
    let mut unknown = None;
    let spec = serde_ignored::deserialize(&object["spec"], |path| {
        // A step into an Option shows as "?".
        unknown = Some(format!("spec.{}: unknown field", path.to_string().replace("?.", "")));
    });
    unknown.or(validate(spec.ok()?).err())
}

fn allocatable(json: &str) -> Result<PerResource<Quantity>, BadField> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        allocatable: PerResource<Value>,
    }
    #[derive(Deserialize)]
    struct Object {
        status: Option<Status>,
    }
    let PerResource { cpu, memory } =
        from_json::<Object>(json)?.status.unwrap_or_default().allocatable;
    let read = |name: &str, value: Value| match value {
        Value::Null => Ok(Quantity::ZERO),
        value => value.to_string().trim_matches('"').parse::<Quantity>().map_err(|cause| {
            BadField { field: format!("status.allocatable.{name}"), cause: cause.to_string() }
        }),
    };
    Ok(PerResource { cpu: read("cpu", cpu)?, memory: read("memory", memory)? })
}
