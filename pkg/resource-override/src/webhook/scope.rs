//! What the webhook knows of a pod's namespace, and where it learns that.

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::core::Request;
use machinist_api::autoscaling::OverridePolicy;
use machinist_runtime::{
    ApiErrorExt, CacheState, ControllerContext, Informer, Key, Object, Writer,
};
use machinist_sizing::{Bounds, Pod};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::review::Denial;
use crate::names::CLUSTER;
use crate::watched::{ClusterPolicy, Limits, NamespacedPolicy, OptedIn};

/// Well within the 5 s that an API server waits for us.
const LOOKUP_LIMIT: Duration = Duration::from_secs(2);
const MOST_LOOKUPS: usize = 16;

pub(super) struct NamespaceRules {
    pub(super) is_opted_in: bool,
    /// `None` while there is no ClusterResourceOverride, and so no overriding at all.
    pub(super) cluster: Option<OverridePolicy>,
    /// In order of name.
    pub(super) overrides: Vec<Arc<NamespacedPolicy>>,
    pub(super) bounds: Bounds,
}

/// Caches, and the API server for whatever they may have missed.
pub(super) struct RuleSources {
    cluster: Informer<ClusterPolicy>,
    namespaces: Informer<OptedIn>,
    overrides: Informer<NamespacedPolicy>,
    limits: Informer<Limits>,
    client: Client,
    reader: Writer,
    lookups: Semaphore,
}

impl RuleSources {
    pub(super) fn new(context: &ControllerContext) -> Self {
        Self {
            cluster: ClusterPolicy::informer(context),
            namespaces: OptedIn::informer(context),
            overrides: context.factories().custom.informer(),
            limits: context.factories().kube.informer(),
            client: context.clients().client(super::NAME),
            reader: context.writer(super::NAME),
            lookups: Semaphore::new(MOST_LOOKUPS),
        }
    }

    pub(super) async fn scope(
        &self,
        namespace: &str,
        pod: &Pod<'_>,
    ) -> Result<NamespaceRules, Denial> {
        let limits = self.limits.list_in(namespace);
        let cached = NamespaceRules {
            // API servers call only for namespaces that have opted in, and may know better than the cache.
            is_opted_in: true,
            cluster: self
                .cluster
                .last_good(&Key::cluster(CLUSTER))
                .map(|cluster| cluster.spec.policy()),
            overrides: self.overrides.list_in(namespace),
            bounds: limits.iter().map(|limits| limits.spec.bounds()).collect(),
        };
        let is_trusted = cached.cluster.is_some()
            && self
                .namespaces
                .last_good(&Key::cluster(namespace))
                .is_some_and(|it| !it.is_settling())
            && !(limits.is_empty() && pod.has_limit_range_defaults())
            && is_current(&self.cluster)
            && is_current(&self.overrides)
            && is_current(&self.limits);
        if is_trusted {
            return Ok(cached);
        }

        // Boxed, so that the usual path does not carry this large future.
        let cause =
            match tokio::time::timeout(LOOKUP_LIMIT, Box::pin(self.look_up(namespace))).await {
                Ok(Ok(scope)) => return Ok(scope),
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => format!("no answer within {LOOKUP_LIMIT:?}"),
            };
        tracing::debug!(namespace, cause, "cannot ask the API server; relying on the caches");
        match cached.cluster {
            Some(_) => Ok(cached),
            None => Err(Denial {
                code: 503,
                message: format!("cannot read the ClusterResourceOverride: {cause}"),
            }),
        }
    }

    async fn look_up(&self, namespace: &str) -> anyhow::Result<NamespaceRules> {
        let _turn = self.lookups.acquire().await?;
        let key = Key::cluster(CLUSTER);
        let (is_opted_in, cluster, overrides, limits) = tokio::try_join!(
            OptedIn::is_so(&self.reader, namespace),
            self.reader.get::<ClusterPolicy>(&key),
            self.list::<NamespacedPolicy>(namespace),
            self.list::<Limits>(namespace),
        )?;
        Ok(NamespaceRules {
            is_opted_in,
            cluster: cluster.map(|cluster| cluster.spec.policy()),
            overrides,
            bounds: limits.iter().map(|limits| limits.spec.bounds()).collect(),
        })
    }

    /// In order of name, and empty if the kind is not served.
    async fn list<K: Object<DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> kube::Result<Vec<Arc<K>>> {
        #[derive(Deserialize)]
        struct List<K> {
            items: Vec<K>,
        }
        let request = Request::new(K::url_path(&(), Some(namespace))).list(&Default::default());
        let mut items = match self.client.request(request.map_err(kube::Error::BuildRequest)?).await
        {
            Ok(List::<Arc<K>> { items }) => items,
            Err(error) if error.is_not_found() => Vec::new(),
            Err(error) => return Err(error),
        };
        items.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
        Ok(items)
    }
}

fn is_current<K: Object<DynamicType = ()>>(informer: &Informer<K>) -> bool {
    informer.is_current() || informer.state() == CacheState::NotServed
}
