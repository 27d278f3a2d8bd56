//! A bundle as an OCI artifact. `docs/reference/registries.md` describes it.

use std::sync::Arc;

use bytes::Bytes;
use machinist_registry::{
    Access, Digest, Error, Remote, Repository, Result,
    oci::{self, Blob, Descriptor, Labels},
    unless_absent,
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;

use super::{foundation_id, short_hash};
use crate::{Client, Destination, store::Store};

const CONFIG: &str = "application/vnd.machinist.index.config.v1+json";
const BUNDLE: &str = "application/vnd.machinist.index.v1";
const TAG_PREFIX: &str = "machinist-index-";

const POOL: &str = "machinist.index.pool";
const LAYERS: &str = "machinist.index.layers";
const FOUNDATION: &str = "machinist.index.foundation";
const SEAL: &str = "machinist.index.seal";

/// The annotations of an artifact that holds a foundation's indexes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedIndex {
    /// The pool whose build saved it.
    pub pool: String,
    layers: usize,
    foundation: Digest,
}

impl SavedIndex {
    /// `None` unless these are the annotations of such an artifact's manifest.
    pub fn of(annotations: &Labels) -> Option<Self> {
        Some(Self {
            pool: annotations.get(POOL)?.clone(),
            layers: annotations.get(LAYERS)?.parse().ok()?,
            foundation: annotations.get(FOUNDATION)?.parse().ok()?,
        })
    }

    /// Whether an image with these layers is built on the foundation.
    pub fn serves(&self, layers: &[Digest]) -> bool {
        layers.get(..self.layers).is_some_and(|lowest| foundation_id(lowest) == self.foundation)
    }

    /// Whether the tag has the form of such an artifact's.
    pub fn is_tag(tag: &str) -> bool {
        let is_hash =
            |text: &str| text.len() == 40 && text.bytes().all(|it| it.is_ascii_hexdigit());
        tag.strip_prefix(TAG_PREFIX).is_some_and(is_hash)
    }
}

pub(super) struct Artifact {
    /// Opened for the artifact's tag.
    pub(super) repository: Arc<Repository>,
    store: Store,
    secret: String,
}

impl Artifact {
    /// Each secret has a tag of its own, so clusters that share a repository do not contend.
    pub(super) fn new(client: &Client, store: &Store, secret: &str, name: &str) -> Option<Self> {
        let Store::Registry { repository, credentials, .. } = store else { return None };
        let tag = format!("{TAG_PREFIX}{}", short_hash(json!(["tag", secret, name])));
        let remote = Remote::new(repository.reference.with_tag(&tag).ok()?, credentials.clone());
        Some(Self {
            repository: client.open(&remote, Access::Push).ok()?,
            store: Store::open(client, &Destination::Registry(remote)).ok()?,
            secret: secret.into(),
        })
    }

    /// The hash is of a whole JSON array, so the seal of one bundle cannot be extended to another's.
    fn seal(&self, bundle: &Descriptor) -> String {
        let tag = self.repository.reference.version();
        short_hash(json!(["seal", self.secret, tag, bundle.digest, bundle.size]))
    }

    pub(super) async fn read(&self) -> Result<Option<Bytes>> {
        #[derive(Deserialize)]
        struct Manifest {
            layers: [Descriptor; 1],
            annotations: Labels,
        }
        let Some((_, manifest)) = unless_absent(self.repository.current_manifest().await)? else {
            return Ok(None);
        };
        let Manifest { layers: [bundle], annotations } = oci::parse("manifest", &manifest)?;
        if annotations.get(SEAL) != Some(&self.seal(&bundle)) {
            return Err(Error::invalid("its seal is wrong"));
        }
        let (sender, mut chunks) = mpsc::channel::<Bytes>(2);
        let mut bytes = Vec::with_capacity(bundle.size as usize);
        let collect = async {
            while let Some(chunk) = chunks.recv().await {
                bytes.extend_from_slice(&chunk);
            }
        };
        tokio::join!(self.repository.download(&bundle, sender), collect).0?;
        bundle.digest.verify(&bytes)?;
        Ok(Some(bytes.into()))
    }

    pub(super) async fn write(&self, bytes: Bytes, pool: &str, layers: &[Digest]) -> Result<()> {
        let config = Blob::json(CONFIG, &json!({}))?;
        let bundle = Blob::new(BUNDLE, bytes);
        let manifest = json!({
            "schemaVersion": 2, "mediaType": oci::MANIFEST,
            "config": config.descriptor(), "layers": [bundle.descriptor()],
            "annotations": {
                POOL: pool,
                LAYERS: layers.len().to_string(),
                FOUNDATION: foundation_id(layers),
                SEAL: self.seal(&bundle.descriptor()),
            },
        });
        self.store.put_blob(&config).await?;
        self.store.put_blob(&bundle).await?;
        self.store.put_manifests(&Blob::json(oci::MANIFEST, &manifest)?, &[]).await
    }
}
