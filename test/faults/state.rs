//! The objects and the registry's content, in a form that two runs can compare.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Api, ApiError};
use serde_json::{Value, json};

use crate::nodes::{NAMES, OS_NODE};
use crate::signatures::is_attachment_tag;
use crate::store::is_scratch;
use crate::world::World;

pub(crate) const BOOTC_POOLS: &str = "/apis/node.bootc.dev/v1alpha1/bootcnodepools";

/// Fields that the server picks, or that count writes.
const IGNORED: [&str; 7] = [
    "managedFields",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "generateName",
    "clusterIP",
    "clusterIPs",
];
/// Fields whose presence counts, but whose value depends on the time or on a UID.
const OPAQUE: [&str; 8] = [
    "since",
    "certsRotateAt",
    "lastTransitionTime",
    "lastUpdateTime",
    "lastHeartbeatTime",
    "buildStart",
    "buildEnd",
    "machinist/content-hash",
];

/// The same for fields of nodes: keys, the IDs of boots and requests, and what is sealed.
const OPAQUE_ON_NODES: [&str; 5] = ["bootID", "id", "publicKey", "revision", "value"];

/// Each value by its path.
#[derive(Default)]
pub(crate) struct State(BTreeMap<String, String>);

pub(crate) async fn list(api: &Api, kind: &str) -> Result<Vec<Value>, ApiError> {
    let (path, selector) = match kind {
        // Discovery would wait for a kind that is not served.
        "BootcNodePool" => (BOOTC_POOLS.into(), ""),
        "ClusterRole" | "ClusterRoleBinding" => {
            (api.collection_path(kind).await, "kubernetes.io/bootstrapping!=rbac-defaults")
        }
        _ => (api.collection_path(kind).await, ""),
    };
    match api.request("GET", &format!("{path}?labelSelector={selector}"), None).await {
        Err(error) if error.code == 404 => Ok(Vec::new()),
        page => Ok(serde_json::from_value(page?["items"].take()).unwrap()),
    }
}

fn rebuild_id(config: &Value) -> Option<String> {
    let base = config["metadata"]["annotations"]["machinist/base"].as_str()?;
    let base: Value = serde_json::from_str(base).unwrap();
    base["rebuild"]["id"].as_str().filter(|id| !id.is_empty()).map(str::to_owned)
}

/// An image history with its digests, their order and their marks, but not their times.
fn without_times(history: &str) -> String {
    let words = history.split_whitespace();
    words.filter(|word| !word.ends_with('Z')).collect::<Vec<_>>().join(" ")
}

/// Removes what tells only how far a node had come when another one failed, or was struck: its last
/// answer, its last slot, and a staging that no reboot would start.
fn forget_history(node: &mut Value) {
    let slot = json!({"id": null, "isCanary": null});
    json_patch::merge(node, &json!({"spec": {"slot": slot}, "status": {"attempt": null}}));
    if node["status"]["isStagedLocked"] == true {
        json_patch::merge(node, &json!({"status": {"staged": null, "isStagedLocked": null}}));
    }
}

impl State {
    pub(crate) async fn read(world: &World, kinds: &[&str]) -> Result<Self, ApiError> {
        let mut objects = Vec::new();
        for kind in kinds {
            let listed = list(&world.cluster, kind).await?.into_iter();
            objects.extend(listed.map(|mut object| {
                if *kind == OS_NODE {
                    forget_history(&mut object);
                }
                (format!("{kind} {}", object["metadata"]["name"].as_str().unwrap()), object)
            }));
        }

        let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap().to_owned();
        let mut aliases: Vec<_> =
            objects.iter().map(|(name, object)| (uid(object), format!("<{name}>"))).collect();
        let mut jobs = world.proxy.ledger.lock().created.clone();
        jobs.retain(|created| created.resource == "jobs");
        aliases.extend(jobs.iter().map(|job| (job.uid.clone(), "<a deleted Job>".into())));
        aliases.push((world.cluster.namespace().into(), "<namespace>".into()));
        // A Job's images have its build's UID in a label.
        let registry = world.store().contents();
        let scratch =
            registry.tags().into_iter().filter(|(tag, it)| is_scratch(tag) && !it.is_empty());
        aliases.extend(scratch.map(|(tag, digest)| (digest, format!("<{tag}>"))));
        aliases.extend(
            objects.iter().filter_map(|(_, it)| Some((rebuild_id(it)?, "<rebuild>".into()))),
        );

        let mut writer = Writer { state: Self::default(), aliases, pems: Vec::new() };
        for (name, object) in &objects {
            let generation = &object["metadata"]["generation"];
            writer.add(name, object, generation);
            if name.starts_with("Deployment") {
                writer.state.0.insert(format!("{name} rolls"), generation.to_string());
            }
        }

        for digest in registry.digests().into_iter().filter(|it| registry.signers(it).is_empty()) {
            let path = format!("image {}", writer.comparable(&digest));
            writer.set(path, &registry.layers(&digest).join(" "));
        }
        for (tag, digest) in registry.tags() {
            let named = if is_attachment_tag(&tag) && !digest.is_empty() {
                Vec::from_iter(registry.signers(&digest)).join(" ")
            } else {
                digest
            };
            writer.add(&format!("tag {tag}"), &named.into(), &Value::Null);
        }
        for machine in world.machines() {
            writer.add(&format!("host {}", machine.name), &machine.state(), &Value::Null);
        }
        writer.set("Jobs created".into(), &jobs.len().to_string());
        let is_second_first = world.proxy.invariants.nodes.first.get() == Some(&NAMES[1]);
        Ok(if is_second_first { writer.state.with_nodes_swapped() } else { writer.state })
    }

