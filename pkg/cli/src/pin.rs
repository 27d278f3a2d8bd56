//! `machinist pin`.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use kube::api::DynamicObject;
use kube::{Resource, ResourceExt};
use machinist_api::os_build::digest_of;
use machinist_api::policy::MachineOSPolicy;
use machinist_api::rollout::RolloutRecord;
use machinist_image::{ErrorKind, Reference};
use serde_json::{Value, json};

use crate::cluster::{Cluster, Connection};
use crate::pool_images::PoolImages;
use crate::pool_registry::PoolRegistry;
use crate::registry::RegistryOptions;
use crate::terminal::{self, Format};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Prints a pool's MachineOSPolicy with a new `spec.pin`. It writes nothing to the cluster.
#[derive(Debug, Clone)]
pub struct Pin {
    /// The pool's name.
    pub pool: String,
    /// Which image to pin.
    pub choice: PinChoice,
    /// The form of the output.
    pub format: Format,
    /// The manager's namespace, which holds the push Secret.
    pub namespace: String,
    /// How the image's registry is reached.
    pub registry: RegistryOptions,
    /// Which cluster to ask.
    pub connection: Connection,
}

/// How the image to pin is found.
#[derive(Debug, Clone)]
pub enum PinChoice {
    /// The image that the pool's nodes got before their present one.
    Previous,
    /// The image that this other pool's nodes get.
    FromPool(String),
    /// This reference. A tag is looked up.
    Image(String),
}

impl Pin {
    /// Prints the whole policy, since `kubectl apply` would remove the fields that were left out.
    pub async fn run(&self) -> anyhow::Result<()> {
        let cluster = self.connection.open().await?;
        let pool = PoolImages::read(&cluster, &self.pool).await?;
        let with_rollout = pool.with_rollout(&cluster).await?;
        let record = with_rollout.as_ref().map(RolloutRecord::of).unwrap_or_default();
        let image = match &self.choice {
            PinChoice::Previous => {
                let (mut given, mut built) =
                    (pool.handed_over(&cluster, with_rollout.as_ref()).await?, pool.built());
                // The present image stays in the lists, since the step back starts from it.
                let present = pool.pin().or(pool.config.image()).map(digest_of);
                for images in [&mut given, &mut built] {
                    images.retain(|it| {
                        Some(digest_of(it)) == present || failure(&record, it).is_none()
                    });
                }
                previous(pool.pin(), &given, &built)
                    .with_context(|| format!("pool {} has no earlier image", self.pool))?
            }
            PinChoice::FromPool(other) => image_of(&cluster, other).await?,
            PinChoice::Image(image) => image.trim().to_owned(),
        };
        let registry =
            PoolRegistry::open(&self.registry, &cluster, &self.namespace, &pool.config).await?;
        let image = by_digest(&registry, image.parse()?).await?;
        if let Some(failure) = failure(&record, &image.to_string()) {
            terminal::warn(format!("{failure}, so no node of pool {} will get it", self.pool));
        }
        self.format.print(&with_pin(pool.policy.as_ref(), &self.pool, &image)).map(drop)
    }
}

/// The image before the pinned one or, without a pin, before the current one. What nodes were
/// given counts first, since an image that was current for a moment may be half of a change.
fn previous(pin: Option<&str>, handed_over: &[String], built: &[String]) -> Option<String> {
    let present = digest_of(pin.or(built.first().map(String::as_str))?);
    let position = |images: &[String]| images.iter().position(|it| digest_of(it) == present);
    let given = handed_over.get(position(handed_over).map_or(0, |position| position + 1));
    let earlier = position(built).and_then(|position| built.get(position + 1));
    match position(handed_over) {
        // A pin that was never handed over is a step back that has not taken effect yet.
        None if pin.is_some() => earlier.or(given),
        _ => given.or(earlier),
    }
    .cloned()
}

/// Why a rollout has marked an image as bad, if it has.
fn failure(record: &RolloutRecord, image: &str) -> Option<String> {
    let bad = record.bad.iter().find(|bad| bad.image.digest() == digest_of(image))?;
    Some(format!("{image} has failed on node {}: {}", bad.node, bad.cause.message))
}

