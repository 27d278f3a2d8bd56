//! Puts a build's config layer on its foundation, or finds that a Job must make that first.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_api::os_build::MachineOSBuild;
use machinist_image::{
    Built, Client, Content, Destination, Digest, Error, ErrorKind, Foundation, IndexStore,
    JobInputs, JobOwner, Provenance, Reference, Selection,
};
use machinist_osconfig::FoundationInputs;
use machinist_osconfig::build_names::{self, sha256};
use serde_json::json;

use super::{Access, TaskResult};

/// Where a build's images go.
#[derive(Clone, Debug)]
pub(crate) struct Tags {
    pub(crate) image: Reference,
    pub(crate) provisional: Reference,
    pub(crate) result: Reference,
}

impl Tags {
    pub(crate) fn of(build: &MachineOSBuild) -> Result<Self, Error> {
        let name = build.name_any();
        let image: Reference = build.spec.rendered_image_push_spec.parse()?;
        Ok(Self {
            provisional: image.with_tag(&build_names::provisional_tag(&name))?,
            result: image.with_tag(&build_names::result_tag(&name))?,
            image,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Assembly {
    pub(crate) build: Arc<MachineOSBuild>,
    pub(crate) pool: String,
    pub(crate) render: Arc<MachineConfig>,
    pub(crate) foundation: Arc<FoundationInputs>,
    /// The base image, by digest.
    pub(crate) base: Reference,
    /// The architectures to take from the base. Empty for all.
    pub(crate) architectures: BTreeSet<String>,
    pub(crate) allowed_secrets: Selection,
    /// The secret that seals saved indexes. The UID is random, outlives the manager, and is in no
    /// finished image.
    pub(crate) config_uid: Option<String>,
    /// Our own images that may hold the base.
    pub(crate) base_copies: Vec<Reference>,
    /// The ID of the last rebuild request. No Job's result from before it is used.
    pub(crate) rebuild: String,
    pub(crate) tags: Tags,
    pub(crate) source: Source,
    /// `None` if images are not signed.
    pub(crate) provenance: Option<Provenance>,
}

/// Where the foundation comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Base,
    /// The first of these images that has the foundation, or else a Job.
    EarlierOrJob(Vec<Reference>),
    /// A Job that has succeeded, with the digest that its pod gave, unless the pod is gone.
    Job {
        uid: Option<String>,
        digest: Option<Digest>,
    },
}

impl Assembly {
    pub(super) async fn run(&self, client: &Client, access: &Access) -> Result<TaskResult, Error> {
        let mut client = client.clone().with_architectures(self.architectures.clone());
        if let Some(secret) = self.config_uid.clone() {
            client = client.with_index_store(IndexStore::Repository { secret });
        }
        if let Some(signer) = &access.signer {
            client = client.with_signing(signer.signing(self.provenance.clone()));
            if signer.is_trusted {
                client = client.with_trust(&signer.repository, &signer.keys);
            }
        }
        let copies = self.base_copies.iter().map(|image| access.push.at(image.clone())).collect();
        let mut outcome = self.build(&client.clone().with_base_copies(copies), access).await;
        let is_not_found = |outcome: &Result<_, Error>| {
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        // Our repository may have lost a layer that the base's own still has.
        if is_not_found(&outcome) && !self.base_copies.is_empty() {
            outcome = self.build(&client, access).await;
        }
        if is_not_found(&outcome) && !self.foundation.base.contains('@') {
            let advice = "if the base's tag has moved on, ask for a rebuild";
            return outcome.map_err(|error| Error::new(error.kind(), format!("{error}; {advice}")));
        }
        outcome
    }

    async fn build(&self, client: &Client, access: &Access) -> Result<TaskResult, Error> {
        let Self { render, foundation, tags, .. } = self;
        let content = Content {
            pool: self.pool.clone(),
            name: render.name_any(),
            spec: json!(render.spec),
            allowed_secrets: Some(self.allowed_secrets.clone()),
        };
        let base = access.base(self.base.clone(), &render.spec)?;
        let tag = access.push.at(tags.image.clone());
        let destination = Destination::FixedTag(tag.clone());
        let digest = self.base.digest().map_or("", Digest::as_str);
        let inputs = JobInputs {
            architecture: foundation.architecture.clone(),
            hash: sha256(foundation.hash(digest) + &self.rebuild),
            files: foundation.files.selection.clone(),
        };
        let built = |Built { digest, warnings, .. }| TaskResult::Built { digest, warnings };

        let foundation = match &self.source {
            Source::Base => Foundation::Base(base),
            // Anyone who can push can move the result's tag, so a signature must not rest on it.
            Source::Job { digest: None, .. } if access.signer.is_some() => {
                let cause = "the Job's pod is gone, so the digest of its image is unknown, and the \
                             image cannot be signed; ask for a rebuild";
                return Ok(TaskResult::Failed(cause.into()));
            }
            Source::Job { digest, .. } => {
                let pinned = digest.clone().map(|digest| tags.result.with_digest(digest));
                let result = access.push.at(pinned.unwrap_or_else(|| tags.result.clone()));
                if !client.exists(&result).await? {
                    let cause =
                        format!("the Job's image {} is not in the registry", result.reference);
                    return Ok(TaskResult::Failed(cause));
                }
                Foundation::Job {
                    base,
                    result: access.push.at(client.resolve(&result).await?),
                    inputs,
                }
            }
            Source::EarlierOrJob(images) => {
                let images: Vec<_> = images.iter().map(|it| access.push.at(it.clone())).collect();
                if let Some(image) =
                    client.build_on_earlier(&content, &images, &inputs, &destination).await?
                {
                    return Ok(built(image));
                }
                // This check only avoids a needless Job, and the push repeats it. Ignore errors:
                // some registries refuse requests for a repository that does not exist yet.
                if client.exists(&tag).await.unwrap_or(false) {
                    return Ok(TaskResult::TagTaken);
                }
                let to = access.push.at(tags.provisional.clone());
                let created = self.build.creation_timestamp().map(|time| time.0.to_string());
                let owner = JobOwner {
                    uid: self.build.uid().unwrap_or_default(),
                    // The UID itself seals saved indexes, so it must not reach the registry.
                    config: sha256(self.config_uid.as_deref().unwrap_or_default()),
                    created: created.unwrap_or_default(),
                };
                let pushed = client.push_provisional(&content, &base, &inputs, owner, &to).await?;
                return Ok(TaskResult::NeedsJob {
                    provisional: to.reference.with_digest(pushed.digest),
                    base_bytes: pushed.foundation_bytes,
                });
            }
        };
        client.build(&content, &foundation, &destination).await.map(built)
    }
}