    /// Whichever node has staged first goes first, so nodes are compared by their order.
    fn with_nodes_swapped(self) -> Self {
        let [first, second] = NAMES;
        let swap = |text: String| {
            Vec::from_iter(text.split(first).map(|part| part.replace(second, first))).join(second)
        };
        Self(self.0.into_iter().map(|(path, value)| (swap(path), swap(value))).collect())
    }

    /// Compares the paths that `counts`.
    pub(crate) fn compare(
        &self,
        expected: &Self,
        counts: impl Fn(&str) -> bool,
    ) -> Result<(), String> {
        let paths: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let differences = paths.into_iter().filter(|path| counts(path)).filter_map(|path| {
            let [seen, wanted] =
                [self, expected].map(|state| state.0.get(path).map_or("absent", String::as_str));
            (seen != wanted).then(|| format!("\n  {path}: {seen}, but without faults {wanted}"))
        });
        let report: String = differences.take(20).collect();
        if report.is_empty() { Ok(()) } else { Err(report) }
    }
}

struct Writer {
    state: State,
    aliases: Vec<(String, String)>,
    /// Keys and certificates are random, so each is known by its place in this list.
    pems: Vec<String>,
}

impl Writer {
    fn add(&mut self, path: &str, value: &Value, generation: &Value) {
        match value {
            Value::Object(fields) => {
                for (key, field) in fields.iter().filter(|(key, _)| !IGNORED.contains(&&***key)) {
                    let path = format!("{path}.{key}");
                    match key.as_str() {
                        "observedGeneration" if field == generation => self.set(path, "current"),
                        "observedGeneration" => self.set(path, "earlier"),
                        "machinist/image-history" => {
                            self.set(path, &without_times(field.as_str().unwrap()))
                        }
                        "machinist.dev/slot" => self.set(
                            path,
                            field.as_str().unwrap().trim_start_matches(char::is_numeric),
                        ),
                        // The manager draws its key at random.
                        key if key.starts_with("checksum.machinist.dev/secret.") => {
                            self.set(path, "set")
                        }
                        "machinist/image-log" => {
                            let log = serde_json::from_str(field.as_str().unwrap()).unwrap();
                            self.add(&path, &log, generation)
                        }
                        key if OPAQUE.contains(&key) => self.set(path, "set"),
                        key if OPAQUE_ON_NODES.contains(&key) && path.contains("Node ") => {
                            self.set(path, "set")
                        }
                        _ => self.add(&path, field, generation),
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    // Conditions are a set.
                    let by_type = item["type"].as_str().filter(|_| path.ends_with(".conditions"));
                    let key = by_type.map_or(index.to_string(), str::to_owned);
                    self.add(&format!("{path}[{key}]"), item, generation);
                }
            }
            Value::String(text) => {
                let text = self.comparable(text);
                self.set(path.into(), &text);
            }
            other => self.set(path.into(), &other.to_string()),
        }
    }

    fn set(&mut self, path: String, value: &str) {
        self.state.0.insert(path, value.into());
    }

    fn comparable(&mut self, text: &str) -> String {
        const PEM_IN_BASE64: &str = "LS0tLS1CRUdJTi";
        if text.starts_with("http://127.0.0.1:") {
            return "<proxy>".into();
        }
        if !text.starts_with(PEM_IN_BASE64) {
            let rename = |text: String, (name, alias): &(String, String)| text.replace(name, alias);
            return self.aliases.iter().fold(text.into(), rename);
        }
        let pem = String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap();
        let number = |block: &str| {
            let known = self.pems.iter().position(|known| known == block);
            self.pems.extend(known.is_none().then(|| block.to_owned()));
            format!("<PEM {}>", known.unwrap_or(self.pems.len() - 1))
        };
        pem.split("-----BEGIN").skip(1).map(number).collect()
    }
}
