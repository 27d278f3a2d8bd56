//! The buildah Job that makes a foundation, and the ConfigMap and Secrets that it mounts.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use machinist_api::keys::{self, ARCHITECTURE_LABEL};
use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_api::os_build::MachineOSBuild;
use machinist_image::{Proxy, Reference, RegistriesConf};
use machinist_osconfig::{FoundationInputs, build_names};
use serde_json::{Value, json};

use super::{ATTEMPTS, CONFINED, STEP_FAILED, containerfile, storage};
use crate::objects::{Job, Node};
use crate::options::JobOptions;
use crate::registry::{Access, Login};

const SIGNATURE_POLICY: &str = "/etc/containers/policy.json";
/// A ConfigMap holds no more than this.
const MAX_FILE_BYTES: u64 = 1 << 20;

const INPUTS: &str = "/run/machinist";
const CONFIG_MAP: &str = "containerfile";
const PULL_SECRET: &str = "base";
const PUSH_SECRET: &str = "final";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InputKind {
    ConfigMap,
    Secret,
}

/// An object that a Job mounts.
pub(crate) struct Input {
    pub(crate) kind: InputKind,
    pub(crate) content_hash: String,
    pub(crate) manifest: Value,
}

/// An object of the user's that `RUN` steps see, if it exists.
#[derive(Clone, Debug)]
pub(crate) struct Extra {
    pub(crate) kind: InputKind,
    pub(crate) name: String,
    volume: &'static str,
    path: &'static str,
}

pub(crate) fn extras(pool: &str) -> [Extra; 3] {
    let extra = |kind, volume: &'static str, suffix: &str, path| Extra {
        kind,
        name: format!("{volume}{suffix}"),
        volume,
        path,
    };
    [
        extra(
            InputKind::Secret,
            "etc-pki-entitlement",
            &format!("-{pool}"),
            "/etc/pki/entitlement",
        ),
        extra(InputKind::Secret, "etc-pki-rpm-gpg", "", "/etc/pki/rpm-gpg"),
        extra(InputKind::ConfigMap, "etc-yum-repos-d", "", "/etc/yum.repos.d"),
    ]
}

pub(crate) fn input_names(build: &str) -> [(InputKind, String); 3] {
    [
        (InputKind::ConfigMap, build_names::input(CONFIG_MAP, build)),
        (InputKind::Secret, build_names::input(PULL_SECRET, build)),
        (InputKind::Secret, build_names::input(PUSH_SECRET, build)),
    ]
}

/// The inline files of a render that say where and what may be pulled, with their contents.
pub(crate) fn pull_settings(render: &MachineConfigSpec) -> Vec<(String, Vec<u8>)> {
    // Most renders have none, and need not be parsed.
    let config = render.config.as_ref().filter(|config| config.get().contains("/etc/containers/"));
    // A config that does not parse or decode has already failed the build, at its provisional layer.
    let parsed = config.and_then(|c| machinist_ignition::parse(c.get()).ok());
    let files = parsed.into_iter().flat_map(|parsed| parsed.config.storage.files);
    let settings = files
        .filter(|file| file.path == SIGNATURE_POLICY || RegistriesConf::is_system_file(&file.path));
    settings
        .filter_map(|file| {
            let parts = [&file.contents].into_iter().chain(&file.append);
            let parts: Option<Vec<_>> = parts.map(|p| p.inline(MAX_FILE_BYTES).ok()?).collect();
            Some((file.path, parts?.concat()))
        })
        .collect()
}

/// Everything that a Job is made from.
pub(crate) struct Blueprint {
    pub(crate) build: Arc<MachineOSBuild>,
    pub(crate) namespace: String,
    pub(crate) pool: String,
    pub(crate) foundation: Arc<FoundationInputs>,
    pub(crate) containerfile: String,
    /// The image that the Job starts from.
    pub(crate) provisional: Reference,
    /// The compressed size of the base. Only the Job's creation needs it.
    pub(crate) base_bytes: u64,
    /// The tag that the Job pushes.
    pub(crate) result: Reference,
    pub(crate) access: Access,
    pub(crate) pull_settings: Vec<(String, Vec<u8>)>,
}

