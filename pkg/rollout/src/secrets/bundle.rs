//! From a pool's policy and the Secrets to the values that its nodes get.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::keys::FOR_NODES;
use machinist_api::node::{Cause, SealedFile, SealedPullSecret};
use machinist_api::os_build::{DEFAULT_PULL_SECRET, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_api::rollout::SecretFile;
use machinist_registry::{Credentials, Reference};
use serde_json::json;

use super::readiness::{INVALID, MISSING, NOT_FOR_NODES, TOO_LARGE};
use super::secret::{MAX_BYTES, Secret};
use super::short_hash;
use crate::words::cause;

const DEFAULT_MODE: u32 = 0o600;
const PULL_FIELD: &str = "spec.rollout.pullSecretName";

/// What a pool's values are made from.
pub(super) struct Inputs<'a> {
    pub(super) policy: &'a MachineOSPolicy,
    /// Those of all pools.
    pub(super) configs: &'a [Arc<MachineOSConfig>],
    pub(super) secret: &'a dyn Fn(&str) -> Option<Arc<Secret>>,
}

/// What each node of a pool gets, before it is sealed. It has no `Debug`, so that it cannot be
/// logged.
pub(super) struct Bundle {
    pub(super) pool: String,
    /// Changes whenever a value may have. It is made from resource versions, and from no value.
    pub(super) version: String,
    pub(super) files: Vec<(SealedFile, Option<Vec<u8>>)>,
    pub(super) pull_secret: Option<(SealedPullSecret, Option<Vec<u8>>)>,
}

impl Bundle {
    /// `None` if the pool's nodes get nothing.
    pub(super) fn of(inputs: &Inputs) -> Option<Self> {
        let rollout = inputs.policy.spec.rollout.as_ref()?;
        let mut reader = Reader { inputs, versions: Vec::new(), room: MAX_BYTES };
        let logins = match &rollout.pull_secret_name {
            Some(name) => Some(reader.named_logins(name)),
            None => reader.default_logins().map(Ok),
        };
        let pull_secret = logins.map(|logins| {
            let (value, problem) = split(logins.and_then(|it| reader.admit(PULL_FIELD, it)));
            let is_default = rollout.pull_secret_name.is_none();
            (SealedPullSecret { is_default, value: None, problem }, value)
        });
        let files = Vec::from_iter(rollout.secrets.iter().map(|entry| {
            let (value, problem) = split(reader.value(entry));
            let SecretFile { path, mode, user, group, .. } = entry.clone();
            let mode = mode.unwrap_or(DEFAULT_MODE);
            (SealedFile { path, mode, user, group, value: None, problem }, value)
        }));
        if files.is_empty() && pull_secret.is_none() {
            return None;
        }
        let pool = inputs.policy.name_any();
        let entries = Vec::from_iter(files.iter().map(|(file, _)| file));
        let pull = pull_secret.as_ref().map(|(pull, _)| pull);
        let version = short_hash(&json!([pool, entries, pull, reader.versions]));
        Some(Self { pool, version, files, pull_secret })
    }

    pub(super) fn problems(&self) -> impl Iterator<Item = &Cause> {
        let of_pull = self.pull_secret.iter().map(|(pull, _)| &pull.problem);
        of_pull.chain(self.files.iter().map(|(file, _)| &file.problem)).flatten()
    }
}

/// Reads values, and notes where they came from.
struct Reader<'a> {
    inputs: &'a Inputs<'a>,
    versions: Vec<String>,
    /// How many more bytes the pool's values may have.
    room: usize,
}

impl<'a> Reader<'a> {
    fn value(&mut self, entry: &SecretFile) -> Result<Vec<u8>, Cause> {
        let SecretFile { secret_name: name, key, path, .. } = entry;
        let secret = self.secret(path, name)?;
        if let Some(contents) = secret.guarded_contents() {
            return Err(cause(
                NOT_FOR_NODES,
                format!(
                    "{path}: Secret {name} holds {contents}; if every node of the pool may have it, \
                     give the Secret the label {FOR_NODES}=true"
                ),
            ));
        }
        if secret.is_too_large(key) {
            return Err(too_large(path));
        }
        let missing = || cause(MISSING, format!("{path}: Secret {name} has no key {key}"));
        let value = self.admit(path, secret.value(key).ok_or_else(missing)?.to_vec())?;
        self.note(&secret, key.clone());
        Ok(value)
    }

