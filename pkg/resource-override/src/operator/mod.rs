//! The operator: it installs the webhook for the ClusterResourceOverride named `cluster`.

mod chain;
mod cleanup;
mod drift;
mod manifests;
mod objects;
mod parts;
mod pods;
mod probe;
mod repairs;
mod rotation;
mod status;
mod workload;

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, Patch};
use kube::core::PartialObjectMeta;
use kube::{Client, ResourceExt};
use machinist_api::autoscaling::ClusterResourceOverrideStatus;
use machinist_api::config::ApiServer;
use machinist_runtime::{
    CacheState, Controller, ControllerContext, Filter, Informer, Key, SyncContext, Syncer, Writer,
};
use serde_json::json;
use tokio::sync::Mutex;

use self::chain::{OperatorState, Reconcile};
pub use self::cleanup::{remove_webhook, stop_manager};
use self::manifests::Enforcement;
use self::objects::{Objects, is_race};
use self::parts::{CERTIFICATE, POLICY, Part, REGISTRATION};
use self::pods::OperandPod;
use self::probe::Probe;
use crate::certificate::{self, Material};
use crate::conditions::status_patch;
use crate::names::CLUSTER;
use crate::options::{Operand, Options};
use crate::watched::ClusterPolicy;
use crate::webhook::Served;

const NAME: &str = "resource-override";
/// A timer stands still while the machine sleeps, but the certificate keeps ageing.
const LONGEST_TIMER: Duration = Duration::from_secs(3600);

pub(crate) fn controller(
    context: &ControllerContext,
    options: Options,
    served: Option<Served>,
) -> Result<Controller> {
    let (factories, namespace) = (context.factories(), context.namespace());
    let (owner, api_server) =
        (ClusterPolicy::informer(context), factories.config.named(CLUSTER).informer());
    let home = factories.kube.named(namespace).informer();
    let mut builder = Controller::builder(context, NAME)
        .informer(&home, Filter::all().to_key(Key::cluster(CLUSTER)))
        .optional_informer(&owner, Filter::all())
        .optional_informer(&api_server, Filter::all())
        .initial_event(Key::cluster(CLUSTER))
        .recorder(context.recorder(NAME));

    // Every event maps to `cluster`, so that an object is repaired even without its owner reference.
    let mut installed = Vec::new();
    for part in parts::all() {
        let factory = if part.namespace(namespace).is_some() {
            &factories.kube_namespaced
        } else {
            &factories.kube
        };
        let informer = factory.named(part.name).informer_with(&part.resource());
        builder = builder.optional_informer(&informer, Filter::all().to_key(Key::cluster(CLUSTER)));
        installed.push((part, informer));
    }

    let pods = matches!(options.operand, Operand::Pods(_)).then(|| OperandPod::informer(context));
    if let Some(pods) = &pods {
        builder = builder.informer(pods, OperandPod::filter());
    }

    let (secret, key) =
        (certificate::informer(context), Key::namespaced(namespace, CERTIFICATE.name));
    let presented = served.clone();
    certificate::export_expiry(context.metrics(), move || match &presented {
        Some(served) => served.material(),
        None => secret.last_good(&key).map(|secret| Material::of_secret(&secret.data)),
    })?;

    Ok(builder.build(Operator {
        options,
        namespace: namespace.into(),
        home,
        owner,
        api_server,
        installed,
        pods,
        served,
        client: context.clients().client(NAME),
        writer: context.writer(NAME),
        state: Mutex::default(),
    }))
}

struct Operator {
    options: Options,
    namespace: String,
    home: Informer<PartialObjectMeta<Namespace>>,
    owner: Informer<ClusterPolicy>,
    api_server: Informer<ApiServer>,
    installed: Vec<(Part, Informer<DynamicObject>)>,
    pods: Option<Informer<OperandPod>>,
    served: Option<Served>,
    client: Client,
    writer: Writer,
    state: Mutex<OperatorState>,
}