/// Whether the node's default seccomp and AppArmor profiles apply to a Job's pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confinement {
    /// No profile applies. buildah needs this on any node that has such profiles.
    Unconfined,
    /// The profiles apply. The Pod Security level `baseline` allows nothing else.
    NodeDefault,
}

/// A key of the ConfigMap, and where it appears in the container.
struct File {
    key: String,
    path: String,
    contents: Vec<u8>,
}

impl Blueprint {
    /// The ConfigMap and the two Secrets. The build owns them until the Job exists.
    pub(crate) fn inputs(&self, job: Option<&Job>) -> [Input; 3] {
        let owner = job.map_or_else(|| self.build.owner_ref(&()), |job| job.owner_ref(&()));
        let (mut text, mut binary) = (BTreeMap::new(), BTreeMap::new());
        for File { key, contents, .. } in self.files() {
            match String::from_utf8(contents) {
                Ok(contents) => drop(text.insert(key, contents)),
                Err(error) => drop(binary.insert(key, ByteString(error.into_bytes()))),
            }
        }
        let config_map = json!({"kind": "ConfigMap", "data": text, "binaryData": binary});
        let proxies = self.proxy_variables().into_iter().filter(|(_, url)| holds_login(url));

        // These texts name every host that buildah may contact.
        let names = [self.result.to_string(), self.containerfile.clone()];
        let settings = self.pull_settings.iter().map(|(_, contents)| contents);
        let settings = settings.chain([&self.access.registries_conf]);
        let settings = settings.map(|contents| String::from_utf8_lossy(contents).into_owned());
        let hosts = Vec::from_iter(names.into_iter().chain(settings)).join("\n");

        let [files, pull, push] = input_names(&self.build.name_any());
        [
            self.input(files, config_map, owner.clone()),
            self.input(pull, secret(&self.access.pull, &hosts, proxies), owner.clone()),
            self.input(push, secret(&self.access.push, &hosts, []), owner),
        ]
    }

    fn input(
        &self,
        (kind, name): (InputKind, String),
        mut manifest: Value,
        owner: Option<OwnerReference>,
    ) -> Input {
        let content_hash = build_names::sha256(json!([manifest, owner]).to_string());
        let mut metadata = self.metadata(&name, owner);
        metadata["annotations"][keys::CONTENT_HASH] = json!(content_hash);
        for (key, value) in manifest["metadata"]["labels"].as_object().into_iter().flatten() {
            metadata["labels"][key] = value.clone();
        }
        manifest["metadata"] = metadata;
        manifest["apiVersion"] = json!("v1");
        Input { kind, content_hash, manifest }
    }

    fn metadata(&self, name: &str, owner: Option<OwnerReference>) -> Value {
        json!({
            "name": name,
            "namespace": self.namespace,
            "labels": build_names::ephemeral_labels(&self.build, &self.pool),
            "annotations": {
                keys::CONFIG: self.build.spec.machine_os_config.name,
                keys::BUILD: self.build.name_any(),
            },
            "ownerReferences": Vec::from_iter(owner),
        })
    }

