//! The watches that wake an observer. They run as its ServiceAccount, and cache no content.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use kube::core::{ApiResource, DynamicResourceScope, GroupVersionKind, ObjectMeta};
use kube::discovery::{self, Scope};
use kube::{Client, Resource};
use machinist_runtime::{ApiErrorExt, CacheState, Factory, Key, OnDemand, Queue, Subscription};
use serde::Deserialize;

use super::obstacle::{Obstacle, Reason};
use super::reference::Reference;

/// A watch that takes longer to open wakes the observer once it has listed.
const LONGEST_OPENING: Duration = Duration::from_secs(5);
/// The events of a sync's own writes arrive within this time, and so cause one more sync between them.
const ECHO_DELAY: Duration = Duration::from_millis(100);

/// What an object is to the observer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Source,
    ConfigMap,
    Workload,
}

/// What one watch covers. Each watch holds a connection, so observers share where they can.
#[derive(Clone, Copy, PartialEq)]
enum Breadth {
    /// One object, because no other observer has this account.
    Alone,
    /// One object, because it is outside the namespace or the account may watch it only by name.
    ByName,
    /// The kind in the observer's namespace.
    Namespace,
}

/// Wakes one observer for one object, until it is dropped.
pub(super) struct Watch {
    /// The URL path of the object's kind and namespace.
    pub(super) collection: String,
    account: String,
    object: Reference,
    role: Role,
    breadth: Breadth,
    informer: OnDemand<Version>,
    _subscription: Subscription,
}

/// Opens the watches of one sync.
pub(super) struct Watcher<'a> {
    pub(super) observer: &'a Key,
    pub(super) account: &'a str,
    /// Whether another observer names the same account.
    pub(super) is_account_shared: bool,
    /// Both act as the account.
    pub(super) client: &'a Client,
    pub(super) factory: Factory,
    pub(super) queue: &'a Queue,
    /// The watches of the last sync.
    pub(super) previous: Vec<Arc<Watch>>,
}

impl Watcher<'_> {
    /// Every change to the object after this has returned wakes the observer.
    pub(super) async fn watch(
        &self,
        object: &Reference,
        role: Role,
    ) -> Result<Arc<Watch>, Obstacle> {
        if let Some(watch) = self.previous.iter().find(|it| self.can_keep(it, object, role)) {
            return Ok(Arc::clone(watch));
        }
        let (resource, key) = self.locate(object, role).await?;
        let open = |breadth| self.open(object, role, &resource, &key, breadth);
        let opened = if key.namespace != self.observer.namespace {
            open(Breadth::ByName).await
        } else if !self.is_account_shared {
            open(Breadth::Alone).await
        } else {
            match open(Breadth::Namespace).await {
                Err(error) if error.code() == Some(403) => open(Breadth::ByName).await,
                opened => opened,
            }
        };
        opened.map_err(|error| Obstacle::of_request(format_args!("watch {object}"), &error))
    }

    fn can_keep(&self, watch: &Watch, object: &Reference, role: Role) -> bool {
        (watch.account == self.account && watch.object == *object && watch.role == role)
            && !(watch.breadth == Breadth::Alone && self.is_account_shared)
            && watch.informer.refusal().is_none()
            && watch.informer.state() != CacheState::NotServed
    }

    async fn locate(&self, object: &Reference, role: Role) -> Result<(ApiResource, Key), Obstacle> {
        let Reference { api_version, kind, namespace, name } = object;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let wanted = GroupVersionKind::gvk(group, version, kind);
        let key = Key::namespaced(namespace.as_ref().unwrap_or(&self.observer.namespace), name);
        if role != Role::Source {
            return Ok((ApiResource::from_gvk(&wanted), key));
        }
        match discovery::pinned_kind(self.client, &wanted).await {
            Ok((resource, it)) if it.scope == Scope::Cluster => Ok((resource, Key::cluster(name))),
            Ok((resource, _)) => Ok((resource, key)),
            Err(error) if error.is_not_found() || matches!(error, kube::Error::Discovery(_)) => {
                let message = format!("{object}: the server has no kind {kind} in {api_version}");
                Err(Obstacle::new(Reason::KindNotServed, message))
            }
            Err(error) => Err(Obstacle::of_request(format_args!("look up {api_version}"), &error)),
        }
    }

    async fn open(
        &self,
        object: &Reference,
        role: Role,
        resource: &ApiResource,
        key: &Key,
        breadth: Breadth,
    ) -> kube::Result<Arc<Watch>> {
        let namespace = Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let mut factory =
            namespace.map_or(self.factory.clone(), |it| self.factory.in_namespace(it));
        if breadth != Breadth::Namespace {
            factory = factory.named(&key.name);
        }
        let informer = factory.on_demand::<Version>(resource);
        let _ = tokio::time::timeout(LONGEST_OPENING, informer.first_attempt()).await;

        let is_relevant: fn(&ObjectMeta, &ObjectMeta) -> bool = match role {
            Role::Workload => |old, new| old.generation != new.generation,
            _ => |_, _| true,
        };
        let (queue, observer) = (self.queue.clone(), self.observer.clone());
        let subscription = informer.follow(key.clone(), is_relevant, move || match role {
            Role::Source => queue.add(observer.clone()),
            _ => queue.add_when_quiet(observer.clone(), ECHO_DELAY, ECHO_DELAY),
        });
        if let Some(refusal) = informer.refusal() {
            return Err(refusal);
        }
        Ok(Arc::new(Watch {
            collection: Version::url_path(resource, namespace),
            account: self.account.to_owned(),
            object: object.clone(),
            role,
            breadth,
            informer,
            _subscription: subscription,
        }))
    }
}

/// Enough of an object of any kind to tell that it has changed.
#[derive(Deserialize)]
#[serde(from = "Listed")]
struct Version(ObjectMeta);

#[derive(Deserialize)]
struct Listed {
    metadata: ObjectMeta,
}

impl From<Listed> for Version {
    fn from(listed: Listed) -> Self {
        let ObjectMeta { namespace, name, uid, resource_version, generation, .. } = listed.metadata;
        Self(ObjectMeta {
            namespace,
            name,
            uid,
            resource_version,
            generation,
            ..Default::default()
        })
    }
}

impl Resource for Version {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn metadata_api() -> bool {
        true
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}