async fn image_of(cluster: &Cluster, name: &str) -> anyhow::Result<String> {
    let pool = PoolImages::read(cluster, name).await?;
    if let (Some(_), Some(policy)) = (pool.pin(), pool.policy.clone()) {
        let policy: MachineOSPolicy = policy.try_parse().context("cannot decode the policy")?;
        if let Some(refusal) = policy.pin_condition().filter(|it| it.status == "False") {
            bail!("the nodes of pool {name} do not get its pin: {}", refusal.message);
        }
    }
    let with_rollout = pool.with_rollout(cluster).await?;
    let record = with_rollout.as_ref().map(RolloutRecord::of).unwrap_or_default();
    let latest = pool.pin().or(pool.config.image());
    // An image that is still on its way to the nodes has not proved itself.
    let given = match (&record.last_good, pool.pin()) {
        (Some(last_good), _) => Some(last_good.reference.clone()),
        (None, Some(pin)) => Some(pin.to_owned()),
        (None, None) => pool.handed_over(cluster, with_rollout.as_ref()).await?.into_iter().next(),
    };
    if given.is_some() && given.as_deref() != latest {
        let state =
            if record.last_good.is_some() { "do not all run" } else { "have not been given" };
        terminal::note(format!("pool {name} has a newer image, which its nodes {state}"));
    }
    let image = given.or(latest.map(str::to_owned));
    let image = image.with_context(|| format!("pool {name} has no image yet"))?;
    failure(&record, &image).map_or(Ok(image), |failure| bail!("in pool {name}, {failure}"))
}

/// Asks the registry. A digest that cannot be checked from here is left for the manager to check.
async fn by_digest(registry: &PoolRegistry, image: Reference) -> anyhow::Result<Reference> {
    let remote = registry.remote(image.clone())?;
    match (registry.client.describe(&remote, &BTreeSet::new()).await, image.digest()) {
        (Ok(description), _) => Ok(description.reference),
        (Err(error), Some(digest)) => {
            ensure!(!matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid), error);
            terminal::warn(format!("the image is not checked until the pin is applied: {error}"));
            Ok(image.with_digest(digest.clone()))
        }
        (Err(error), None) => Err(error.into()),
    }
}

/// The policy as a file would hold it: without its status, and the metadata that the server sets.
fn with_pin(stored: Option<&DynamicObject>, pool: &str, image: &Reference) -> Value {
    let mut policy = json!({
        "apiVersion": MachineOSPolicy::api_version(&()),
        "kind": MachineOSPolicy::kind(&()),
        "metadata": {"name": pool},
    });
    if let Some(stored) = stored {
        let mut annotations = stored.annotations().clone();
        annotations.remove(LAST_APPLIED);
        for (field, map) in [("labels", stored.labels()), ("annotations", &annotations)] {
            if !map.is_empty() {
                policy["metadata"][field] = json!(map);
            }
        }
        policy["spec"] = json!(stored.data["spec"].as_object());
    }
    policy["spec"]["pin"] = json!(image.to_string());
    policy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_previous_image_is_the_last_that_nodes_had_or_else_the_last_that_was_current() {
        let images = |digests: &str| Vec::from_iter(digests.chars().map(|it| format!("os@{it}")));
        for (case, pin, handed_over, built, expected) in [
            ("no follower", None, "", "321", Some("os@2")),
            ("a second step", Some("os@2"), "", "321", Some("os@1")),
            ("the first image", Some("os@1"), "", "321", None),
            ("no image", None, "", "", None),
            ("2 never reached a node", None, "31", "321", Some("os@1")),
            ("3 has not reached one yet", None, "1", "321", Some("os@1")),
            ("the follower is new", None, "3", "321", Some("os@2")),
            ("a pin that is not in effect", Some("os@2"), "3", "321", Some("os@1")),
            ("a promoted image", Some("other@b"), "ba1", "21", Some("os@a")),
            ("a promoted image, and no follower", Some("other@b"), "", "21", None),
        ] {
            let found = previous(pin, &images(handed_over), &images(built));
            assert_eq!(found.as_deref(), expected, "{case}");
        }
    }
}
