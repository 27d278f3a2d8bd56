//! What a repository holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use machinist_image::{Origin, SavedIndex, is_our_signature};
use machinist_registry::net::Http;
use machinist_registry::{
    Access, Digest, Reference, Registries, Remote, Repository, Result, oci, unless_absent,
};
use serde::Deserialize;

use super::tags;

const REQUESTS_AT_ONCE: usize = 8;

/// The manifests that were found, and the tags that name them.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    pub(super) tags: BTreeMap<String, Digest>,
    pub(super) manifests: BTreeMap<Digest, Manifest>,
    /// The layers of each manifest, lowest first.
    pub(super) layers: BTreeMap<Digest, Vec<Digest>>,
}

#[derive(Clone, Debug)]
pub(super) enum Manifest {
    /// The origin is `None` unless machinist made the image.
    Image(Option<Origin>),
    Index {
        parts: Vec<Digest>,
        is_ours: bool,
    },
    /// The list of a foundation's files, which spares the manager from reading its layers.
    SavedIndex(SavedIndex),
    /// An image's signatures, of which machinist made at least one.
    OurSignatures,
}

/// Keeps the [`Contents`] of a repository up to date, asking only for what can have changed.
pub(super) struct Survey {
    remote: Remote,
    access: Access,
    http: Arc<Http>,
    registries: Arc<Registries>,
    pub(super) contents: Contents,
    /// Digests that were sought and are not in the repository.
    absent: BTreeSet<Digest>,
}

impl Survey {
    pub(super) fn new(remote: Remote, access: Access, http: Arc<Http>) -> Self {
        let (registries, contents, absent) = Default::default();
        Self { remote, access, http, registries, contents, absent }
    }

    pub(super) fn reference(&self) -> &Reference {
        &self.remote.reference
    }

    /// Lists the tags, and reads those that are new, may have moved, or point at `doomed`.
    pub(super) async fn read_tags(&mut self, doomed: Option<&Digest>) -> anyhow::Result<()> {
        let listing = self.open(self.reference().clone())?.list_tags().await;
        let listing = listing
            .with_context(|| format!("cannot list the tags of {}", self.reference().name()))?
            .unwrap_or_default();
        self.contents.tags.retain(|tag, digest| {
            listing.tags.contains(tag) && tags::is_fixed(tag) && Some(&*digest) != doomed
        });
        let unread = listing.tags.iter().filter(|tag| !self.contents.tags.contains_key(*tag));
        let unread = unread.map(|tag| self.reference().with_tag(tag)).collect::<Result<_>>()?;
        self.read(unread).await?;
        self.read_digests(listing.manifests).await
    }

    /// Adds those of `digests` that the repository has, and all that its indexes list.
    pub(super) async fn read_digests(
        &mut self,
        mut digests: BTreeSet<Digest>,
    ) -> anyhow::Result<()> {
        loop {
            digests.extend(self.contents.manifests.values().flat_map(Manifest::parts).cloned());
            digests.retain(|digest| {
                !self.contents.manifests.contains_key(digest) && !self.absent.contains(digest)
            });
            if digests.is_empty() {
                return Ok(());
            }
            let unread = digests.iter().map(|it| self.reference().with_digest(it.clone()));
            self.read(unread.collect()).await?;
        }
    }

    pub(super) async fn delete(
        &self,
        digest: &Digest,
        tags: &[String],
        parts: &[Digest],
    ) -> Result<()> {
        self.open(self.reference().clone())?.delete_image(digest, tags, parts).await
    }

    /// Asks the registry for a manifest, without adding it to the contents.
    pub(super) async fn has(&self, digest: &Digest) -> Result<bool> {
        let repository = self.open(self.reference().with_digest(digest.clone()))?;
        Ok(unless_absent(repository.current_manifest().await)?.is_some())
    }

