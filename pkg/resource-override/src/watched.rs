//! The kinds that both the webhook and the controllers cache, cut down to what they use.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use k8s_openapi::ClusterResourceScope;
use k8s_openapi::api::core::v1::{LimitRange, Namespace};
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::{Resource, ResourceExt};
use machinist_api::autoscaling::{
    ClusterResourceOverride, ClusterResourceOverrideSpec, ClusterResourceOverrideStatus,
    ResourceOverride, ResourceOverrideSpec, ResourceOverrideStatus,
};
use machinist_runtime::{ControllerContext, Informer, Key, Writer};
use machinist_sizing::{LimitRangeSpec, OPT_IN_LABEL, RUN_LEVEL_LABEL};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};

use crate::names::CLUSTER;

/// A ClusterResourceOverride, which may lack a spec.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = ClusterResourceOverride)]
#[serde(default)]
pub(crate) struct ClusterPolicy {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ClusterResourceOverrideSpec,
    pub(crate) status: ClusterResourceOverrideStatus,
}

impl ClusterPolicy {
    pub(crate) fn informer(context: &ControllerContext) -> Informer<Self> {
        context.factories().custom.named(CLUSTER).informer()
    }
}

/// A ResourceOverride, which may lack a spec.
#[derive(Debug, Default, Deserialize, Resource)]
#[resource(inherit = ResourceOverride)]
#[serde(default)]
pub(crate) struct NamespacedPolicy {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ResourceOverrideSpec,
    pub(crate) status: ResourceOverrideStatus,
    /// When this process last recorded an `OverrideConflict` event for this object.
    #[serde(skip)]
    pub(crate) conflict_reported: Mutex<Option<Instant>>,
}

#[derive(Debug, Deserialize, Resource)]
#[resource(inherit = LimitRange)]
pub(crate) struct Limits {
    #[serde(deserialize_with = "identity_and_run_level")]
    metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) spec: LimitRangeSpec,
}

/// A namespace that the informer's selector has let through.
#[derive(Debug, Deserialize)]
pub(crate) struct OptedIn {
    #[serde(deserialize_with = "identity_and_run_level")]
    metadata: ObjectMeta,
    #[serde(skip, default = "Instant::now")]
    seen: Instant,
    #[serde(skip)]
    reviews: AtomicU8,
}

impl OptedIn {
    pub(crate) fn informer(context: &ControllerContext) -> Informer<Self> {
        context.factories().kube.with_label(OPT_IN_LABEL, "true").informer()
    }

    /// Asks the API server whether the namespace has opted in.
    pub(crate) async fn is_so(reader: &Writer, namespace: &str) -> kube::Result<bool> {
        let found = reader.get::<PartialObjectMeta<Namespace>>(&Key::cluster(namespace)).await?;
        let labels = found.and_then(|namespace| namespace.metadata.labels).unwrap_or_default();
        Ok(labels.get(OPT_IN_LABEL).is_some_and(|value| value == "true"))
    }

    pub(crate) fn run_level(&self) -> Option<&str> {
        self.labels().get(RUN_LEVEL_LABEL).map(String::as_str)
    }

    /// Whether the caches may still lack this namespace's LimitRanges and policies, which are often
    /// created with it and arrive on other watches. True for up to 10 calls in the first 5 s.
    pub(crate) fn is_settling(&self) -> bool {
        let count = |reviews| (reviews < 10).then(|| reviews + 1);
        self.seen.elapsed() < Duration::from_secs(5)
            && self.reviews.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count).is_ok()
    }
}

impl Resource for OptedIn {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "Namespace".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "namespaces".into()
    }

    fn metadata_api() -> bool {
        true
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn identity_and_run_level<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        #[serde(default)]
        labels: BTreeMap<String, String>,
    }
    let Identity { name, namespace, uid, resource_version, mut labels } =
        Identity::deserialize(input)?;
    let labels = labels.remove_entry(RUN_LEVEL_LABEL).map(|label| [label].into());
    Ok(ObjectMeta { name, namespace, uid, resource_version, labels, ..Default::default() })
}
