//! Seals each pool's Secrets into the specs of its MachineOSNodes. Nothing else writes
//! `spec.secrets`.

mod bundle;
mod metrics;
mod readiness;
mod seal;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use machinist_api::node::{Action, Cause, MachineOSNode, SealedSecrets};
use machinist_api::os_build::MachineOSConfig;
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::{
    Controller, ControllerContext, Filter, Index, Informer, Key, SyncContext, Syncer, Writer,
    json_patch,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::bundle::{Bundle, Inputs};
pub(crate) use self::readiness::Readiness;
use self::seal::{is_current, public_key, seal};
use self::secret::Secret;

const WORKERS: usize = 4;
/// Stands for the namespace in the key of a pool, which a node's key lacks.
const POOL: &str = "pool";

/// The caches that pools' values are made from.
#[derive(Clone)]
pub(crate) struct Sources {
    namespace: String,
    policies: Informer<MachineOSPolicy>,
    configs: Informer<MachineOSConfig>,
    pub(crate) secrets: Informer<Secret>,
}

impl Sources {
    pub(crate) fn new(context: &ControllerContext) -> Self {
        let factories = context.factories();
        let secrets = factories.kube_namespaced.informer();
        secrets.set_transform(Secret::trim);
        let (policies, configs) = (factories.custom.informer(), factories.custom.informer());
        Self { namespace: context.namespace().into(), policies, configs, secrets }
    }

    /// The pools that any change of a Secret may concern.
    pub(crate) fn pools(&self) -> Vec<String> {
        let with_rollout = self.policies.list().into_iter().filter(|it| it.spec.rollout.is_some());
        with_rollout.map(|policy| policy.name_any()).collect()
    }

    pub(crate) fn readiness(&self, policy: Option<&MachineOSPolicy>) -> Readiness {
        policy.and_then(|it| self.bundle(it)).as_ref().map(Readiness::of).unwrap_or_default()
    }

    fn bundle(&self, policy: &MachineOSPolicy) -> Option<Bundle> {
        let secret = |name: &str| self.secrets.last_good(&Key::namespaced(&self.namespace, name));
        Bundle::of(&Inputs { policy, configs: &self.configs.list(), secret: &secret })
    }
}

/// The controller. A pool's sync queues its outdated nodes, and a node's sync writes.
pub(crate) fn controller(
    context: &ControllerContext,
    sources: Sources,
) -> anyhow::Result<Controller> {
    let nodes = context.factories().custom.informer::<MachineOSNode>();
    nodes.set_transform(seal::trim);
    metrics::register(context, &nodes)?;

    let of_policy = |policy: &ObjectMeta| {
        vec![Key::namespaced(POOL, policy.name.as_deref().unwrap_or_default())]
    };
    let cached = sources.clone();
    let every_pool = move |_: &ObjectMeta| {
        cached.pools().into_iter().map(|it| Key::namespaced(POOL, it)).collect()
    };
    let may_differ = |old: &MachineOSNode, new: &MachineOSNode| {
        (&old.spec.pool, &old.spec.secrets, public_key(old), is_leaving(old))
            != (&new.spec.pool, &new.spec.secrets, public_key(new), is_leaving(new))
    };
    let has_new_spec = |old: &MachineOSConfig, new: &MachineOSConfig| old.spec != new.spec;
    let configs = Filter::all().on_update(has_new_spec).to_keys_by_metadata(every_pool.clone());
    Ok(Controller::builder(context, "rollout-secrets")
        .informer(&nodes, Filter::all().on_update(may_differ))
        .informer(&sources.policies, Filter::all().to_keys_by_metadata(of_policy))
        .informer(&sources.secrets, Filter::all().to_keys_by_metadata(every_pool))
        .informer(&sources.configs, configs)
        .recorder(context.recorder("machinist-rollout"))
        .workers(WORKERS)
        .build(Sealer {
            by_pool: nodes.index(|node| vec![node.spec.pool.clone()]),
            nodes,
            sources,
            writer: context.writer("rollout-secrets"),
            reported: Mutex::default(),
        }))
}

struct Sealer {
    sources: Sources,
    nodes: Informer<MachineOSNode>,
    by_pool: Index<MachineOSNode>,
    writer: Writer,
    /// By pool: the problems that have had their events.
    reported: Mutex<HashMap<String, Vec<Cause>>>,
}

impl Syncer for Sealer {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        if context.key.namespace == POOL {
            return self.sync_pool(&context);
        }
        let Some(node) = self.nodes.get(&context.key)? else { return Ok(()) };
        let policy = self.sources.policies.get(&Key::cluster(&node.spec.pool))?;
        let bundle = policy.and_then(|policy| self.sources.bundle(&policy));
        let change = match decide(&node, bundle.as_ref()) {
            None => return Ok(()),
            Some(Change::Remove) => json!({"op": "remove", "path": "/spec/secrets"}),
            Some(Change::Seal(bundle, key)) => {
                let earlier = self.earlier(&node, bundle).await?;
                let Some(sealed) = seal(bundle, &context.key.name, key, earlier.as_ref()) else {
                    let note = "status.secrets.publicKey is not a key, so the node gets no Secret";
                    context.recorder.warning(&*node, readiness::NOT_SEALED, note);
                    return Ok(());
                };
                json!({"op": "add", "path": "/spec/secrets", "value": sealed})
            }
        };
        // A former leader's late write must not bring an old value back.
        let version = node.resource_version();
        let unchanged =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version});
        let patch = json_patch(json!([change, unchanged]))?;
        let written = self.writer.patch::<MachineOSNode>(&context.key, patch).await?;
        self.nodes.wait_for_version(&written.metadata).await;
        Ok(())
    }
}

