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
use super::{AvailableResources, CacheStatus, Collection, Informer, ListWatch, Object};
use crate::Metrics;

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
    shared: Mutex<HashMap<(TypeId, Collection), Box<dyn Any + Send>>>,
    available: AvailableResources,
    watch_timeout: Duration,
    remote: bool,
}

impl Cluster {
    pub(crate) fn new(
        informers: Arc<Informers>,
        available: AvailableResources,
        watch_timeout: Duration,
        remote: bool,
    ) -> Arc<Self> {
        informers.unstarted.lock().push(available.clone().watch_crds(watch_timeout).boxed());
        Arc::new(Self { informers, shared: Mutex::default(), available, watch_timeout, remote })
    }
}

/// A scope from which to ask for informers. Narrow it with the methods below.
///
/// Two requests for one type in one scope give the same informer, even through different factories.
#[derive(Clone)]
pub struct Factory {
    cluster: Arc<Cluster>,
    client: Client,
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

    /// The informer for `K` in this scope. It is made on the first request, and fills once
    /// [`ControllerContext::start_informers`](crate::ControllerContext::start_informers) has been called.
    pub fn informer<K: Object<DynamicType = ()>>(&self) -> Informer<K> {
        self.informer_with(&())
    }

    /// As [`informer`](Self::informer), for a kind that is chosen at run time, as with `DynamicObject`.
    /// Such a kind is taken to be namespaced if the factory has a namespace.
    pub fn informer_with<K: Object>(&self, kind: &K::DynamicType) -> Informer<K> {
        let namespaced = TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>();
        let resource = ApiResource::erase::<K>(kind);
        let path = K::url_path(kind, self.namespace.as_deref().filter(|_| namespaced));
        let collection = self.collection(path, K::metadata_api());
        let identity = (TypeId::of::<K>(), collection.clone());

        let cluster = &self.cluster;
        let mut shared = cluster.shared.lock();
        if let Some(informer) =
            shared.get(&identity).and_then(|any| any.downcast_ref::<Informer<K>>())
        {
            return informer.clone();
        }
        let informer = Informer::<K>::new(CacheStatus::new(&collection.path, cluster.remote));
        shared.insert(identity, Box::new(informer.clone()));

        let counted = informer.clone();
        cluster.informers.entries.lock().push(Entry {
            status: informer.status().clone(),
            kind: resource.kind.clone(),
            count_undecodable: Box::new(move || counted.cache.store.read().undecodable.len()),
        });
        let source = ListWatch {
            client: self.client.clone(),
            collection,
            watch_timeout: cluster.watch_timeout,
        };
        let task = Feed::new(informer.clone(), resource).run(
            source,
            cluster.available.clone(),
            self.resync,
        );
        cluster.informers.unstarted.lock().push(task.boxed());
        informer
    }

    fn selecting(&self, label: &str, value: Option<&str>) -> Self {
        let mut narrowed = self.clone();
        let wanted = narrowed.labels.entry(label.to_owned()).or_default();
        *wanted = wanted.take().or(value.map(str::to_owned));
        narrowed
    }

    fn collection(&self, path: String, metadata_only: bool) -> Collection {
        let selector = |terms: Vec<String>| (!terms.is_empty()).then(|| terms.join(","));
        let labels = self.labels.iter().map(|(label, value)| match value {
            Some(value) => format!("{label}={value}"),
            None => label.clone(),
        });
        Collection {
            path,
            labels: selector(labels.collect()),
            fields: selector(self.fields.clone()),
            metadata_only,
        }
    }
}
