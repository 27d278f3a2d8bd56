//! The work in registries, which runs in background tasks so that a slow one holds up nothing else.

mod access;
mod assemble;
mod sign;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_image::{Client, Description, Digest, Error, ErrorKind, Images, Reference, Remote};
use machinist_runtime::RetryableError;

pub(crate) use self::access::{Access, Login, secret_or_missing};
pub(crate) use self::assemble::{Assembly, Source, Tags};
pub(crate) use self::sign::{Maker, Signable};
use crate::status::{BASE_UNVERIFIED, SIGNATURE_REFUSED};

#[derive(Clone)]
pub(crate) struct Task {
    pub(crate) work: Work,
    pub(crate) access: Access,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// Looks up a tag, anew for each rebuild request. It gives no digest that fails verification.
    ResolveBase {
        base: Reference,
        /// The render, whose files may name mirrors.
        render: Arc<MachineConfig>,
        rebuild: String,
    },
    /// Verifies a base, by digest.
    VerifyBase {
        base: Reference,
        render: Arc<MachineConfig>,
    },
    /// Finds out whether the pool can build on a newer digest of its base.
    CheckBase {
        base: Reference,
        render: Arc<MachineConfig>,
        /// Those that the base must have.
        architectures: BTreeSet<String>,
    },
    /// Asks for every part of a pinned image and for its architectures, and signs or verifies it.
    CheckPin(Remote, Maker),
    Assemble(Box<Assembly>),
    /// Signs those of the images that the registry has.
    Sign(Vec<Signable>),
    /// Asks for every part of the image of the build with this UID, and restores its signatures.
    CheckImage {
        image: Box<Signable>,
        build: Option<String>,
    },
    /// Deletes the image that a Job started from, and the one that it pushed.
    RemoveScratch(Vec<Reference>),
}

/// Identifies a task. When the key changes, the task ends and a new one starts at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TaskKey {
    subject: Subject,
    access: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Subject {
    Base { image: String, render: String, rebuild: String },
    Verification { base: Reference, render: String },
    Signatures(Vec<Reference>),
    NewerBase { base: Reference, render: String, architectures: BTreeSet<String> },
    Pin(Reference, Maker),
    Assembly { build: Option<String>, job: Option<String> },
    Image { build: Option<String> },
    Scratch(Vec<String>),
}

#[derive(Clone, Debug)]
pub(crate) enum TaskResult {
    Resolved(Digest),
    Verified {
        key_id: String,
    },
    Signed,
    /// The image passed its check at this time.
    Described {
        architectures: BTreeSet<String>,
        /// The IDs of the keys that it makes its nodes require.
        trusted_keys: BTreeSet<String>,
        time: Timestamp,
    },
    Built {
        digest: Digest,
        warnings: Vec<String>,
    },
    /// No earlier image has the foundation. A Job can start from this provisional image.
    NeedsJob {
        provisional: Reference,
        base_bytes: u64,
    },
    /// The build's tag names another image.
    TagTaken,
    Complete,
    Incomplete,
    Removed,
    /// Trying again would not help.
    Failed(String),
}

impl TaskResult {
    /// Why a task did not give what its caller expects.
    pub(crate) fn cause(self) -> String {
        match self {
            Self::Failed(cause) => cause,
            other => format!("unexpected result: {other:?}"),
        }
    }
}

fn described(Description { architectures, trusted_keys, .. }: Description) -> TaskResult {
    TaskResult::Described { architectures, trusted_keys, time: Timestamp::now() }
}

fn retryable(error: Error) -> RetryableError {
    let reason = match error.kind() {
        ErrorKind::NotFound => "ImageNotFound",
        ErrorKind::Denied => "RegistryDenied",
        ErrorKind::Refused | ErrorKind::TagTaken => "RegistryRefused",
        ErrorKind::Unavailable => "RegistryUnavailable",
        ErrorKind::Invalid => "RegistrySettingsInvalid",
        ErrorKind::Unverified => BASE_UNVERIFIED,
        ErrorKind::SignatureRefused => SIGNATURE_REFUSED,
        ErrorKind::SourceRefused => "SourceRefused",
        ErrorKind::SourceUnavailable => "SourceUnavailable",
    };
    RetryableError { retry_after: error.retry_after(), ..RetryableError::new(reason, error) }
}

