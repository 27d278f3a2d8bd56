//! Which events wake a controller, and for which keys.

use std::any::TypeId;

use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::core::ObjectMeta;

use crate::queue::Priority;
use crate::{Event, Key, Object};

type Predicate<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;
type UpdatePredicate<K> = Box<dyn Fn(&K, &K) -> bool + Send + Sync>;
type Keys<T> = Box<dyn Fn(&T) -> Vec<Key> + Send + Sync>;

enum Parents<K> {
    OfMetadata(Keys<ObjectMeta>),
    OfObject(Keys<K>),
}

/// Selects an informer's events and maps them to keys. By default an object maps to its own key.
///
/// An update queues the keys of both the old and the new object, so that a former owner syncs too.
/// A resync is an update whose old and new object are the same.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
/// # use machinist_runtime::Filter;
/// let owned = Filter::<ConfigMap>::all().on_update(|old, new| old.data != new.data).to_owner::<Deployment>();
/// ```
#[must_use]
pub struct Filter<K> {
    add: Predicate<K>,
    update: UpdatePredicate<K>,
    delete: Predicate<K>,
    parents: Parents<K>,
}

impl<K: Object> Filter<K> {
    /// Passes every event.
    pub fn all() -> Self {
        Self::matching(|_| true)
    }

    /// Passes nothing until `on_update` or `on_delete` says otherwise.
    pub fn none() -> Self {
        Self::matching(|_| false)
    }

    /// Passes the objects that match. An update passes if the old or the new object does.
    pub fn matching(matches: impl Fn(&K) -> bool + Clone + Send + Sync + 'static) -> Self {
        let either = matches.clone();
        Self {
            add: Box::new(matches.clone()),
            update: Box::new(move |old, new| either(old) || either(new)),
            delete: Box::new(matches),
            parents: Parents::OfMetadata(Box::new(|metadata| vec![metadata.into()])),
        }
    }

    /// Passes the objects that have one of these names, in any namespace.
    pub fn by_names(names: &[&str]) -> Self {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        Self::matching(move |object| {
            object.meta().name.as_ref().is_some_and(|name| names.contains(name))
        })
    }

    /// Replaces the test for updates, which gets the old and the new object.
    pub fn on_update(self, passes: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        Self { update: Box::new(passes), ..self }
    }

    /// Replaces the test for deleted objects.
    pub fn on_delete(self, passes: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self { delete: Box::new(passes), ..self }
    }

    /// Maps an object to the keys that it concerns.
    ///
    /// An object that does not decode is mapped by its last good version.
    pub fn to_keys(self, keys: impl Fn(&K) -> Vec<Key> + Send + Sync + 'static) -> Self {
        Self { parents: Parents::OfObject(Box::new(keys)), ..self }
    }

    /// Maps an object by its metadata, which works for undecodable objects too.
    pub fn to_keys_by_metadata(
        self,
        keys: impl Fn(&ObjectMeta) -> Vec<Key> + Send + Sync + 'static,
    ) -> Self {
        Self { parents: Parents::OfMetadata(Box::new(keys)), ..self }
    }

    /// Maps every object to one key.
    pub fn to_key(self, key: Key) -> Self {
        self.to_keys_by_metadata(move |_| vec![key.clone()])
    }

    /// Maps every object to the empty key.
    pub fn singleton(self) -> Self {
        self.to_key(Key::default())
    }

    /// Maps an object to its controlling owner, if that is an `Owner`.
    pub fn to_owner<Owner: Resource<DynamicType = (), Scope: 'static>>(self) -> Self {
        let kind = Owner::kind(&()).into_owned();
        let is_namespaced = TypeId::of::<Owner::Scope>() == TypeId::of::<NamespaceResourceScope>();
        self.to_keys_by_metadata(move |metadata| {
            let namespace = match &metadata.namespace {
                Some(namespace) if is_namespaced => namespace,
                _ => "",
            };
            let owners = metadata.owner_references.iter().flatten();
            let controllers =
                owners.filter(|owner| owner.controller == Some(true) && owner.kind == kind);
            controllers.map(|owner| Key::namespaced(namespace, &owner.name)).collect()
        })
    }

    pub(super) fn keys(&self, event: &Event<K>) -> (Vec<Key>, Priority) {
        let parents_if = |passes: bool, objects: &[&K]| match passes {
            true => objects.iter().flat_map(|object| self.parents_of(object)).collect(),
            false => Vec::new(),
        };
        let (mut keys, priority) = match event {
            Event::Existing(object) => {
                (parents_if((self.add)(object), &[object]), Priority::Resync)
            }
            Event::Resynced(object) => {
                (parents_if((self.update)(object, object), &[object]), Priority::Resync)
            }
            Event::Added(object) => (parents_if((self.add)(object), &[object]), Priority::Edit),
            Event::Updated { old, new } => {
                (parents_if((self.update)(old, new), &[old, new]), Priority::Edit)
            }
            Event::Deleted(object) => {
                (parents_if((self.delete)(object), &[object]), Priority::Edit)
            }
            Event::Undecodable { object, last_good } => {
                let mut keys = parents_if(true, last_good.as_deref().as_slice());
                if let Parents::OfMetadata(parents) = &self.parents {
                    keys.extend(parents(&object.metadata));
                }
                (keys, Priority::Edit)
            }
        };
        // Drop repeats, or a worker could start on a key before it is queued again, and sync twice.
        keys.sort_unstable();
        keys.dedup();
        (keys, priority)
    }

    fn parents_of(&self, object: &K) -> Vec<Key> {
        match &self.parents {
            Parents::OfMetadata(parents) => parents(object.meta()),
            Parents::OfObject(parents) => parents(object),
        }
    }
}
