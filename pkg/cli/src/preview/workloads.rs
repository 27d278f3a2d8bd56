//! Finds the workloads in files, and the workload of a pod.

use std::collections::{BTreeMap, BTreeSet};

use machinist_sizing::Pod;
use serde::Deserialize;
use serde_json::Value;

use super::decode::{self, decode_pod};
use super::estimate::{Estimator, WorkloadName};
use crate::finding::{Finding, Report};
use crate::input::FileObject;

/// JSON pointers to a kind's pod template, and to how many pods it runs at once. The last arm fits
/// Deployments, StatefulSets and custom resources that are shaped like them.
fn layout(kind: &str) -> (&'static str, Option<&'static str>) {
    match kind {
        "Pod" => ("", None),
        "CronJob" => {
            ("/spec/jobTemplate/spec/template", Some("/spec/jobTemplate/spec/parallelism"))
        }
        "Job" => ("/spec/template", Some("/spec/parallelism")),
        "DaemonSet" => ("/spec/template", Some("/status/desiredNumberScheduled")),
        _ => ("/spec/template", Some("/spec/replicas")),
    }
}

/// Whether a pod or a Job has finished, and so reserves nothing.
fn has_ended(object: &Value) -> bool {
    let status = &object["status"];
    let is_final = |condition: &Value| {
        matches!(condition["type"].as_str(), Some("Complete" | "Failed"))
            && condition["status"] == "True"
    };
    match object["kind"].as_str() {
        Some("Pod") => matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")),
        Some("Job") => status["conditions"].as_array().is_some_and(|it| it.iter().any(is_final)),
        _ => false,
    }
}

/// A Job runs no more pods at once than it needs completions.
fn completions(object: &Value) -> Option<u64> {
    match object["kind"].as_str()? {
        "Job" => object["spec"]["completions"].as_u64(),
        "CronJob" => object["spec"]["jobTemplate"]["spec"]["completions"].as_u64(),
        _ => None,
    }
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: String,
    controller: Option<bool>,
}

fn controller(owners: Vec<Owner>) -> Option<Owner> {
    owners.into_iter().find(|owner| owner.controller == Some(true))
}

/// The pod's controller, or the Deployment behind that, or else the pod itself.
pub(super) fn owner_of(pod: &Pod) -> WorkloadName {
    let owners = pod.owner_references().and_then(|json| serde_json::from_str(json.get()).ok());
    let (kind, name) = match owners.and_then(controller) {
        Some(Owner { kind, name, .. }) if !pod.is_mirror() => {
            let hash = pod.label("pod-template-hash");
            match hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
                Some(deployment) if kind == "ReplicaSet" => {
                    ("Deployment".into(), deployment.into())
                }
                _ => (kind, name),
            }
        }
        _ => ("Pod".into(), pod.name().into()),
    };
    WorkloadName { namespace: pod.namespace().into(), kind, name }
}

/// A pod, or an object with a pod template.
pub(super) struct FileWorkload<'a> {
    object: &'a FileObject,
    name: WorkloadName,
    owner: Option<WorkloadName>,
    pods: u64,
    /// The JSON of the pod or template.
    template: String,
}

impl<'a> FileWorkload<'a> {
    fn of(object: &'a FileObject, default_namespace: &str) -> Result<Option<Self>, Finding> {
        let (value, (template, count)) = (object.value(), layout(object.kind()));
        let Some(template) = value.pointer(template) else { return Ok(None) };
        if has_ended(&value) || template["spec"]["containers"].is_null() {
            return Ok(None);
        }
        let pods = match count.and_then(|count| Some((count, value.pointer(count)?))) {
            None | Some((_, Value::Null)) => 1,
            Some((count, pods)) => pods.as_u64().ok_or_else(|| {
                object.finding(&count[1..].replace('/', "."), "must be a whole number, 0 or more")
            })?,
        };
        let metadata = &value["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(default_namespace);
        let named = |kind, name| WorkloadName { namespace: namespace.into(), kind, name };
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str());
        let owners = Vec::deserialize(&metadata["ownerReferences"]).unwrap_or_default();
        Ok(Some(Self {
            object,
            name: named(object.kind().into(), name.unwrap_or_default().into()),
            owner: controller(owners).map(|owner| named(owner.kind, owner.name)),
            pods: completions(&value).map_or(pods, |most| pods.min(most)),
            template: template.to_string(),
        }))
    }

    pub(super) fn add_to(&self, estimator: &mut Estimator) -> Result<(), Finding> {
        let pod = decode_pod(&self.template).map_err(|error| {
            let path = format!("{}/", layout(&self.name.kind).0);
            decode::in_file(error, self.object, &path[1..].replace('/', "."))
        })?;
        let name = match &self.owner {
            Some(_) if self.name.kind == "Pod" => {
                WorkloadName { namespace: self.name.namespace.clone(), ..owner_of(&pod) }
            }
            _ => self.name.clone(),
        };
        estimator.add(name, self.pods, pod);
        Ok(())
    }
}

/// Counts each pod once: the output of `kubectl get all` has a Deployment, its ReplicaSets and
/// their pods. Of two objects with one name, the later counts, as in an apply.
pub(super) fn in_files<'a>(
    objects: &'a [FileObject],
    default_namespace: &str,
    report: &mut Report,
) -> Vec<FileWorkload<'a>> {
    let mut found = BTreeMap::new();
    for (index, object) in objects.iter().enumerate() {
        match FileWorkload::of(object, default_namespace) {
            Ok(Some(workload)) => {
                let generated = object.name().is_empty().then_some(index);
                found.insert((workload.name.clone(), generated), workload);
            }
            Ok(None) => {}
            Err(finding) => report.errors.push(finding),
        }
    }
    let names: BTreeSet<_> = found.keys().map(|(name, _)| name.clone()).collect();
    let is_counted_by_owner = |workload: &FileWorkload| {
        let behind = || Some(owner_of(&decode_pod(&workload.template).ok()?));
        workload.owner.as_ref().is_some_and(|owner| {
            names.contains(owner) || behind().is_some_and(|behind| names.contains(&behind))
        })
    };
    found.into_values().filter(|workload| !is_counted_by_owner(workload)).collect()
}