impl Syncer for Operator {
    /// Makes a pass over the caches and, only if that calls for a write, another over the server's state.
    async fn sync(&self, context: SyncContext) -> Result<()> {
        let key = Key::cluster(CLUSTER);
        let cached = self
            .installed
            .iter()
            .filter_map(|(part, informer)| Some((*part, json!(informer.list().first()?))));
        let mut cached = Objects::cached(&self.namespace, cached.collect());
        self.repeat_probe(Enforcement::of(cached.get(REGISTRATION))).await;
        let outcome = self.converge(self.owner.get(&key)?.as_deref(), &mut cached, &context).await;
        if !cached.wants_write {
            return outcome;
        }
        // The owner is read last, so that we do not recreate objects that were deleted with it.
        let mut live = Objects::live(&self.namespace, &self.client).await?;
        self.converge(self.writer.get(&key).await?.as_ref(), &mut live, &context).await
    }
}

impl Operator {
    /// Repeats a probe that has passed, when that is due. If it fails now, it is forgotten, so that
    /// the next pass probes until the result is conclusive.
    async fn repeat_probe(&self, enforcement: Enforcement) {
        let (mut state, interval) = (self.state.lock().await, self.options.probe_interval);
        let is_due = |it: &mut Probe| it.repeat_at(interval).is_some_and(|at| at <= Instant::now());
        if let Some(passed) = state.probe.take_if(is_due)
            && probe::send(&self.client, &self.namespace, enforcement).await.is_none()
        {
            state.probe = Some(Probe::new(None, passed.route, None, Instant::now()));
        }
    }

    async fn converge(
        &self,
        owner: Option<&ClusterPolicy>,
        objects: &mut Objects<'_>,
        context: &SyncContext,
    ) -> Result<()> {
        // The webhook's pods are about to go, and its registration would then refuse every pod.
        if self.home.list().iter().any(|home| home.metadata.deletion_timestamp.is_some()) {
            return objects.remove_owned([REGISTRATION]).await;
        }
        let owner = match owner {
            Some(owner) if owner.metadata.deletion_timestamp.is_none() => owner,
            Some(owner) if owner.finalizers().iter().any(|finalizer| finalizer == "orphan") => {
                return Ok(());
            }
            // The garbage collector would do this too, but in any order, and not on every cluster.
            _ => return objects.remove_owned(parts::all()).await,
        };
        let api_server = self.api_server.last_good(&Key::cluster(CLUSTER));
        let is_policy_served = |(part, informer): &(Part, Informer<_>)| {
            *part == POLICY && informer.state() == CacheState::Synced
        };
        let pods: Vec<_> = self.pods.iter().flat_map(Informer::list).collect();
        let mut pod_names: Vec<_> = pods.iter().map(|pod| pod.name_any()).collect();
        pod_names.sort_unstable();
        let mut pass = Reconcile {
            options: &self.options,
            namespace: &self.namespace,
            owner,
            api_server: api_server.as_deref(),
            served: self.served.as_ref().and_then(Served::material),
            pod_names,
            pod_trouble: pods.iter().find_map(|pod| pod.trouble()),
            has_admission_policies: self.installed.iter().any(is_policy_served),
            now: Timestamp::now(),
            recorder: &context.recorder,
            state: &mut *self.state.lock().await,
            objects,
            waiting: None,
            postponed: Vec::new(),
        };
        let mut failures = pass.run().await;
        if let Some(delay) = pass.next_due() {
            context.queue.add_after(context.key.clone(), delay.min(LONGEST_TIMER));
        }
        if let Some(race) = failures.iter().position(|(_, error)| is_race(error)) {
            return Err(failures.swap_remove(race).1);
        }

        let status = pass.status(&failures);
        if status != owner.status {
            pass.objects.require_live()?;
            write_status(&self.writer, owner, &status).await?;
        }
        // Only an edit can mend invalid parameters.
        failures
            .into_iter()
            .find(|(reason, _)| *reason != chain::INVALID)
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}

async fn write_status(
    writer: &Writer,
    owner: &ClusterPolicy,
    status: &ClusterResourceOverrideStatus,
) -> Result<()> {
    let patch =
        status_patch(&owner.metadata, drift::merge_patch(&json!(owner.status), &json!(status)));
    writer.patch_status::<ClusterPolicy>(&Key::of(owner), Patch::Merge(&patch)).await?;
    Ok(())
}
