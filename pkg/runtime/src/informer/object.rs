//! What a cache holds, with and without its type.

use std::any::Any;
use std::sync::Arc;

use kube::Resource;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;

/// A type that an informer can cache.
///
/// Use `PartialObjectMeta<K>` to watch metadata only, or a struct with just the fields you need and
/// `#[derive(kube::Resource)] #[resource(inherit = K)]`.
pub trait Object: Resource<Scope: 'static> + DeserializeOwned + Send + Sync + 'static {}

impl<K: Resource<Scope: 'static> + DeserializeOwned + Send + Sync + 'static> Object for K {}

/// An object of whichever type its cache holds.
pub(super) trait Cached: Any + Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
}

impl<K: Object> Cached for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

/// Never `None` for the type that the cache was made for.
pub(super) fn typed<K: Object>(object: &Arc<dyn Cached>) -> Option<Arc<K>> {
    (Arc::clone(object) as Arc<dyn Any + Send + Sync>).downcast().ok()
}
