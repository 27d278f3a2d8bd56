//! What an image was made from, as SLSA provenance. It holds names and hashes, never contents.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::bundle::digest_set;

/// What an image was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    /// What made the image.
    pub builder: BuiltBy,
    /// The pool's name.
    pub pool: String,
    /// The rendered MachineConfig's name.
    pub render: String,
    /// The SHA-256 of each MachineConfig's spec in hexadecimal, by the MachineConfig's name.
    pub machine_configs: BTreeMap<String, String>,
    /// The base image's name, without a digest.
    pub base: String,
    /// Such as `sha256:…`.
    pub base_digest: String,
    /// The SHA-256 of the Containerfile in hexadecimal, if there is one.
    pub containerfile: Option<String>,
    /// The image that build Jobs run, if the image needed one.
    pub job_image: Option<String>,
}

/// The part of machinist that made an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuiltBy {
    /// The build controller.
    Controller {
        /// The MachineOSBuild's name.
        build: String,
    },
    /// `machinist build`.
    Command,
}

impl Provenance {
    /// The predicate of a statement of the type [`PROVENANCE`](crate::bundle::PROVENANCE).
    pub fn predicate(&self) -> Value {
        let hashed = |name: &str, sum: &String| json!({"name": name, "digest": {"sha256": sum}});
        let mut dependencies = vec![json!({
            "name": "base",
            "uri": format!("oci://{}", self.base),
            "digest": digest_set(&self.base_digest),
        })];
        let configs = self.machine_configs.iter();
        dependencies
            .extend(configs.map(|(name, sum)| hashed(&format!("MachineConfig/{name}"), sum)));
        dependencies.extend(self.containerfile.iter().map(|sum| hashed("Containerfile", sum)));
        let job_image = |image| json!({"name": "builder", "uri": format!("oci://{image}")});
        dependencies.extend(self.job_image.iter().map(job_image));

        let (id, metadata) = match &self.builder {
            BuiltBy::Controller { build } => ("controller", json!({"invocationId": build})),
            BuiltBy::Command => ("command", json!({})),
        };
        json!({
            "buildDefinition": {
                "buildType": "https://machinist.dev/os-image/v1",
                "externalParameters": {"pool": self.pool, "render": self.render},
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": {"id": format!("https://machinist.dev/builder/{id}")},
                "metadata": metadata,
            },
        })
    }
}
