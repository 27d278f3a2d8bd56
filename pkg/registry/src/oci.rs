//! The JSON documents of an image. OCI's and Docker's are read; OCI's are written.

#![allow(missing_docs, reason = "the OCI image specification defines the fields")]

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{Digest, Error, Result};

/// The media type of an index.
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
/// The media type of a manifest.
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The media type of an image's config.
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
/// The media type of the config `{}`, for an artifact that needs none.
pub const EMPTY: &str = "application/vnd.oci.empty.v1+json";
/// The media type of an uncompressed layer.
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
/// The media type of a gzip layer.
pub const LAYER_GZIP: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
/// The media type of a zstd layer.
pub const LAYER_ZSTD: &str = "application/vnd.oci.image.layer.v1.tar+zstd";
/// The `Accept` header of a request for a manifest.
pub const ACCEPTED_MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// Labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// Points at a blob or a manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Labels,
    /// What the manifest holds, in an index's entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
}

impl Descriptor {
    fn new(media_type: String, digest: Digest, bytes: &[u8]) -> Self {
        let (size, annotations) = (bytes.len() as u64, Labels::new());
        Self { media_type, digest, size, platform: None, annotations, artifact_type: None }
    }
}

/// What an image runs on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

/// What a tag points at.
pub enum Document {
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
    Index { manifests: Vec<Descriptor>, annotations: Labels },
}

impl Document {
    /// Reads a manifest or an index.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Fields {
            config: Option<Descriptor>,
            #[serde(default, deserialize_with = "or_default")]
            layers: Vec<Descriptor>,
            manifests: Option<Vec<Descriptor>>,
            #[serde(default, deserialize_with = "or_default")]
            annotations: Labels,
        }
        let Fields { config, layers, manifests, annotations } = parse("manifest", bytes)?;
        match (config, manifests) {
            (Some(config), None) => Ok(Self::Manifest { config, layers }),
            (None, Some(manifests)) => Ok(Self::Index { manifests, annotations }),
            _ => Err(Error::invalid("the manifest is neither OCI nor Docker schema 2")),
        }
    }

    /// What points at a manifest or an index, and the digests of the manifests that it lists.
    pub fn describe(digest: Digest, bytes: &[u8]) -> Result<(Descriptor, Vec<Digest>)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            media_type: Option<String>,
            manifests: Option<Vec<Descriptor>>,
        }
        let Fields { media_type, manifests } = parse("manifest", bytes)?;
        let implied = if manifests.is_some() { INDEX } else { MANIFEST };
        let media_type = media_type.unwrap_or_else(|| implied.to_owned());
        let parts = manifests.into_iter().flatten().map(|part| part.digest).collect();
        Ok((Descriptor::new(media_type, digest, bytes), parts))
    }
}

/// An image's config. Whatever is not interpreted here is kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub config: RunConfig,
    pub rootfs: RootFs,
    #[serde(default, deserialize_with = "or_default")]
    pub history: Vec<Step>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The `config` field of an image's config.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunConfig {
    #[serde(rename = "Labels", default, deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The digests of an image's uncompressed layers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootFs {
    r#type: String,
    #[serde(default, deserialize_with = "or_default")]
    pub diff_ids: Vec<Digest>,
}

/// One entry of an image's history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_by: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub empty_layer: bool,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// A blob in memory, with its media type and digest.
#[derive(Clone)]
pub struct Blob {
    pub media_type: &'static str,
    pub digest: Digest,
    pub bytes: Bytes,
}

impl Blob {
    /// Any bytes.
    pub fn new(media_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { media_type, digest: Digest::of(&bytes), bytes }
    }

    /// A document as compact JSON.
    pub fn json(media_type: &'static str, document: &impl Serialize) -> Result<Self> {
        Ok(Self::new(media_type, serde_json::to_vec(document).map_err(Error::invalid)?))
    }

    /// What points at this blob.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor::new(self.media_type.to_owned(), self.digest.clone(), &self.bytes)
    }
}

/// Reads JSON. `what` names the document in an error.
pub fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| Error::invalid(format!("malformed {what}: {:.300}", error.to_string())))
}

/// Go writes an empty map or list as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
