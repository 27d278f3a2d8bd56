//! Informers that run for as long as somebody holds them.

use std::any::TypeId;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::Informer;
use super::cache::Cache;
use super::list_watch::Collection;

/// What two requests must agree on to share an informer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) object_type: TypeId,
    pub(super) collection: Collection,
    /// The impersonated user, if any.
    pub(super) user: Option<String>,
}

/// A handle that keeps an informer running. See [`Factory::on_demand`](crate::Factory::on_demand).
pub struct OnDemand<K> {
    informer: Informer<K>,
    _running: Arc<Running>,
}

impl<K> Deref for OnDemand<K> {
    type Target = Informer<K>;

    fn deref(&self) -> &Informer<K> {
        &self.informer
    }
}

/// The on-demand informers of one cluster.
#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<HashMap<Identity, Weak<Running>>>>);

impl Registry {
    pub(super) fn join_or_start<K>(
        &self,
        identity: &Identity,
        prepare: impl FnOnce() -> (Informer<K>, BoxFuture<'static, ()>),
    ) -> OnDemand<K> {
        let mut registered = self.0.lock();
        let running = registered.get(identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (informer, task) = prepare();
            let running = Arc::new(Running {
                cache: informer.cache,
                task: tokio::spawn(task).abort_handle(),
                identity: identity.clone(),
                registry: self.clone(),
            });
            registered.insert(identity.clone(), Arc::downgrade(&running));
            running
        });
        let informer = Informer { cache: Arc::clone(&running.cache), objects: PhantomData };
        OnDemand { informer, _running: running }
    }
}

struct Running {
    cache: Arc<Cache>,
    task: AbortHandle,
    identity: Identity,
    registry: Registry,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
        let mut registered = self.registry.0.lock();
        // A request since the last handle went may already have registered a successor.
        if registered.get(&self.identity).is_some_and(|entry| entry.strong_count() == 0) {
            registered.remove(&self.identity);
        }
    }
}
