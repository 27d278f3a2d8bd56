//! "Simple signing", which cosign 2 writes and which bootc, podman and skopeo read.
//!
//! An image's signatures are the layers of one manifest. A layer's blob is a [`Claim`], and its
//! annotation [`SIGNATURE`] is a signature of that blob.

use serde::Deserialize;
use serde_json::json;

/// The media type of a signature's layer.
pub const MEDIA_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
/// The layer's annotation that holds the signature, in base64.
pub const SIGNATURE: &str = "dev.cosignproject.cosign/signature";

const TYPE: &str = "cosign container image signature";

/// What a signature says: that the image with this name has this digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The image's full name. A policy's default rule refuses a name with no tag or digest.
    pub identity: String,
    /// The digest of a manifest or an index.
    pub digest: String,
}

impl Claim {
    /// The bytes to sign.
    pub fn to_payload(&self) -> Vec<u8> {
        let critical = json!({
            "identity": {"docker-reference": self.identity},
            "image": {"docker-manifest-digest": self.digest},
            "type": TYPE,
        });
        json!({"critical": critical, "optional": null}).to_string().into()
    }

    /// `None` for a payload that is malformed, or has a critical part that is unknown.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Payload {
            critical: Critical,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Critical {
            identity: Identity,
            image: Image,
            r#type: String,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Identity {
            docker_reference: String,
        }
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        struct Image {
            docker_manifest_digest: String,
        }
        let Critical { identity, image, r#type } =
            serde_json::from_slice::<Payload>(payload).ok()?.critical;
        (r#type == TYPE).then_some(Self {
            identity: identity.docker_reference,
            digest: image.docker_manifest_digest,
        })
    }
}
