//! Hands out one informer for each kind and scope, and starts them together.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::ClusterResourceScope;
use kube::Client;
use kube::core::ApiResource;
use parking_lot::Mutex;

use super::feed::Feed;
use super::list_watch::Turns;
use super::on_demand::{Identity, OnDemand, Registry};
use super::{AvailableResources, CacheStatus, Collection, Informer, ListWatch, Locality, Object};
use crate::{Impersonation, Metrics};

type Task = BoxFuture<'static, ()>;

struct Entry {
    status: CacheStatus,
    kind: String,
    count_undecodable: Box<dyn Fn() -> usize + Send>,
}

/// Every informer of a process, in whichever cluster.
#[derive(Default)]
pub(crate) struct Informers {
    entries: Mutex<Vec<Entry>>,
    unstarted: Mutex<Vec<Task>>,
}

impl Informers {
    pub(crate) fn new(metrics: &Metrics) -> Arc<Self> {
        let informers = Arc::new(Self::default());
        let (scraped, gauge) = (Arc::clone(&informers), metrics.builtin.undecodable.clone());
        metrics.on_scrape(move || {
            gauge.reset();
            for entry in scraped.entries.lock().iter() {
                gauge.with_label_values(&[&entry.kind]).add((entry.count_undecodable)() as i64);
            }
        });
        informers
    }

    pub(crate) fn take_unstarted(&self) -> Vec<Task> {
        std::mem::take(&mut self.unstarted.lock())
    }

    pub(crate) fn statuses(&self) -> Vec<CacheStatus> {
        self.entries.lock().iter().map(|entry| entry.status.clone()).collect()
    }
}

/// What the factories of one cluster share.
pub(crate) struct Cluster {
    informers: Arc<Informers>,
    shared: Mutex<HashMap<Identity, Box<dyn Any + Send>>>,
    on_demand: Registry,
    available: AvailableResources,
    watch_timeout: Duration,
    turns: Turns,
    locality: Locality,
}

impl Cluster {
    pub(crate) fn new(
        informers: Arc<Informers>,
        available: AvailableResources,
        watch_timeout: Duration,
        locality: Locality,
    ) -> Arc<Self> {
        let (shared, on_demand, turns): (_, _, Turns) = Default::default();
        let crds = available.clone().watch_crds(watch_timeout, turns.clone());
        informers.unstarted.lock().push(crds.boxed());
        Arc::new(Self { informers, shared, on_demand, available, watch_timeout, turns, locality })
    }
}

/// A scope from which to ask for informers. Narrow it with the methods below.
///
/// Two requests for one type in one scope give the same informer, even through different factories.
#[derive(Clone)]
pub struct Factory {
    cluster: Arc<Cluster>,
    client: Client,
    /// Whom `client` impersonates.
    user: Option<String>,
    resync: Option<Duration>,
    namespace: Option<String>,
    /// The value that each label must have, or `None` if it only must exist.
    labels: BTreeMap<String, Option<String>>,
    fields: Vec<String>,
}

impl Factory {
    pub(crate) fn new(cluster: Arc<Cluster>, client: Client, resync: Duration) -> Self {
        // Each factory draws its own period, so that their resyncs do not coincide.
        let resync = (!resync.is_zero()).then(|| resync.mul_f64(1.0 + fastrand::f64()));
        Self {
            cluster,
            client,
            user: None,
            resync,
            namespace: None,
            labels: BTreeMap::new(),
            fields: Vec::new(),
        }
    }

    /// Only this namespace. Cluster-scoped kinds are not affected.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// Only objects whose label has this value. A label that the factory already selects on keeps its value.
    pub fn with_label(&self, label: &str, value: &str) -> Self {
        self.selecting(label, Some(value))
    }

    /// Only objects that have this label.
    pub fn having_label(&self, label: &str) -> Self {
        self.selecting(label, None)
    }

    /// Only objects whose field has this value, for fields on which the server can select.
    pub fn with_field(&self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let mut narrowed = self.clone();
        narrowed.fields.push(format!("{field}={value}"));
        narrowed
    }

