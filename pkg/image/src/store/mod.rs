//! Where a built image goes.

mod layout;

use std::{path::PathBuf, sync::Arc};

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

    /// Whether the layer is here, or could be put here without copying it. A mount from the
    /// layer's source is tried only if `from_source`.
    pub(crate) async fn link(&self, layer: &Layer, from_source: bool) -> Result<bool> {
        match self {
            Self::Registry { repository, .. } => {
                repository
                    .link_layer(&layer.blob.digest, from_source.then_some(&layer.source))
                    .await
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

    pub(crate) fn remember(&self, layer: &Digest, is_present: bool) {
        match self {
            Self::Registry { repository, .. } if is_present => repository.remember_layer(layer),
            Self::Registry { repository, .. } => repository.forget_layer(layer),
            Self::Layout(_) => {}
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

    /// Stores a manifest without a tag.
    pub(crate) async fn put_manifest(&self, manifest: &Blob) -> Result<()> {
        match self {
            Self::Registry { repository, .. } => repository.put_manifest(manifest).await,
            Self::Layout(_) => self.put_blob(manifest).await,
        }
    }

    /// Whether a registry's tag names this manifest already. Fails if the tag is fixed and names
    /// another image. Registries have no conditional write, so this comes as late as it can.
    pub(crate) async fn is_tagged(&self, manifest: &Blob) -> Result<bool> {
        let Self::Registry { repository, may_move_tag, .. } = self else { return Ok(false) };
        let tag = repository.reference.version();
        if *may_move_tag {
            return repository.tag_names(tag, manifest).await;
        }
        match repository.find_manifest(tag).await? {
            Some((other, _)) if other != manifest.digest => {
                Err(Error::new(ErrorKind::TagTaken, format!("the tag already names {other}")))
            }
            found => Ok(found.is_some()),
        }
    }

    /// Stores the image's manifest or index under its tag, which makes it visible.
    pub(crate) async fn put_tag(&self, manifest: &Blob) -> Result<()> {
        match self {
            Self::Registry { repository, .. } => {
                repository.put_tag(repository.reference.version(), manifest).await
            }
            Self::Layout(layout) => {
                self.put_blob(manifest).await?;
                layout.put_tag(manifest.descriptor()).await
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