    /// All of the Secret's logins, since a host may pull through a mirror.
    fn named_logins(&mut self, name: &str) -> Result<Vec<u8>, Cause> {
        let secret = self.secret(PULL_FIELD, name)?;
        if [".dockerconfigjson", ".dockercfg"].iter().any(|key| secret.is_too_large(key)) {
            return Err(too_large(PULL_FIELD));
        }
        let logins = logins(&secret).map_err(|error| {
            cause(INVALID, format!("{PULL_FIELD}: Secret {name} is invalid: {error}"))
        })?;
        // bootc does not know the kubelet's wildcards. Only the registries that they stand for count
        // for the version, or each new pin would be a write to each node.
        let pushed = self.config().map(|config| &config.spec.rendered_image_push_spec);
        let images = pushed.into_iter().chain(&self.inputs.policy.spec.pin);
        let mut hosts = Vec::from_iter(images.filter_map(|image| image.split('/').next()));
        hosts.dedup();
        let hosts = hosts.join(" ");
        let logins = logins.with_hosts_in(&hosts);
        self.note(&secret, hosts);
        Ok(logins.to_docker_config().into_bytes())
    }

    /// The one login of the base's pull Secret that fits the pool's repository. A login with which
    /// any pool pushes could replace the images of every node, so it is left out.
    fn default_logins(&mut self) -> Option<Vec<u8>> {
        let spec = &self.config()?.spec;
        let name = spec.base_image_pull_secret.as_ref().map_or(DEFAULT_PULL_SECRET, |it| &it.name);
        let secret = (self.inputs.secret)(name)?;
        let repository: Reference = spec.rendered_image_push_spec.parse().ok()?;
        let mut login = logins(&secret).ok()?.only_for(&repository);
        // Without the pool's own push Secret, nothing shows that this login is another.
        logins(&*(self.inputs.secret)(&spec.rendered_image_push_secret.name)?).ok()?;
        for config in self.inputs.configs {
            let push = (self.inputs.secret)(&config.spec.rendered_image_push_secret.name);
            push.and_then(|it| logins(&it).ok()).inspect(|push| login.remove_shared_with(push));
        }
        self.note(&secret, spec.rendered_image_push_spec.clone());
        let json = login.to_docker_config().into_bytes();
        (!login.is_empty()).then_some(json)
    }

    fn secret(&self, user: &str, name: &str) -> Result<Arc<Secret>, Cause> {
        (self.inputs.secret)(name).ok_or_else(|| {
            let message =
                format!("{user}: Secret {name} does not exist in the manager's namespace");
            cause(MISSING, message)
        })
    }

    fn admit(&mut self, user: &str, value: Vec<u8>) -> Result<Vec<u8>, Cause> {
        self.room = self.room.checked_sub(value.len()).ok_or_else(|| too_large(user))?;
        Ok(value)
    }

    fn note(&mut self, secret: &Secret, part: String) {
        let ids = [secret.uid(), secret.resource_version()].map(Option::unwrap_or_default);
        self.versions.extend(ids.into_iter().chain([part]));
    }

    fn config(&self) -> Option<&'a MachineOSConfig> {
        let pool = self.inputs.policy.name_any();
        let mut configs = self.inputs.configs.iter().map(Arc::as_ref);
        configs.find(|config| config.spec.machine_config_pool.name == pool)
    }
}

fn logins(secret: &Secret) -> machinist_registry::Result<Credentials> {
    Credentials::from_secret(&secret.type_, |key| secret.value(key))
}

fn split(outcome: Result<Vec<u8>, Cause>) -> (Option<Vec<u8>>, Option<Cause>) {
    outcome.map_or_else(|problem| (None, Some(problem)), |value| (Some(value), None))
}

fn too_large(user: &str) -> Cause {
    let limit = MAX_BYTES >> 10;
    cause(TOO_LARGE, format!("{user}: with it, the pool's values have over {limit} KiB"))
}