    /// Drops manifests that have been deleted. They are read anew if a tag names them again.
    pub(super) fn forget<'a>(&mut self, digests: impl IntoIterator<Item = &'a Digest>) {
        for digest in digests {
            self.contents.manifests.remove(digest);
            self.contents.layers.remove(digest);
            self.contents.tags.retain(|_, tagged| tagged != digest);
        }
    }

    async fn read(&mut self, references: Vec<Reference>) -> anyhow::Result<()> {
        let read = async |reference: Reference| {
            let found = self.read_one(&reference).await;
            let found = found.with_context(|| format!("cannot read {reference}"))?;
            anyhow::Ok((reference, found))
        };
        let results: Vec<_> =
            stream::iter(references).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        for (reference, found) in results {
            match found {
                Some((digest, manifest, layers)) => {
                    self.contents.layers.entry(digest.clone()).or_insert(layers);
                    self.contents.tags.extend(reference.tag().map(|t| (t.into(), digest.clone())));
                    self.contents.manifests.insert(digest, manifest);
                }
                None => self.absent.extend(reference.digest().cloned()),
            }
        }
        Ok(())
    }

    async fn read_one(
        &self,
        reference: &Reference,
    ) -> Result<Option<(Digest, Manifest, Vec<Digest>)>> {
        /// Lenient, because a repository may hold artifacts of any kind.
        #[derive(Deserialize)]
        struct Fields {
            config: Option<oci::Descriptor>,
            manifests: Option<Vec<Part>>,
            annotations: Option<oci::Labels>,
            #[serde(default)]
            layers: serde_json::Value,
        }
        #[derive(Deserialize)]
        struct Part {
            digest: Digest,
            annotations: Option<oci::Labels>,
        }

        let repository = self.open(reference.clone())?;
        let Some((digest, bytes)) = unless_absent(repository.current_manifest().await)? else {
            return Ok(None);
        };
        if let Some(known) = self.contents.manifests.get(&digest) {
            return Ok(Some((digest, known.clone(), Vec::new())));
        }
        let fields: Fields = oci::parse("manifest", &bytes)?;
        let layers = Vec::<Part>::deserialize(&fields.layers).unwrap_or_default();
        let has_our_signature = layers.iter().flat_map(|it| &it.annotations).any(is_our_signature);
        let layers = layers.into_iter().map(|layer| layer.digest).collect();
        let manifest = match fields {
            Fields { manifests: Some(parts), annotations, .. } => Manifest::Index {
                parts: parts.into_iter().map(|part| part.digest).collect(),
                is_ours: annotations.is_some_and(|annotations| Origin::marks_index(&annotations)),
            },
            _ if has_our_signature => Manifest::OurSignatures,
            Fields { config: Some(config), annotations, .. } => {
                match annotations.as_ref().and_then(SavedIndex::of) {
                    Some(index) => Manifest::SavedIndex(index),
                    None => Manifest::Image(read_origin(&repository, &config).await?),
                }
            }
            _ => Manifest::Image(None),
        };
        Ok(Some((digest, manifest, layers)))
    }

    pub(super) fn open(&self, reference: Reference) -> Result<Repository> {
        let remote = Remote::new(reference, self.remote.credentials.clone());
        Repository::open(&remote, self.access, self.http.clone(), self.registries.clone())
    }
}

/// An image whose config is missing, too large or malformed is not one of ours.
async fn read_origin(repository: &Repository, config: &oci::Descriptor) -> Result<Option<Origin>> {
    let read = async { oci::parse("image config", &repository.config(config).await?) };
    match unless_absent(read.await) {
        Err(error) if error.is_permanent() => Ok(None),
        config => Ok(config?.as_ref().and_then(Origin::of)),
    }
}

impl Manifest {
    pub(super) fn parts(&self) -> &[Digest] {
        match self {
            Self::Index { parts, .. } => parts,
            Self::Image(_) | Self::SavedIndex(_) | Self::OurSignatures => &[],
        }
    }
}
