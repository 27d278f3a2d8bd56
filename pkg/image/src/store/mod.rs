//! Where a built image goes.

mod layout;

use std::{path::PathBuf, sync::Arc};

use futures::future::try_join_all;
use machinist_registry::{
    Access, Credentials, Digest, Error, ErrorKind, Remote, Repository, Result, check_tag,
    net::Body,
    oci::{Blob, Descriptor},
};
use url::Url;

use self::layout::Layout;
use crate::{Client, image::Layer};

/// Where to put an image. All give the same digest.
#[derive(Clone, Debug)]
pub enum Destination {
    /// A tag in a registry.
    Registry(Remote),
    /// As `Registry`, but a tag that names another image is not moved. That gives
    /// [`ErrorKind::TagTaken`].
    FixedTag(Remote),
    /// An OCI image layout, which is created if need be. Its other images stay.
    Layout {
        /// The layout's folder.
        path: PathBuf,
        /// The image's name within it.
        tag: String,
    },
}

pub(crate) enum Store {
    Registry { repository: Arc<Repository>, credentials: Credentials, may_move_tag: bool },
    Layout(Layout),
}

/// A place that is ready for one blob.
pub(crate) enum Upload<'a> {
    Registry(&'a Repository, Url),
    Layout(&'a Layout),
}

impl Store {
    pub(crate) fn open(client: &Client, destination: &Destination) -> Result<Self> {
        match destination {
            Destination::Registry(remote) | Destination::FixedTag(remote)
                if remote.reference.digest().is_some() =>
            {
                Err(Error::invalid(format!(
                    "cannot push to {}: give a tag, not a digest",
                    remote.reference
                )))
            }
            Destination::Registry(remote) | Destination::FixedTag(remote) => Ok(Self::Registry {
                repository: client.open(remote, Access::Push)?,
                credentials: remote.credentials.clone(),
                may_move_tag: matches!(destination, Destination::Registry(_)),
            }),
            Destination::Layout { path, tag } => {
                check_tag(tag)?;
                Ok(Self::Layout(Layout { path: path.clone(), tag: tag.clone() }))
            }
        }
    }

    /// The server that copies go to. It is empty for a layout.
    pub(crate) fn host(&self) -> &str {
        match self {
            Self::Registry { repository, .. } => repository.reference.registry(),
            Self::Layout(_) => "",
        }
    }

    /// Whether the layer is here, or could be put here without copying it. A mount is tried
    /// from `mount_from`, and from wherever the layer was last seen.
    pub(crate) async fn link(
        &self,
        layer: &Layer,
        mount_from: Option<&Repository>,
    ) -> Result<bool> {
        match self {
            Self::Registry { repository, .. } => {
                repository.link_layer(&layer.blob.digest, mount_from).await
            }
            Self::Layout(layout) => Ok(layout.has(&layer.blob).await),
        }
    }

    /// Whether the blob is here, bypassing the cache.
    pub(crate) async fn has(&self, blob: &Descriptor) -> Result<bool> {
        match self {
            Self::Registry { repository, .. } => repository.has_blob(&blob.digest).await,
            Self::Layout(layout) => Ok(layout.has(blob).await),
        }
    }

    pub(crate) fn remember(&self, layer: &Digest) {
        if let Self::Registry { repository, .. } = self {
            repository.remember_layer(layer);
        }
    }

    pub(crate) fn forget(&self, layer: &Digest) {
        if let Self::Registry { repository, .. } = self {
            repository.forget_layer(layer);
        }
    }

    pub(crate) async fn begin_upload(&self) -> Result<Upload<'_>> {
        match self {
            Self::Registry { repository, .. } => {
                Ok(Upload::Registry(repository, repository.begin_upload().await?))
            }
            Self::Layout(layout) => Ok(Upload::Layout(layout)),
        }
    }

    pub(crate) async fn put_blob(&self, blob: &Blob) -> Result<()> {
        match self {
            Self::Registry { repository, .. } => repository.put_blob(blob).await,
            Self::Layout(layout) => {
                layout.put_blob(&blob.digest, Body::Whole(blob.bytes.clone())).await
            }
        }
    }

    /// Stores a manifest under its tag, which makes it visible, after the `parts` that it lists.
    pub(crate) async fn put_manifests(&self, top: &Blob, parts: &[Blob]) -> Result<()> {
        match self {
            Self::Registry { repository, may_move_tag, .. } => {
                // Registries have no conditional write, so the tag is read as late as it can be.
                let tag = repository.reference.version();
                let is_tagged = if *may_move_tag {
                    repository.tag_names(tag, top).await?
                } else {
                    fixed_tag_names(repository, top).await?
                };
                try_join_all(parts.iter().map(|part| repository.put_manifest(part))).await?;
                // Harbor and Quay refuse any write to an immutable tag. The write by digest still
                // makes the registry check that it has every blob.
                if is_tagged {
                    repository.put_manifest(top).await
                } else {
                    repository.put_tag(tag, top).await
                }
            }
            Self::Layout(layout) => {
                for manifest in parts.iter().chain([top]) {
                    self.put_blob(manifest).await?;
                }
                layout.put_tag(top.descriptor()).await
            }
        }
    }

    /// Adds this store's name to an error.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match self {
            Self::Registry { repository, .. } => {
                error.context(format!("pushing to {}", repository.reference))
            }
            Self::Layout(layout) => error.context(format!("writing to {}", layout.path.display())),
        }
    }
}

/// Whether the repository's tag names this manifest already. Fails if it names another.
async fn fixed_tag_names(repository: &Repository, manifest: &Blob) -> Result<bool> {
    match repository.find_manifest(repository.reference.version()).await? {
        Some((other, _)) if other != manifest.digest => {
            Err(Error::new(ErrorKind::TagTaken, format!("the tag already names {other}")))
        }
        found => Ok(found.is_some()),
    }
}

impl Upload<'_> {
    pub(crate) async fn finish(self, digest: &Digest, body: Body) -> Result<()> {
        match self {
            Self::Registry(repository, session) => {
                repository.finish_upload(session, digest, body).await
            }
            Self::Layout(layout) => layout.put_blob(digest, body).await,
        }
    }
}