    fn files(&self) -> Vec<File> {
        let mut files = Vec::new();
        let mut add = |key: &str, path: String, contents: &[u8]| {
            if !contents.is_empty() {
                files.push(File { key: key.to_owned(), path, contents: contents.to_vec() });
            }
        };
        let context = [
            ("Containerfile", self.containerfile.as_bytes()),
            (containerfile::TRUST_BUNDLE, &self.foundation.trust_bundle),
        ];
        for (key, contents) in context {
            add(key, format!("{INPUTS}/context/{key}"), contents);
        }
        for (index, (path, contents)) in self.pull_settings.iter().enumerate() {
            // A drop-in's name need not be valid as a key.
            let key = path.strip_prefix("/etc/containers/").filter(|name| !name.contains('/'));
            add(key.unwrap_or(&format!("drop-in-{index}.conf")), path.clone(), contents);
        }
        // This drop-in sorts last, so that it takes precedence, as it does in the manager.
        let last = format!("{}.d/zz-machinist.conf", RegistriesConf::SYSTEM_PATH);
        add("manager-registries.conf", last, &self.access.registries_conf);

        let settings = &self.access.settings;
        // A JSON string is a TOML string too.
        let entry = |host| format!("[[registry]]\nlocation = {}\ninsecure = true\n", json!(host));
        let insecure: String = settings.insecure_registries.iter().map(entry).collect();
        let drop_in = "/etc/containers/registries.conf.d/99-machinist.conf";
        add("insecure-registries.conf", drop_in.to_owned(), insecure.as_bytes());

        let names_a_host = |host: &str| host.parse::<http::uri::Authority>().is_ok();
        for (index, authority) in settings.certificate_authorities.iter().enumerate() {
            let folder = match &authority.host {
                None => format!("{INPUTS}/authorities"),
                Some(host) if names_a_host(host) => format!("/etc/containers/certs.d/{host}"),
                Some(_) => continue,
            };
            let key = format!("authority-{index}.crt");
            add(&key, format!("{folder}/{key}"), &authority.pem);
        }
        files
    }

    fn proxy_variables(&self) -> [(&'static str, &str); 3] {
        let Proxy { http, https, no_proxy } = &self.access.job_proxy;
        let https = if https.is_empty() { http } else { https };
        [("HTTP_PROXY", http), ("HTTPS_PROXY", https), ("NO_PROXY", no_proxy)]
    }

    fn environment(&self, extras: &[Extra]) -> Vec<Value> {
        let build = self.build.name_any();
        let extra_mounts: Vec<_> = extras.iter().map(|extra| extra.path).collect();
        let variables = [
            ("BUILD", build.as_str()),
            ("CONFIGS_IMAGE", &self.provisional.to_string()),
            ("TAG", &self.result.to_string()),
            ("BASE_IMAGE_PULL_CREDS", &format!("{INPUTS}/{PULL_SECRET}/.dockerconfigjson")),
            ("FINAL_IMAGE_PUSH_CREDS", &format!("{INPUTS}/{PUSH_SECRET}/.dockerconfigjson")),
            ("EXTRA_MOUNTS", &extra_mounts.join(" ")),
            ("SSL_CERT_DIR", &format!("{INPUTS}/authorities:/etc/ssl/certs")),
            // No other isolation works without privileges.
            ("BUILDAH_ISOLATION", "chroot"),
        ];
        let plain = |(name, value): (&str, &str)| json!({"name": name, "value": literal(value)});
        let proxies = self.proxy_variables().map(|(name, url)| {
            if !holds_login(url) {
                return plain((name, url));
            }
            let key = json!({"name": build_names::input(PULL_SECRET, &build), "key": name});
            json!({"name": name, "valueFrom": {"secretKeyRef": key}})
        });
        variables.into_iter().map(plain).chain(proxies).collect()
    }

    /// The labels of the nodes that can run the Job.
    pub(crate) fn node_selector(&self, options: &JobOptions) -> BTreeMap<String, String> {
        let mut labels = options.node_selector.clone();
        labels.insert("kubernetes.io/os".to_owned(), "linux".to_owned());
        labels.insert(ARCHITECTURE_LABEL.to_owned(), self.foundation.architecture.clone());
        labels
    }

    /// The Job's manifest. `nodes` is a sample of the nodes that can run it.
    pub(crate) fn job(
        &self,
        options: &JobOptions,
        extras: &[Extra],
        nodes: &[Node],
        confinement: Confinement,
    ) -> Value {
        let build = self.build.name_any();
        let mut metadata =
            self.metadata(&build_names::job(&build), self.build.controller_owner_ref(&()));
        metadata["annotations"][keys::PROVISIONAL_IMAGE] = json!(self.provisional.to_string());

        let mut volumes = vec![json!({"name": "storage", "emptyDir": {}})];
        let mut mounts = vec![json!({"name": "storage", "mountPath": "/var/lib/containers"})];
        for (role, (kind, name)) in
            [CONFIG_MAP, PULL_SECRET, PUSH_SECRET].into_iter().zip(input_names(&build))
        {
            volumes.push(volume(role, kind, &name, 0o444));
            if kind == InputKind::Secret {
                mounts.push(json!({"name": role, "mountPath": format!("{INPUTS}/{role}")}));
            }
        }
        for File { key, path, .. } in self.files() {
            mounts.push(json!({"name": CONFIG_MAP, "mountPath": path, "subPath": key}));
        }
        for extra in extras {
            volumes.push(volume(extra.volume, extra.kind, &extra.name, 0o755));
            mounts.push(json!({"name": extra.volume, "mountPath": extra.path}));
            let key = format!("machineconfiguration.openshift.io/has-{}", extra.volume);
            metadata["annotations"][key] = json!("");
        }

        // Some clouds taint the nodes of a less common architecture with this label's key.
        let mut tolerations =
            vec![json!({"key": ARCHITECTURE_LABEL, "value": self.foundation.architecture})];
        tolerations.extend(options.tolerations.iter().map(|toleration| json!(toleration)));
        let requests = storage::requests(options, self.base_bytes, nodes);
        let container = json!({
            "name": "image-build",
            "image": options.image,
            "command": ["/bin/sh", "-c", literal(include_str!("build.sh"))],
            "env": self.environment(extras),
            "resources": {"requests": requests, "limits": options.limits},
            "securityContext": security_context(options, confinement),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {
                "backoffLimit": ATTEMPTS - 1,
                "completions": 1,
                "podFailurePolicy": {"rules": [
                    {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [STEP_FAILED, CONFINED]}},
                ]},
                "activeDeadlineSeconds": options.deadline.as_secs().max(1),
                "template": {
                    "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
                    "spec": {
                        "restartPolicy": "Never",
                        "terminationGracePeriodSeconds": 10,
                        "serviceAccountName": options.service_account,
                        "automountServiceAccountToken": false,
                        "enableServiceLinks": false,
                        "nodeSelector": self.node_selector(options),
                        "tolerations": tolerations,
                        "containers": [container],
                        "volumes": volumes,
                    },
                },
            },
        })
    }
}

