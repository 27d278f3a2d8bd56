//! Gives turns to pull, and grants slots. There is one key for the whole cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::{ListParams, Patch};
use kube::core::ObjectMeta;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::node::MachineOSNode;
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::{Key, Requeue, SyncContext, Syncer};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::{Shared, writes};
use crate::fleet::{CLUSTER, Grant, Ledger, Surroundings, Survey, Tag, choose};
use crate::marks::is_marked;
use crate::objects::Node;
use crate::pool::{Pool, Rollout};
use crate::words::{later, until};

/// The ConfigMap, in the manager's namespace, that holds the [`Ledger`].
pub(crate) const LEDGER: &str = "machinist-rollout-slots";
const LEDGER_KEY: &str = "slots.json";
const SURVEYS_AT_ONCE: usize = 8;
/// Bounds the time for which surveys keep a sync from its other work.
const MAX_ROUNDS: usize = 8;
/// After passing over this many nodes in vain, only a freed slot is worth another look at once.
const COSTLY_SEARCH: usize = 64;

#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = v1::ConfigMap)]
#[serde(default)]
struct ConfigMap {
    metadata: ObjectMeta,
    data: BTreeMap<String, String>,
}

pub(super) struct Slots {
    shared: Arc<Shared>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Of the stored ledger that the fleet has: `Some(None)` if there is none, and `None` if that
    /// is not known.
    version: Option<Option<String>>,
    surveys: HashMap<String, Survey>,
    resting_until: Timestamp,
}

impl Syncer for Slots {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (shared, state) = (&*self.shared, &mut *self.state.lock().await);
        if state.version.is_none() {
            self.load(state).await?;
        }
        shared.change(|fleet| fleet.give_turns(&|rollout| shared.is_superseded(rollout)));
        let over = self.grants_that_are_over().await?;
        let rest = until(state.resting_until, Timestamp::now());
        let grants = if !shared.are_caches_current() || (!rest.is_zero() && over.is_empty()) {
            context.requeue_after(rest.max(Duration::from_millis(100)));
            Vec::new()
        } else {
            self.choose(&context, state).await?
        };
        if over.is_empty() && grants.is_empty() {
            return Ok(());
        }
        self.confirm(&grants).await?;
        let mut ledger = shared.fleet.lock().ledger().clone();
        for name in over {
            ledger.remove(&name);
        }
        ledger.extend(grants);
        self.store(state, ledger).await
    }
}