    /// Only the object of this name. RBAC can grant such a watch by `resourceNames`.
    pub fn named(&self, name: &str) -> Self {
        self.with_field("metadata.name", name)
    }

    /// Lists and watches as another user. No cache is shared between users.
    pub fn acting_as(&self, user: &Impersonation) -> Self {
        Self { client: user.client.clone(), user: Some(user.name.clone()), ..self.clone() }
    }

    /// The informer for `K` in this scope. It is made on the first request, and fills once
    /// [`ControllerContext::start_informers`](crate::ControllerContext::start_informers) has been called.
    pub fn informer<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.informer_with(&())
    }

    /// As [`informer`](Self::informer), for a kind that is chosen at run time, as with `DynamicObject`.
    /// Such a kind is taken to be namespaced if the factory has a namespace.
    pub fn informer_with<K: Object>(&self, kind: &K::DynamicType) -> Informer<K> {
        let identity = self.identity::<K>(kind);
        let mut shared = self.cluster.shared.lock();
        if let Some(informer) =
            shared.get(&identity).and_then(|any| any.downcast_ref::<Informer<K>>())
        {
            return informer.clone();
        }
        let (informer, task) = self.prepare::<K>(kind, &identity);
        shared.insert(identity, Box::new(informer.clone()));

        let (informers, counted) = (&self.cluster.informers, informer.clone());
        informers.entries.lock().push(Entry {
            status: informer.status().clone(),
            kind: K::kind(kind).into_owned(),
            count_undecodable: Box::new(move || counted.cache.store.read().undecodable.len()),
        });
        informers.unstarted.lock().push(task);
        informer
    }

    /// An informer that starts now, and stops when the last handle to it is dropped. Until then,
    /// requests for the same type, scope and user share it.
    ///
    /// The manager does not wait for such an informer, so one that cannot list holds back nothing.
    pub fn on_demand<K: Object>(&self, kind: &K::DynamicType) -> OnDemand<K> {
        let identity = self.identity::<K>(kind);
        self.cluster.on_demand.join_or_start(&identity, || self.prepare(kind, &identity))
    }

    /// An empty informer, and the task that fills it.
    fn prepare<K: Object>(
        &self,
        kind: &K::DynamicType,
        identity: &Identity,
    ) -> (Informer<K>, Task) {
        let Cluster { available, watch_timeout, turns, locality, .. } = &*self.cluster;
        let informer = Informer::new(CacheStatus::new(&identity.collection.path, *locality));
        let source = ListWatch {
            client: self.client.clone(),
            collection: identity.collection.clone(),
            watch_timeout: *watch_timeout,
            turns: turns.clone(),
        };
        let feed = Feed::new(informer.clone(), ApiResource::erase::<K>(kind));
        (informer, feed.run(source, available.clone(), self.resync).boxed())
    }

    fn selecting(&self, label: &str, value: Option<&str>) -> Self {
        let mut narrowed = self.clone();
        let wanted = narrowed.labels.entry(label.to_owned()).or_default();
        *wanted = wanted.take().or(value.map(str::to_owned));
        narrowed
    }

    fn identity<K: Object>(&self, kind: &K::DynamicType) -> Identity {
        let namespaced = TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>();
        let path = K::url_path(kind, if namespaced { self.namespace.as_deref() } else { None });
        let collection = Collection { metadata_only: K::metadata_api(), ..self.collection(path) };
        Identity { object_type: TypeId::of::<K>(), collection, user: self.user.clone() }
    }

    fn collection(&self, path: String) -> Collection {
        let selector = |terms: Vec<String>| (!terms.is_empty()).then(|| terms.join(","));
        let labels = self.labels.iter().map(|(label, value)| match value {
            Some(value) => format!("{label}={value}"),
            None => label.clone(),
        });
        Collection {
            path,
            labels: selector(labels.collect()),
            fields: selector(self.fields.clone()),
            metadata_only: false,
        }
    }
}
