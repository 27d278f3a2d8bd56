//! The caches behind the sources and sinks. Each follows one object by name.

use futures::future::{BoxFuture, FutureExt, try_join_all};
use kube::Client;
use kube::api::ListParams;
use kube::core::{ObjectList, ObjectMeta, PartialObjectMeta, Request};
use machinist_api::config::{
    ApiServer, Build, ClusterOperator, ClusterVersion, FeatureGate, Image, Network, SINGLETON_NAME,
};
use machinist_runtime::{
    ApiErrorExt, ControllerBuilder, ControllerContext, Filter, Informer, Key, Object,
};

use crate::COMPONENT;
use crate::engine::ConfigMap;
use crate::openshift::framework::Sink;
use crate::openshift::sources::*;

pub(crate) struct Watched<K> {
    pub(crate) informer: Informer<K>,
    pub(crate) key: Key,
    client: Client,
}

impl<K: Object<DynamicType = ()>> Watched<K> {
    pub(crate) fn new(cluster: &ControllerContext, key: Key) -> Self {
        let factories = cluster.factories();
        let factory = match key.namespace.as_str() {
            "" => factories.config.clone(),
            namespace => factories.kube.in_namespace(namespace),
        };
        let client = cluster.clients().client(COMPONENT);
        Self { informer: factory.named(&key.name).informer(), key, client }
    }

    fn source(&self) -> Source<K> {
        match self.informer.get(&self.key) {
            Ok(object) => object.map_or(Source::Absent, Source::Present),
            Err(undecodable) => Source::Broken(undecodable.to_string()),
        }
    }

    /// Asks the server whether this is the object's latest version. `None` stands for absent.
    pub(crate) async fn is_latest(&self, seen: Option<&ObjectMeta>) -> anyhow::Result<bool> {
        let namespace = Some(self.key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        // A list needs no right that the cache does not need.
        let by_name = ListParams::default().fields(&format!("metadata.name={}", self.key.name));
        let request = Request::new(K::url_path(&(), namespace)).list_metadata(&by_name)?;
        let latest = match self.client.request::<ObjectList<PartialObjectMeta>>(request).await {
            Err(error) if error.is_not_found() => None,
            listed => listed?.items.pop(),
        };
        let version = |metadata: &ObjectMeta| metadata.resource_version.clone();
        Ok(latest.map(|object| version(&object.metadata)) == seen.map(version))
    }
}

/// A source's cache, whatever its kind.
trait Cache: Sync {
    fn wake(&self, controller: ControllerBuilder) -> ControllerBuilder;
    fn is_failing(&self) -> bool;
    /// Takes the cached version at once, and compares it with the server's when awaited.
    fn is_current(&self) -> BoxFuture<'_, anyhow::Result<bool>>;
}

impl<K: Object<DynamicType = ()>> Cache for Watched<K> {
    fn wake(&self, controller: ControllerBuilder) -> ControllerBuilder {
        controller.optional_informer(&self.informer, Filter::all().singleton())
    }

    fn is_failing(&self) -> bool {
        self.informer.error().is_some()
    }

    fn is_current(&self) -> BoxFuture<'_, anyhow::Result<bool>> {
        let cached = match self.informer.get(&self.key) {
            Ok(object) => object.map(|object| object.meta().clone()),
            Err(undecodable) => Some(ObjectMeta::clone(&undecodable.metadata)),
        };
        async move { self.is_latest(cached.as_ref()).await }.boxed()
    }
}

pub(crate) struct SourceCaches {
    image: Watched<Image>,
    build: Watched<Build>,
    images: Watched<ConfigMap>,
    network: Watched<Network>,
    api_server: Watched<ApiServer>,
    feature_gate: Watched<FeatureGate>,
    cluster_version: Watched<ClusterVersion>,
    registry_operator: Watched<ClusterOperator>,
    release: Option<String>,
}

impl SourceCaches {
    pub(crate) fn new(target: &ControllerContext, release: Option<String>) -> Self {
        let singleton = || Key::cluster(SINGLETON_NAME);
        Self {
            image: Watched::new(target, singleton()),
            build: Watched::new(target, singleton()),
            images: Watched::new(target, Key::namespaced(IMAGES_NAMESPACE, IMAGES_NAME)),
            network: Watched::new(target, singleton()),
            api_server: Watched::new(target, singleton()),
            feature_gate: Watched::new(target, singleton()),
            cluster_version: Watched::new(target, Key::cluster(CLUSTER_VERSION_NAME)),
            registry_operator: Watched::new(target, Key::cluster(REGISTRY_OPERATOR_NAME)),
            release,
        }
    }

    pub(crate) fn snapshot(&self) -> Sources {
        Sources {
            image: self.image.source(),
            build: self.build.source(),
            images: self.images.source(),
            network: self.network.source(),
            api_server: self.api_server.source(),
            feature_gate: self.feature_gate.source(),
            cluster_version: self.cluster_version.source(),
            registry_operator: self.registry_operator.source(),
            release: self.release.clone(),
        }
    }

    /// Makes a sink's controller await and wake on the sources that it uses, and no others.
    pub(crate) fn wake(&self, sink: Sink, controller: ControllerBuilder) -> ControllerBuilder {
        self.used_by(sink).into_iter().fold(controller, |controller, cache| cache.wake(controller))
    }

    /// Asks the server whether the caches that a sink uses are up to date.
    pub(crate) async fn are_current(&self, sink: Sink) -> anyhow::Result<bool> {
        let checks: Vec<_> = self.used_by(sink).into_iter().map(Cache::is_current).collect();
        Ok(!try_join_all(checks).await?.contains(&false))
    }

    /// Whether a source that a sink uses cannot be listed or watched at present.
    pub(crate) fn are_out_of_reach(&self, sink: Sink) -> bool {
        self.used_by(sink).into_iter().any(Cache::is_failing)
    }

    fn used_by(&self, sink: Sink) -> Vec<&dyn Cache> {
        let mut caches: Vec<&dyn Cache> = vec![&self.image, &self.build, &self.images];
        if sink == Sink::Resource {
            caches.extend::<[&dyn Cache; 5]>([
                &self.network,
                &self.api_server,
                &self.feature_gate,
                &self.cluster_version,
                &self.registry_operator,
            ]);
        }
        caches
    }
}