impl Slots {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, state: Mutex::default() }
    }

    fn key(&self) -> Key {
        Key::namespaced(&self.shared.namespace, LEDGER)
    }

    async fn load(&self, state: &mut State) -> anyhow::Result<()> {
        let stored = self.shared.writer.get::<ConfigMap>(&self.key()).await?;
        // Nodes' own objects show which slots are held, so a damaged ledger loses little.
        let text = stored.as_ref().and_then(|it| it.data.get(LEDGER_KEY));
        let ledger = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        self.shared.change(|fleet| fleet.set_ledger(ledger));
        state.version = Some(stored.and_then(|it| it.metadata.resource_version));
        Ok(())
    }

    async fn store(&self, state: &mut State, ledger: Ledger) -> anyhow::Result<()> {
        let (writer, key) = (&self.shared.writer, self.key());
        let data = json!({LEDGER_KEY: serde_json::to_string(&ledger)?});
        // Unless this write is seen to succeed, the ledger has to be read again.
        let written = match state.version.take().flatten() {
            Some(version) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
                writer.patch::<ConfigMap>(&key, Patch::Merge(&patch)).await
            }
            None => {
                let metadata = json!({"namespace": key.namespace, "name": key.name});
                let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
                writer.create::<ConfigMap>(&map).await
            }
        };
        let written = written.with_context(|| format!("cannot write ConfigMap {key}"))?;
        state.version = Some(written.metadata.resource_version);
        self.shared.change(|fleet| fleet.set_ledger(ledger));
        Ok(())
    }

    async fn grants_that_are_over(&self) -> kube::Result<Vec<String>> {
        let names = |tag| {
            let fleet = self.shared.fleet.lock();
            Vec::from_iter(fleet.tagged(CLUSTER, tag).map(|rank| rank.name.clone()))
        };
        let mut over = names(Tag::Finished);
        for name in names(Tag::Vanished) {
            let (writer, key) = (&self.shared.writer, Key::cluster(&name));
            // A Node that is still marked may yet be cordoned by a late write.
            let has_left = match writer.get::<Node>(&key).await? {
                Some(node) => {
                    !is_marked(&node) && writer.get::<MachineOSNode>(&key).await?.is_none()
                }
                None => true,
            };
            over.extend(has_left.then_some(name));
        }
        Ok(over)
    }

    /// Chooses nodes, and surveys the pods that the choice depends on.
    async fn choose(
        &self,
        context: &SyncContext,
        state: &mut State,
    ) -> anyhow::Result<Vec<(String, Grant)>> {
        let (shared, began) = (&*self.shared, Timestamp::now());
        if shared.have_budgets_changed.swap(false, Ordering::Relaxed) {
            // The others are renewed before a grant. Dropping them too would let budgets that come
            // and go elsewhere keep a long search from ever ending.
            for rank in shared.fleet.lock().tagged(CLUSTER, Tag::Drains) {
                state.surveys.remove(&rank.name);
            }
        }
        // However many nodes wait for their budgets, at most 20 are surveyed again each second.
        let validity = Duration::from_secs(10 + state.surveys.len() as u64 / 20);
        let valid_from = began.checked_sub(validity).unwrap_or(began);
        for _ in 0..MAX_ROUNDS {
            let allowed = |key: &Key| {
                shared.budgets.last_good(key).map_or(i32::MAX, |it| it.status.disruptions_allowed)
            };
            let choice = choose(
                &shared.fleet.lock(),
                &Surroundings {
                    surveys: &state.surveys,
                    fresh_from: began,
                    valid_from,
                    allowed: &allowed,
                    is_superseded: &|rollout| shared.is_superseded(rollout),
                    now: Timestamp::now(),
                },
            );
            if !choice.grants.is_empty() {
                // The ledger's change wakes this sync again.
                return Ok(choice.grants);
            }
            if choice.unsurveyed.is_empty() {
                self.rest(context, state, choice.passed_over, validity);
                return Ok(Vec::new());
            }
            let surveys = Vec::from_iter(choice.unsurveyed.into_iter().map(|it| self.survey(it)));
            let mut surveys = stream::iter(surveys).buffer_unordered(SURVEYS_AT_ONCE);
            while let Some(survey) = surveys.next().await {
                let (name, survey) = survey?;
                state.surveys.insert(name, Survey { at: survey.at.max(began), ..survey });
            }
        }
        context.requeue_after(Duration::ZERO);
        Ok(Vec::new())
    }

    /// Nobody can be chosen now.
    fn rest(
        &self,
        context: &SyncContext,
        state: &mut State,
        passed_over: usize,
        validity: Duration,
    ) {
        if passed_over >= COSTLY_SEARCH {
            state.resting_until = later(Timestamp::now(), Duration::from_secs(1));
        }
        if passed_over > 0 {
            context.requeue_after(validity);
        } else if self.shared.fleet.lock().ledger().is_empty() {
            state.surveys.clear();
        }
    }

    async fn survey(&self, name: String) -> kube::Result<(String, Survey)> {
        let found =
            self.shared.fleet.lock().entry(&name).map(|it| (it.node.clone(), it.rollout.clone()));
        let demand = match found {
            Some((Some(node), Some(rollout))) => self.shared.survey(&node, &rollout).await?,
            _ => Default::default(),
        };
        Ok((name, Survey { demand, at: Timestamp::now() }))
    }

    /// A cache that has missed a pause, a bad image or a second node must not lead to a grant.
    async fn confirm(&self, grants: &[(String, Grant)]) -> anyhow::Result<()> {
        if grants.iter().any(|(_, grant)| grant.is_alone) {
            let two = ListParams::default().limit(2);
            if writes::list::<Node>(&self.shared.client, &two).await?.len() > 1 {
                return Err(Requeue.into());
            }
        }
        let rollouts: BTreeMap<String, Arc<Rollout>> = {
            let fleet = self.shared.fleet.lock();
            let of_nodes = grants.iter().filter_map(|(name, _)| fleet.entry(name)?.rollout.clone());
            of_nodes.map(|rollout| (rollout.name.clone(), rollout)).collect()
        };
        for (name, cached) in rollouts {
            let (writer, key) = (&self.shared.writer, Key::cluster(&name));
            let (pool, policy) = tokio::try_join!(
                writer.get::<MachineConfigPool>(&key),
                writer.get::<MachineOSPolicy>(&key)
            )?;
            let stored = pool.map(|pool| {
                Pool::new(&pool, policy.as_ref(), Timestamp::now())
                    .with_secrets(cached.secrets.clone())
            });
            if stored.and_then(|pool| pool.rollout) != Some(cached) {
                self.shared.refresh_pool(&name);
                return Err(Requeue.into());
            }
        }
        Ok(())
    }
}
