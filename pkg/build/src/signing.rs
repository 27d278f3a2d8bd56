//! The keys that a policy names: those that sign a pool's images, and those that verify its base.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_image::{KeyError, PublicKey, Reference, SigningKey};
use machinist_osconfig::build_names::{self, sha256};
use parking_lot::Mutex;
use serde_json::json;

use crate::objects::{KEY_SUFFIX, PASSWORD_SUFFIX, Secret};
use crate::registry::secret_or_missing;
use crate::state::BuildRecord;

const FIELD: &str = "the MachineOSPolicy's spec.signing.secretName";
/// A rotation takes two.
const MAX_KEYS: usize = 8;

/// How one config's images are signed.
#[derive(Clone, Debug)]
pub(crate) struct Signer {
    /// Never empty.
    pub(crate) keys: Arc<[SigningKey]>,
    /// The config's push spec. Only images in its repository are signed.
    pub(crate) repository: Reference,
    /// Whether images make their nodes require a signature by one of the keys.
    pub(crate) is_trusted: bool,
}

impl Signer {
    pub(crate) fn key_ids(&self) -> BTreeSet<String> {
        self.keys.iter().map(|key| key.public().id()).collect()
    }

    pub(crate) fn covers(&self, image: &Reference) -> bool {
        image.name() == self.repository.name()
    }
}

/// The part of a snapshot that concerns signing.
#[derive(Clone)]
pub(crate) struct SigningInputs {
    /// `None` if the policy asks for no signatures.
    pub(crate) signer: Result<Option<Signer>, Verdict>,
    /// For each digest of an image that trusts some key and that nodes use, one of those nodes.
    pub(crate) users: HashMap<String, String>,
}

impl Default for SigningInputs {
    fn default() -> Self {
        Self { signer: Ok(None), users: HashMap::new() }
    }
}

impl SigningInputs {
    pub(crate) fn signer(&self) -> Option<&Signer> {
        self.signer.as_ref().ok()?.as_ref()
    }

    /// The IDs of the keys that a new image makes its nodes trust.
    pub(crate) fn trust(&self) -> Result<BTreeSet<String>, Verdict> {
        let signer = self.signer.as_ref().map_err(Clone::clone)?.as_ref();
        Ok(signer.filter(|signer| signer.is_trusted).map(Signer::key_ids).unwrap_or_default())
    }

    /// The keys that a build's image trusts, if none of them would sign the config's next image.
    pub(crate) fn refusing_keys(
        &self,
        config: &MachineOSConfig,
        build: &MachineOSBuild,
    ) -> Option<BTreeSet<String>> {
        let trusted = BuildRecord::of(build)?.trust;
        let signing = self.signer().map(Signer::key_ids).unwrap_or_default();
        let is_same_repository = build_names::repository(&build.spec.rendered_image_push_spec)
            == build_names::repository(&config.spec.rendered_image_push_spec);
        (is_same_repository && !trusted.is_empty() && trusted.is_disjoint(&signing))
            .then_some(trusted)
    }
}

/// The policy's `base.publicKeys`.
pub(crate) fn base_keys(policy: Option<&MachineOSPolicy>) -> Result<Vec<PublicKey>, Verdict> {
    let Some(policy) = policy else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    for (index, pem) in policy.spec.base_public_keys().iter().enumerate() {
        keys.extend(PublicKey::parse_all(pem).map_err(|cause| {
            let name = policy.name_any();
            let message = format!("MachineOSPolicy {name}: spec.base.publicKeys[{index}]: {cause}");
            Verdict::stalled("InvalidPolicy", message)
        })?);
    }
    Ok(keys)
}

/// What was read from a Secret's entries, by a hash of the entry and its password.
type ReadKeys = BTreeMap<String, Result<SigningKey, KeyError>>;

/// Reads signing Secrets. Decrypting a key takes 64 MiB, so each is read once, and one at a time.
#[derive(Default)]
pub(crate) struct Keyrings {
    /// By the name of the Secret.
    read: Mutex<HashMap<String, ReadKeys>>,
    turn: tokio::sync::Mutex<()>,
}

impl Keyrings {
    /// `secret` looks a Secret up by its name.
    pub(crate) async fn signer(
        &self,
        config: &MachineOSConfig,
        policy: Option<&MachineOSPolicy>,
        secret: impl FnOnce(&str) -> Option<Arc<Secret>>,
    ) -> Result<Option<Signer>, Verdict> {
        let Some(signing) = policy.and_then(|policy| policy.spec.signing.as_ref()) else {
            return Ok(None);
        };
        let name = &signing.secret_name;
        let secret = secret(name);
        let keys = self.keys(name, secret_or_missing(FIELD, name, secret.as_deref())?).await;
        let keys = keys.map_err(|cause| {
            Verdict::stalled("SecretInvalid", format!("{FIELD}: Secret {name} is invalid: {cause}"))
        })?;
        // A build fails on a push spec that is no reference, and says why.
        let repository = config.spec.rendered_image_push_spec.parse().ok();
        Ok(repository.map(|repository| Signer { keys, repository, is_trusted: signing.trust }))
    }

    async fn keys(&self, name: &str, secret: &Secret) -> Result<Arc<[SigningKey]>, String> {
        let entries = Vec::from_iter(secret.signing_keys());
        if entries.is_empty() || entries.len() > MAX_KEYS {
            let count = entries.len();
            return Err(format!(
                "it has {count} entries named *{KEY_SUFFIX}, and must have 1 to {MAX_KEYS}"
            ));
        }
        let (mut keys, mut hashes) = (Vec::<SigningKey>::new(), Vec::new());
        for (stem, file) in entries {
            // A second key that is made with the same password needs no second entry for it.
            let password = |stem| secret.value(&format!("{stem}{PASSWORD_SUFFIX}"));
            let password = password(stem).or_else(|| password("cosign")).unwrap_or_default();
            let hash = sha256(json!([sha256(file), sha256(password)]).to_string());
            let key = self.key(name, &hash, file, password).await.map_err(|cause| match cause {
                KeyError::WrongPassword => {
                    format!("{stem}{KEY_SUFFIX}: {cause}; put it in {stem}{PASSWORD_SUFFIX}")
                }
                _ => format!("{stem}{KEY_SUFFIX}: {cause}"),
            })?;
            hashes.push(hash);
            if keys.iter().all(|other| other.public() != key.public()) {
                keys.push(key);
            }
        }
        self.read.lock().entry(name.to_owned()).or_default().retain(|it, _| hashes.contains(it));
        Ok(keys.into())
    }

    async fn key(
        &self,
        secret: &str,
        hash: &str,
        file: &[u8],
        password: &[u8],
    ) -> Result<SigningKey, KeyError> {
        let known = || self.read.lock().get(secret)?.get(hash).cloned();
        if let Some(key) = known() {
            return key;
        }
        let _turn = self.turn.lock().await;
        if let Some(key) = known() {
            return key;
        }
        let (file, password) = (file.to_vec(), password.to_vec());
        let key = tokio::task::spawn_blocking(move || SigningKey::parse(&file, &password)).await;
        let key = key.unwrap_or(Err(KeyError::Damaged));
        self.read.lock().entry(secret.to_owned()).or_default().insert(hash.to_owned(), key.clone());
        key
    }
}
