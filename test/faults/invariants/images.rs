//! Finished images stay, a pool keeps its base, and nodes get only a finished change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use machinist_harness::{Api, ApiError, condition};
use parking_lot::Mutex;
use serde_json::Value;

use super::Check;
use crate::pool::{BUILD, CONFIG, POOL, key, name, text};
use crate::proxy::Call;
use crate::signatures::{is_attachment_tag, key_ids};
use crate::store::{Contents, is_scratch};

/// For how long a config must have been ready with an image before nodes get it.
pub(crate) const SETTLING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Images {
    registry: Contents,
    /// Each finished image's tag, with the digest that it first had.
    finished: Mutex<BTreeMap<String, String>>,
    /// By name.
    configs: Mutex<HashMap<String, Config>>,
}

/// A MachineOSConfig, as the managers' writes have left it.
#[derive(Default)]
struct Config {
    uid: Value,
    version: u64,
    base: Option<String>,
    may_change_base: bool,
    /// Its image, and when the write arrived that made it ready with that image.
    ready: Option<(Value, Instant)>,
}

fn describe(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), name(object))
}

fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

fn base_digest(config: &Value) -> Option<String> {
    let record = config["metadata"]["annotations"]["machinist/base"].as_str()?;
    let record: Value = serde_json::from_str(record).unwrap();
    record["digest"].as_str().filter(|digest| !digest.is_empty()).map(str::to_owned)
}

impl Images {
    pub(super) fn new(registry: Contents) -> Self {
        Self { registry, finished: Mutex::default(), configs: Mutex::default() }
    }

    /// Lets the base digest of a config change once.
    pub(crate) fn expect_rebuild(&self, config: &str) {
        self.configs.lock().get_mut(config).unwrap().may_change_base = true;
    }

    /// Requires of a config that the test has restored that it keeps the base of its backup.
    pub(crate) fn note_restored(&self, config: &Value) {
        let (uid, base) = (config["metadata"]["uid"].clone(), base_digest(config));
        self.configs.lock().insert(name(config), Config { uid, base, ..Config::default() });
    }

    /// Checks a registry call. A forbidden call fails the check even if it never took effect.
    pub(super) fn check_registry_call(&self, call: &Call) -> Check {
        let target = call.head.uri.path().rsplit('/').next().unwrap();
        let is_finished =
            || self.finished.lock().iter().any(|(tag, digest)| tag == target || digest == target);
        if call.label == "delete-blob" || call.label == "delete-manifest" && is_finished() {
            return Err(format!("{} tries to delete {target}", call.sender));
        }
        Ok(())
    }

    pub(super) fn check_finished_images(&self) -> Check {
        let mut finished = self.finished.lock();
        let now = BTreeMap::from_iter(self.registry.tags());
        let is_image = |tag: &str| !is_scratch(tag) && !is_attachment_tag(tag);
        for (tag, digest) in now.iter().filter(|(tag, it)| is_image(tag) && !it.is_empty()) {
            let first = finished.entry(tag.clone()).or_insert_with(|| digest.clone());
            if first != digest {
                return Err(format!("the tag {tag} has moved from {first} to {digest}"));
            }
        }
        let lost = finished.keys().find(|tag| !now.contains_key(*tag));
        lost.map_or(Ok(()), |tag| Err(format!("the finished image {tag} has been deleted")))
    }

    /// The registry has the image that a config or a build names, and its signatures.
    pub(super) fn check_claim(&self, object: &Value) -> Check {
        let status = &object["status"];
        match status["currentImagePullSpec"].as_str().or(status["digestedImagePushSpec"].as_str()) {
            Some(image) if !self.registry.has(image) => {
                Err(format!("{} names {image}, which cannot be pulled", describe(object)))
            }
            Some(image) => {
                let mut keys = key_ids(object, "machinist/foundation", "trust");
                keys.extend(key_ids(object, "machinist/signed-with", "keys"));
                let history = object["metadata"]["annotations"]["machinist/image-history"].as_str();
                let earlier =
                    history.unwrap_or_default().lines().flat_map(|it| it.split(' ').next());
                earlier.chain([image]).try_for_each(|it| self.registry.check_signed(it, &keys))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_config(&self, call: &Call, stored: &Value) -> Check {
        self.check_claim(stored)?;
        let mut configs = self.configs.lock();
        let config = configs.entry(name(stored)).or_default();
        // The replies to two managers can overtake each other. These versions are etcd's.
        let version = text(&stored["metadata"]["resourceVersion"]).parse().unwrap();
        if version < config.version {
            return Ok(());
        }
        if config.uid != stored["metadata"]["uid"] {
            *config = Config { uid: stored["metadata"]["uid"].clone(), ..Config::default() };
        }
        config.version = version;

        let image = &stored["status"]["currentImagePullSpec"];
        let earlier = config.ready.take().filter(|(earlier, _)| earlier == image);
        config.ready = is_ready(stored).then(|| earlier.unwrap_or((image.clone(), call.arrived)));

        let base = base_digest(stored);
        if call.label.ends_with("-status") && is_ready(stored) && base.is_none() {
            return Err(format!("{} is ready, and records no base", describe(stored)));
        }
        let earlier = std::mem::replace(&mut config.base, base.clone());
        // A rebuild clears the digest until it has resolved the tag again.
        if earlier.is_some() && earlier != base && !std::mem::take(&mut config.may_change_base) {
            return Err(format!("the base changed from {earlier:?} to {base:?} unasked"));
        }
        Ok(())
    }

    pub(super) async fn check_handover(&self, api: &Api, call: &Call, stored: &Value) -> Check {
        let image = &stored["spec"]["image"]["ref"];
        let followed = text(&stored["metadata"]["annotations"]["machinist/follows"]);
        let ready = self.configs.lock().get(&followed).and_then(|config| config.ready.clone());
        let objection = match ready.filter(|(ready, _)| ready == image) {
            None => Some("its config is not ready with it"),
            Some((_, since)) if call.arrived - since < SETTLING_TIME => Some("it has not settled"),
            Some(_) if !self.registry.has(&text(image)) => Some("it cannot be pulled"),
            Some(_) => objection(api, &followed).await.unwrap_or(Some("the cluster is unreadable")),
        };
        objection.map_or(Ok(()), |why| Err(format!("{image} was handed over, though {why}")))
    }
}

/// Why nodes should not get the config's current image, by what the API server holds.
async fn objection(api: &Api, followed: &str) -> Result<Option<&'static str>, ApiError> {
    let (config, pool) = (api.try_get(CONFIG, followed).await?, api.try_get(POOL, followed).await?);
    let build = api.try_get(BUILD, &text(&config["status"]["machineOSBuild"]["name"])).await?;
    let declared = api.try_list("MachineConfig", &format!("{}={followed}", key("role"))).await?;
    let render = &pool["spec"]["configuration"];
    let sources = render["source"].as_array().into_iter().flatten();
    let sources: BTreeSet<_> = sources.map(|source| text(&source["name"])).collect();
    let objections = [
        (pool["spec"]["paused"] == true, "its pool is paused"),
        (!is_ready(&pool), "its pool is not ready"),
        (build["spec"]["machineConfig"]["name"] != render["name"], "its pool has another render"),
        (sources != declared.iter().map(name).collect(), "it lacks a MachineConfig"),
    ];
    Ok(objections.into_iter().find_map(|(applies, why)| applies.then_some(why)))
}