impl Task {
    pub(crate) fn key(&self) -> TaskKey {
        let subject = match &self.work {
            Work::ResolveBase { base, render, rebuild } => Subject::Base {
                image: base.to_string(),
                render: render.name_any(),
                rebuild: rebuild.clone(),
            },
            Work::VerifyBase { base, render } => {
                Subject::Verification { base: base.clone(), render: render.name_any() }
            }
            Work::Sign(images) => {
                Subject::Signatures(images.iter().map(|it| it.image.clone()).collect())
            }
            Work::CheckBase { base, render, architectures } => Subject::NewerBase {
                base: base.clone(),
                render: render.name_any(),
                architectures: architectures.clone(),
            },
            Work::CheckPin(image, maker) => Subject::Pin(image.reference.clone(), *maker),
            Work::Assemble(assembly) => Subject::Assembly {
                build: assembly.build.metadata.uid.clone(),
                job: match &assembly.source {
                    Source::Job { uid, .. } => uid.clone(),
                    _ => None,
                },
            },
            Work::CheckImage { build, .. } => Subject::Image { build: build.clone() },
            Work::RemoveScratch(images) => {
                Subject::Scratch(images.iter().map(Reference::to_string).collect())
            }
        };
        TaskKey { subject, access: self.access.fingerprint() }
    }

    pub(crate) async fn attempt(&self, images: &Images) -> Result<TaskResult, RetryableError> {
        // Bad settings are the cluster's fault, not the build's, so they do not end it.
        let client = images.client(self.access.settings.clone()).map_err(retryable)?;
        match (self.run(&client).await, &self.work) {
            (Ok(result), _) => Ok(result),
            (Err(error), _) if error.kind() == ErrorKind::TagTaken => Ok(TaskResult::TagTaken),
            (Err(error), Work::CheckImage { .. }) => Err(retryable(error)),
            // `machinist prune` removes what is left.
            (Err(error), Work::RemoveScratch(_)) if error.kind() != ErrorKind::Unavailable => {
                Ok(TaskResult::Failed(error.to_string()))
            }
            (Err(error), _) if error.is_permanent() => Ok(TaskResult::Failed(error.to_string())),
            (Err(error), _) => Err(retryable(error)),
        }
    }

    async fn run(&self, client: &Client) -> Result<TaskResult, Error> {
        let push = &self.access.push;
        match &self.work {
            Work::ResolveBase { base, render, .. } => {
                let pinned = client.resolve(&self.access.base(base.clone(), &render.spec)?).await?;
                if !self.access.base_keys.is_empty() {
                    self.access.verify_base(client, &pinned, &render.spec).await?;
                }
                pinned.digest().map_or("", Digest::as_str).parse().map(TaskResult::Resolved)
            }
            Work::VerifyBase { base, render } => {
                let key = self.access.verify_base(client, base, &render.spec).await?;
                Ok(TaskResult::Verified { key_id: key.id() })
            }
            Work::CheckBase { base, render, architectures } => {
                let remote = self.access.base(base.clone(), &render.spec)?;
                let description = client.describe(&remote, architectures).await?;
                if !self.access.base_keys.is_empty() {
                    self.access.verify_base(client, base, &render.spec).await?;
                }
                Ok(described(description))
            }
            Work::CheckPin(image, maker) => {
                let description = client.describe(image, &BTreeSet::new()).await?;
                if !client.is_complete(image).await? {
                    return Err(Error::new(ErrorKind::NotFound, "the registry lacks a part of it"));
                }
                self.access.admit(client, image, *maker).await?;
                Ok(described(description))
            }
            Work::Assemble(assembly) => assembly.run(client, &self.access).await,
            Work::Sign(images) => {
                self.access.sign_all(client, images).await.map(|()| TaskResult::Signed)
            }
            Work::CheckImage { image, .. } => {
                if !client.is_complete(&push.at(image.image.clone())).await? {
                    return Ok(TaskResult::Incomplete);
                }
                self.access.sign(client, image).await.map(|()| TaskResult::Complete)
            }
            Work::RemoveScratch(images) => {
                for image in images {
                    client.delete_scratch(&push.at(image.clone())).await?;
                }
                Ok(TaskResult::Removed)
            }
        }
    }
}
