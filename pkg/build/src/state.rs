//! What the controller stores in annotations. Nothing else reads or writes these formats.
//!
//! ```text
//! MachineOSConfig                          MachineOSBuild
//!
//! base declared, or rebuild requested      created, with its BuildRecord
//!   │ BaseRecord has no digest               │
//!   ▼                                        ▼
//! BaseRecord has the digest ─────────────▶ Prepared ─▶ Building ─▶ Failed, Interrupted
//!                                                         │
//! status names the image ◀── confirmed ─── Succeeded ◀────┘
//!   │
//!   ▼
//! ImageHistory and ImageLog start with the image
//!   │ the base's tag moves
//!   ▼
//! NewerBases has the digest ── followed ──▶ BaseRecord has that digest, and a build is created
//! ```

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::keys::{self, FOUNDATION};
use machinist_api::meta::{annotation, json_annotation};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_image::Digest;
use machinist_osconfig::FoundationInputs;
use machinist_osconfig::build_names::sha256;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The first release put this on builds, to delete their images.
pub(crate) const OBSOLETE_FINALIZER: &str = "machinist/prune";
/// The first release put these on configs.
pub(crate) const OBSOLETE_ANNOTATIONS: [&str; 3] =
    ["machinist/rebuilding", "machinist/retired-images", FOUNDATION];

const BASE: &str = "machinist/base";
const SIGNED_WITH: &str = "machinist/signed-with";
const VERIFIED_BASES: &str = "machinist/verified-bases";
const NEWER_BASES: &str = "machinist/newer-bases";
const UNNAMED_INPUTS: &str = "machinist/unnamed-inputs";

/// Annotations to set, or with `None` to remove.
pub(crate) type Annotations = BTreeMap<&'static str, Option<String>>;

/// The last request to build again. Both fields are empty until there is one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rebuild {
    /// Unique to the request. A build with another ID is from before it, and is not used again.
    pub(crate) id: String,
    /// A hash of the annotation's last non-empty value, so that each value triggers one rebuild.
    pub(crate) request: String,
}

impl Rebuild {
    /// The rebuild that the config's annotation asks for, if that request is new.
    pub(crate) fn requested(&self, config: &MachineOSConfig) -> Option<Self> {
        let short_hash = |text: &str| sha256(text)[..16].to_owned();
        let request = match annotation(config, keys::REBUILD)? {
            "" => self.request.clone(),
            value => Some(short_hash(value)).filter(|hash| *hash != self.request)?,
        };
        let version = json!([config.metadata.uid, config.metadata.resource_version]);
        Some(Self { id: short_hash(&version.to_string()), request })
    }
}

/// The base of all of a pool's builds. It is an annotation of the config, so a backup keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct BaseRecord {
    /// The base image as the render gives it.
    pub(crate) image: String,
    /// The base's digest. Empty until a build needs it.
    pub(crate) digest: String,
    /// The last architecture that a Job built for.
    pub(crate) architecture: String,
    pub(crate) rebuild: Rebuild,
}

impl BaseRecord {
    pub(crate) fn stored(config: &MachineOSConfig) -> Option<Self> {
        json_annotation(config, BASE)
    }

    /// The stored record, or else the base of the config's latest build. A config of the first
    /// release has no record, and `kubectl replace` drops it.
    pub(crate) fn of(config: &MachineOSConfig, latest: Option<&MachineOSBuild>) -> Self {
        let derived = || {
            let BuildRecord { base, base_digest, architecture, rebuild, .. } =
                latest.and_then(BuildRecord::of).or_else(|| json_annotation(config, FOUNDATION))?;
            Some(Self { image: base, digest: base_digest, architecture, rebuild })
        };
        Self::stored(config).or_else(derived).unwrap_or_default()
    }

    pub(crate) fn annotations(&self) -> Annotations {
        [(BASE, Some(json!(self).to_string()))].into()
    }
}

/// The keys that have signed all of a config's earlier images in a repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SignedWith {
    pub(crate) repository: String,
    /// By their IDs.
    pub(crate) keys: BTreeSet<String>,
}

impl SignedWith {
    pub(crate) fn of(config: &MachineOSConfig) -> Option<Self> {
        json_annotation(config, SIGNED_WITH)
    }

    pub(crate) fn annotations(record: Option<&Self>) -> Annotations {
        [(SIGNED_WITH, record.map(|record| json!(record).to_string()))].into()
    }
}

/// For each base digest whose signature was verified, the ID of the key that made it.
#[derive(Clone, Debug, Default)]
pub(crate) struct VerifiedBases(pub(crate) BTreeMap<String, String>);

impl VerifiedBases {
    pub(crate) fn of(config: &MachineOSConfig) -> Self {
        Self(json_annotation(config, VERIFIED_BASES).unwrap_or_default())
    }

    pub(crate) fn annotations(&self) -> Annotations {
        [(VERIFIED_BASES, Some(json!(self.0).to_string()))].into()
    }
}

/// A digest that the base's tag has named since the pool took its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NewerBase {
    pub(crate) digest: Digest,
    pub(crate) first_seen: Timestamp,
}