/// The least that buildah needs, with the user's settings on top.
fn security_context(options: &JobOptions, confinement: Confinement) -> Value {
    // Mapping root into buildah's user namespace takes SETFCAP, which CRI-O does not give unasked.
    let mut context =
        json!({"runAsUser": 0, "privileged": false, "capabilities": {"add": ["SETFCAP"]}});
    if confinement == Confinement::Unconfined {
        context["seccompProfile"] = json!({"type": "Unconfined"});
        context["appArmorProfile"] = json!({"type": "Unconfined"});
    }
    for (field, value) in json!(options.security_context).as_object().into_iter().flatten() {
        context[field] = value.clone();
    }
    context
}

/// Escapes `$`, since the kubelet would expand `$(NAME)` in commands and variables.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Whether a URL has credentials, and so belongs in a Secret and not in the Job.
fn holds_login(url: &str) -> bool {
    url.contains('@')
}

fn volume(role: &str, kind: InputKind, name: &str, mode: u32) -> Value {
    match kind {
        InputKind::ConfigMap => {
            json!({"name": role, "configMap": {"name": name, "defaultMode": mode}})
        }
        InputKind::Secret => {
            json!({"name": role, "secret": {"secretName": name, "defaultMode": mode}})
        }
    }
}

fn secret<'a>(
    login: &Login,
    hosts: &str,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Value {
    let config = login.credentials.with_hosts_in(hosts).to_docker_config();
    let mut data = json!({".dockerconfigjson": ByteString(config.into())});
    for (key, value) in more {
        data[key] = json!(ByteString(value.into()));
    }
    let original = build_names::label_value(login.secret.as_deref().unwrap_or_default());
    json!({
        "kind": "Secret",
        "type": "kubernetes.io/dockerconfigjson",
        "metadata": {"labels": {keys::CANONICAL_SECRET: "", keys::ORIGINAL_SECRET: original}},
        "data": data,
    })
}
