//! Removes images from a registry, after asking the API server whether anything uses them.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Resource};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_image::{Client, Digest, ErrorKind, Reference};
use machinist_runtime::{ApiErrorExt, Key};

use super::caches::{Node, node_images};
use super::{Shared, image_streams};
use crate::access::Access;
use crate::assemble::RegistryError;
use crate::assemble::{RepositoryLock, Tags, resolve};
use crate::names::{self, annotation, is_terminating};
use crate::report::Problem;
use crate::retention::Fate;
use machinist_api::bootc::BootcNodePool;

/// A registry that stays away for this long no longer holds up a deletion.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
const PAGE: u32 = 500;

#[derive(Default)]
pub(super) struct Removal {
    /// Those of the build, if there still is one.
    pub(super) tags: Option<Tags>,
    /// Whether to remove the provisional image and the Job's result.
    pub(super) scratch: bool,
    /// A finished image, by digest or else by tag.
    pub(super) image: Option<Reference>,
    /// An image, by digest, that no later removal may take.
    pub(super) keep: Option<Reference>,
}

impl Removal {
    pub(super) fn repository(&self) -> String {
        let any = self.tags.as_ref().map(|tags| &tags.image).or(self.image.as_ref());
        any.map(Reference::name).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Pruned {
    /// The image, if it had to stay.
    pub(super) in_use: Option<String>,
    /// What was given up, and why.
    pub(super) abandoned: Option<String>,
}

pub(super) struct Chore {
    pub(super) shared: Arc<Shared>,
    pub(super) config: Key,
    pub(super) node_selector: Option<LabelSelector>,
    pub(super) removal: Removal,
    pub(super) access: Result<Access, Problem>,
    pub(super) lock: RepositoryLock,
    pub(super) since: Timestamp,
}

enum Failure {
    Api(kube::Error),
    Registry(machinist_image::Error),
    NoCredentials(Problem),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

impl From<machinist_image::Error> for Failure {
    fn from(error: machinist_image::Error) -> Self {
        Self::Registry(error)
    }
}

impl Chore {
    pub(super) async fn attempt(self: Arc<Self>) -> Result<Pruned, RegistryError> {
        let _lock = self.lock.lock().await;
        let mut pruned = Pruned::default();
        let is_overdue = || Timestamp::now().duration_since(self.since) > PATIENCE;
        let cause = match self.remove(&mut pruned).await {
            Ok(()) => None,
            Err(Failure::Api(error)) => return Err(Problem::new("ApiUnavailable", error).into()),
            Err(Failure::Registry(error))
                if error.kind() == ErrorKind::Unavailable && !is_overdue() =>
            {
                return Err(error.into());
            }
            Err(Failure::Registry(error)) => Some(error.to_string()),
            Err(Failure::NoCredentials(problem)) => Some(problem.message),
        };
        let undone = match self.removal.keep {
            Some(_) => "Its image stays, but may not be tagged as kept",
            None => "An image may be left in the registry",
        };
        pruned.abandoned = cause.map(|cause| format!("{undone}: {cause}"));
        Ok(pruned)
    }

    fn registry(&self) -> Result<(Client, &Access), Failure> {
        let access =
            self.access.as_ref().map_err(|problem| Failure::NoCredentials(problem.clone()))?;
        Ok((self.shared.images.client(access.settings.clone())?, access))
    }

    async fn remove(&self, pruned: &mut Pruned) -> Result<(), Failure> {
        let selector = format!("{}={}", names::CONFIG, names::label_value(&self.config.name));
        let mut builds = Vec::new();
        self.for_each(&selector, |build: MachineOSBuild| builds.push(build)).await?;

        if let Some(image) = &self.removal.keep {
            let (client, access) = self.registry()?;
            found(client.tag(&access.push.at(image.clone()), &kept_tag(image)).await)?;
        }
        if let Some(image) = &self.removal.image {
            pruned.in_use = self.remove_image(image, &builds).await?;
        }
        let Some(tags) = self.removal.tags.as_ref().filter(|_| self.removal.scratch) else {
            return Ok(());
        };
        self.delete(&tags.result, Some(&tags.result)).await?;
        if !self.is_needed(&tags.provisional, &builds).await? {
            self.delete(&tags.provisional, Some(&tags.provisional)).await?;
        }
        Ok(())
    }

    /// Gives the image if it is in use.
    async fn remove_image(
        &self,
        image: &Reference,
        builds: &[MachineOSBuild],
    ) -> Result<Option<String>, Failure> {
        let image = match image.digest() {
            Some(_) => Some(image.clone()),
            None => self.find(image).await?,
        };
        let Some(image) = image else { return Ok(None) };
        self.shared.suspects.note(&image.to_string());
        match self.fate(&image.to_string(), builds).await? {
            Fate::Shared => return Ok(None),
            Fate::InUse => return Ok(Some(image.to_string())),
            Fate::Unused => {}
        }
        if self.is_kept(&image, builds).await? {
            return Ok(None);
        }
        let (client, access) = self.registry()?;
        // A status or a tag can be made to name any image. The image itself says who built it.
        let inspection = found(client.inspect(&access.push.at(image.clone())).await)?;
        if inspection.is_some_and(|inspection| inspection.record.is_some()) {
            self.delete(&image, self.removal.tags.as_ref().map(|tags| &tags.image)).await?;
        }
        Ok(None)
    }

    /// A marked build tags its image before it goes, so the builds must have been listed first.
    async fn is_kept(&self, image: &Reference, builds: &[MachineOSBuild]) -> Result<bool, Failure> {
        let marked = builds.iter().filter(|build| annotation(*build, names::KEEP_IMAGE).is_some());
        let is_marked = marked.filter_map(MachineOSBuild::image).any(|it| it == image.to_string());
        Ok(is_marked || self.find(&image.with_tag(&kept_tag(image))?).await?.is_some())
    }

    /// What the caches say, and the server too about all that is likely to have just changed.
    async fn fate(&self, image: &str, builds: &[MachineOSBuild]) -> kube::Result<Fate> {
        let mut usage = self.shared.caches.usage();
        builds.iter().for_each(|build| usage.add_build(build));
        if let Some(config) = self.shared.writer.get::<MachineOSConfig>(&self.config).await? {
            usage.add_config(&config);
        }
        if usage.fate(image) == Fate::Unused {
            let nodes = self.node_selector.clone().and_then(|s| Selector::try_from(s).ok());
            let nodes = nodes.unwrap_or_default().to_string();
            self.for_each(&nodes, |node: Node| usage.add_node_images(node_images(&node))).await?;
            self.for_each("", |pool: BootcNodePool| usage.add_node_images(pool.images_in_use()))
                .await?;
        }
        Ok(usage.fate(image))
    }

    /// Two builds of one render have the same provisional image, whatever their Containerfiles.
    async fn is_needed(
        &self,
        provisional: &Reference,
        builds: &[MachineOSBuild],
    ) -> Result<bool, Failure> {
        let unfinished = builds.iter().filter(|b| b.image().is_none() && !is_terminating(*b));
        let others = unfinished.filter_map(|build| Some(Tags::of(build).ok()?.provisional));
        for other in others.filter(|other| other.name() == provisional.name()) {
            if let Some(theirs) = self.find(&other).await?
                && self.find(provisional).await? == Some(theirs)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The image that a tag names, by digest.
    async fn find(&self, tag: &Reference) -> Result<Option<Reference>, Failure> {
        let (client, access) = self.registry()?;
        let digest = found(resolve(&client, &access.push.at(tag.clone())).await)?;
        Ok(digest.map(|digest| tag.with_digest(digest)))
    }

    async fn delete(&self, image: &Reference, tag: Option<&Reference>) -> Result<(), Failure> {
        if image_streams::is_internal(&self.shared, image).await? {
            // That registry prunes for itself whatever has no tag.
            if let Some(tag) = tag {
                image_streams::delete_tag(&self.shared, tag).await?;
            }
            return Ok(());
        }
        let (client, access) = self.registry()?;
        Ok(client.delete(&access.push.at(image.clone())).await?)
    }

    /// Lists a kind from the server, a page at a time. One that is not served has no objects.
    async fn for_each<K>(&self, labels: &str, mut visit: impl FnMut(K)) -> kube::Result<()>
    where
        K: Resource<DynamicType = ()> + serde::de::DeserializeOwned + Clone + std::fmt::Debug,
    {
        let api = Api::<K>::all(self.shared.client.clone());
        let mut params = ListParams::default().labels(labels).limit(PAGE);
        loop {
            let page = match api.list(&params).await {
                Err(error) if error.is_not_found() => return Ok(()),
                page => page?,
            };
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

fn kept_tag(image: &Reference) -> String {
    names::kept_tag(image.digest().map_or("", Digest::as_str))
}

fn found<T>(
    outcome: Result<T, machinist_image::Error>,
) -> Result<Option<T>, machinist_image::Error> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