/// The digests that wait to be adopted. A config has this annotation only while there is one.
#[derive(Serialize, Deserialize)]
pub(crate) struct NewerBases {
    /// The base image as the render gives it.
    image: String,
    /// The digest that the others are newer than.
    after: String,
    /// The oldest first. The tag names the last.
    digests: Vec<NewerBase>,
}

impl NewerBases {
    /// The stored digests that are newer than `base`.
    pub(crate) fn of(config: &MachineOSConfig, base: &BaseRecord) -> Vec<NewerBase> {
        let stored =
            json_annotation::<Self>(config, NEWER_BASES).filter(|it| it.image == base.image);
        let Some(Self { after, mut digests, .. }) = stored else { return Vec::new() };
        match digests.iter().position(|newer| newer.digest.as_str() == base.digest) {
            Some(adopted) => digests.split_off(adopted + 1),
            None if after == base.digest => digests,
            None => Vec::new(),
        }
    }

    /// What to write so that the config has these digests, if it does not have them already.
    pub(crate) fn change(
        config: &MachineOSConfig,
        base: &BaseRecord,
        digests: Vec<NewerBase>,
    ) -> Option<Annotations> {
        let record = Self { image: base.image.clone(), after: base.digest.clone(), digests };
        let text = (!record.digests.is_empty()).then(|| json!(record).to_string());
        (annotation(config, NEWER_BASES) != text.as_deref()).then(|| [(NEWER_BASES, text)].into())
    }
}

/// What one build is made from. It is written when the build is created, and never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BuildRecord {
    /// The base image as the render gives it.
    pub(crate) base: String,
    pub(crate) base_digest: String,
    /// Empty for an image that has every architecture of its base.
    pub(crate) architecture: String,
    /// The base's architectures that the policy chose, for an image without a Job.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) architectures: BTreeSet<String>,
    /// See [`FoundationInputs::hash`].
    pub(crate) hash: String,
    /// The hash of the MachineOSConfig's spec.
    pub(crate) config_hash: String,
    pub(crate) rebuild: Rebuild,
    /// The hash of the files and units that a Job sees. The first release did not record it.
    pub(crate) job_files: Option<String>,
    /// The kernel arguments, as the image spells them. The first release did not record them.
    pub(crate) kernel_arguments: Option<Vec<String>>,
    /// The IDs of the keys whose signatures the image makes its nodes require.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) trust: BTreeSet<String>,
    /// A hash of the policy's `secretsInImage`, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secrets_in_image: Option<String>,
    /// What a Job would run for, such as `a change of /etc/motd`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) job_reason: String,
    /// The image that the build reuses unchanged, under `--reuse-image-for-file-changes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reused_image: Option<String>,
}

impl BuildRecord {
    /// `None` for a seeded build, and for one that the Go original made.
    pub(crate) fn of(build: &MachineOSBuild) -> Option<Self> {
        json_annotation(build, FOUNDATION)
    }

    pub(crate) fn store_on(&self, build: &mut MachineOSBuild) {
        build.annotations_mut().insert(FOUNDATION.into(), json!(self).to_string());
    }

    /// Whether it has this base's digest, and was made since the same rebuild request.
    pub(crate) fn stands_on(&self, base: &BaseRecord) -> bool {
        (&self.base, &self.base_digest, &self.rebuild.id)
            == (&base.image, &base.digest, &base.rebuild.id)
    }

    /// Equal for two builds that can share the result of one Job.
    pub(crate) fn foundation(&self) -> (&str, &str, Option<&str>) {
        (&self.hash, &self.rebuild.id, self.job_files.as_deref())
    }
}

/// For a build with no [`BuildRecord`], a hash of the inputs that its name leaves out.
pub(crate) struct UnnamedInputs<'a>(pub(crate) &'a FoundationInputs, pub(crate) &'a Rebuild);

impl UnnamedInputs<'_> {
    fn hash(&self) -> String {
        sha256([&self.0.trust_bundle, self.1.id.as_bytes()].concat())
    }

    /// What to write on a build that does not have the hash yet.
    pub(crate) fn missing_from(&self, build: &MachineOSBuild) -> Option<Annotations> {
        let is_missing =
            [FOUNDATION, UNNAMED_INPUTS].iter().all(|k| annotation(build, k).is_none());
        is_missing.then(|| [(UNNAMED_INPUTS, Some(self.hash()))].into())
    }

    pub(crate) fn store_on(&self, build: &mut MachineOSBuild) {
        build.annotations_mut().insert(UNNAMED_INPUTS.into(), self.hash());
    }

    pub(crate) fn are_those_of(&self, build: &MachineOSBuild) -> bool {
        let stored = annotation(build, UNNAMED_INPUTS);
        // The first release hashed all of the inputs for a build that failed before it had a base.
        let is_from_before = stored.is_none_or(|stored| stored == self.0.hash(""));
        stored == Some(&self.hash()) || is_from_before && self.1.id.is_empty()
    }
}