impl Sealer {
    fn sync_pool(&self, context: &SyncContext) -> anyhow::Result<()> {
        let pool = &context.key.name;
        let policy = self.sources.policies.get(&Key::cluster(pool))?;
        let bundle = policy.as_ref().and_then(|policy| self.sources.bundle(policy));
        for node in self.by_pool.get(pool) {
            if decide(&node, bundle.as_ref()).is_some() {
                context.queue.add(Key::of(&*node));
            }
        }
        let mut reported = self.reported.lock();
        let known = reported.remove(pool).unwrap_or_default();
        if let Some((policy, bundle)) = policy.zip(bundle) {
            for new in bundle.problems().filter(|it| !known.contains(it)) {
                context.recorder.warning(&*policy, &new.reason, &new.message);
            }
            reported.insert(pool.clone(), bundle.problems().cloned().collect());
        }
        Ok(())
    }

    /// The node's sealed values, which the cache lacks, if some of them must stay.
    async fn earlier(
        &self,
        node: &MachineOSNode,
        bundle: &Bundle,
    ) -> kube::Result<Option<SealedSecrets>> {
        if node.spec.secrets.is_none() || bundle.problems().next().is_none() {
            return Ok(None);
        }
        let stored = self.writer.get::<MachineOSNode>(&Key::of(node)).await?;
        Ok(stored.and_then(|node| node.spec.secrets))
    }
}

enum Change<'a> {
    Remove,
    /// To this public key.
    Seal(&'a Bundle, &'a str),
}

fn decide<'a>(node: &'a MachineOSNode, bundle: Option<&'a Bundle>) -> Option<Change<'a>> {
    let sealed = node.spec.secrets.as_ref();
    match (bundle.filter(|_| !is_leaving(node)), public_key(node)) {
        (Some(bundle), Some(key)) => {
            (!is_current(node, bundle)).then_some(Change::Seal(bundle, key))
        }
        // A restored backup has no status yet, and its values may well open.
        (Some(bundle), None) => sealed.filter(|it| it.pool != bundle.pool).map(|_| Change::Remove),
        (None, _) => sealed.map(|_| Change::Remove),
    }
}

fn is_leaving(node: &MachineOSNode) -> bool {
    node.request().is_some_and(|request| request.action == Action::Release)
}

/// The first problem that a node has with its Secrets.
pub(crate) fn node_problem(node: &MachineOSNode) -> Option<Cause> {
    node.secret_problems().into_iter().next()
}

fn short_hash(value: &Value) -> String {
    hex::encode(&Sha256::digest(value.to_string())[..8])
}
