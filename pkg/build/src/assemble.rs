//! The registry's side of a build.

use std::sync::Arc;

use machinist_api::os_build::MachineOSBuild;
use machinist_image::{
    Client, Content, Destination, Digest, Error, ErrorKind, Foundation, Images, Reference, Remote,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::access::Access;
use crate::names;
use crate::report::Problem;
use machinist_runtime::RetryableError;

/// Where a build's images go.
#[derive(Clone, Debug)]
pub(crate) struct Tags {
    pub(crate) image: Reference,
    pub(crate) provisional: Reference,
    pub(crate) result: Reference,
}

impl Tags {
    pub(crate) fn of(build: &MachineOSBuild) -> Result<Self, Error> {
        let name = build.metadata.name.as_deref().unwrap_or_default();
        let image: Reference = build.spec.rendered_image_push_spec.parse()?;
        Ok(Self {
            provisional: image.with_tag(&names::provisional_tag(name))?,
            result: image.with_tag(&names::result_tag(name))?,
            image,
        })
    }
}

/// Keeps a config's pushes and deletions in one repository apart. Two builds can have the same
/// digest, and deleting it for one would take it from the other.
pub(crate) type RepositoryLock = Arc<Mutex<()>>;

#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Resolved(Digest),
    Exists(bool),
    /// The lock is held until the build's status names the image.
    Built {
        digest: Digest,
        warnings: Vec<String>,
        _lock: Arc<OwnedMutexGuard<()>>,
    },
    /// The current image serves as it is.
    Same(String),
    /// No foundation is to be had. A Job can start from this provisional image.
    NeedsJob(Reference),
    /// Trying again would not help.
    Failed(String),
}

pub(crate) struct RegistryError(pub(crate) RetryableError);

impl From<Problem> for RegistryError {
    fn from(problem: Problem) -> Self {
        Self(RetryableError::new(problem.reason, problem.message))
    }
}

impl From<Error> for RegistryError {
    fn from(error: Error) -> Self {
        let reason = match error.kind() {
            ErrorKind::NotFound => "ImageNotFound",
            ErrorKind::Denied => "RegistryDenied",
            ErrorKind::Refused => "RegistryRefused",
            ErrorKind::Unavailable => "RegistryUnavailable",
            ErrorKind::Invalid => "RegistrySettingsInvalid",
        };
        Self(RetryableError {
            retry_after: error.retry_after(),
            ..RetryableError::new(reason, error)
        })
    }
}

/// What is to be done in the registry.
pub(crate) enum Work {
    Resolve(Reference),
    Verify(Reference),
    Assemble(Box<Assembly>),
}

pub(crate) struct Assembly {
    pub(crate) content: Content,
    /// By digest.
    pub(crate) base: Reference,
    pub(crate) architecture: String,
    pub(crate) hash: String,
    pub(crate) tags: Tags,
    pub(crate) lock: RepositoryLock,
    /// An image to take as it is, if the registry has it.
    pub(crate) same_as: Option<String>,
    pub(crate) source: Source,
}

/// Where the foundation comes from.
pub(crate) enum Source {
    Base,
    /// The first of these images that has it, or else a Job.
    Earlier(Vec<String>),
    /// A Job that has succeeded, with the digest that its pod gave, unless the pod is gone.
    Job(Option<Digest>),
}

impl Work {
    pub(crate) async fn attempt(
        &self,
        images: &Images,
        access: &Access,
    ) -> Result<Outcome, RegistryError> {
        // Bad settings are the cluster's fault, not the build's, so they do not end it.
        let client = images.client(access.settings.clone())?;
        let outcome = match self {
            Self::Resolve(base) => {
                resolve(&client, &access.pull.at(base.clone())).await.map(Outcome::Resolved)
            }
            Self::Verify(image) => {
                return Ok(Outcome::Exists(client.exists(&access.push.at(image.clone())).await?));
            }
            Self::Assemble(assembly) => assembly.run(&client, access).await,
        };
        match outcome {
            Err(error) if error.is_permanent() => Ok(Outcome::Failed(error.to_string())),
            outcome => Ok(outcome?),
        }
    }
}

pub(crate) async fn resolve(client: &Client, image: &Remote) -> Result<Digest, Error> {
    let pinned = client.resolve(image).await?;
    pinned.digest().map_or("", Digest::as_str).parse()
}

impl Assembly {
    async fn run(&self, client: &Client, access: &Access) -> Result<Outcome, Error> {
        let lock = Arc::new(self.lock.clone().lock_owned().await);
        if let Some(image) = &self.same_as
            && client.exists(&access.push.at(image.parse()?)).await?
        {
            return Ok(Outcome::Same(image.clone()));
        }

        let base = access.pull.at(self.base.clone());
        let destination = Destination::Registry(access.push.at(self.tags.image.clone()));
        let build_on = async |foundation: Foundation| {
            let built = client.build(&self.content, &foundation, &destination).await?;
            Ok(Outcome::Built {
                digest: built.digest,
                warnings: built.warnings,
                _lock: lock.clone(),
            })
        };
        match &self.source {
            Source::Base => build_on(Foundation::Base(base)).await,
            Source::Job(digest) => {
                let tag = &self.tags.result;
                let result = digest.clone().map_or_else(|| tag.clone(), |d| tag.with_digest(d));
                let result = access.push.at(result);
                if !client.exists(&result).await? {
                    let cause =
                        format!("the Job's image {} is not in the registry", result.reference);
                    return Ok(Outcome::Failed(cause));
                }
                let result = access.push.at(client.resolve(&result).await?);
                build_on(Foundation::Job { base, result, hash: self.hash.clone() }).await
            }
            Source::Earlier(images) => {
                for image in images.iter().filter_map(|image| image.parse::<Reference>().ok()) {
                    // A repository that the config has left may be out of reach for good.
                    let elsewhere = image.name() != self.tags.image.name();
                    let earlier = access.push.at(image);
                    let outcome = match client.can_reuse(&self.content, &earlier, &self.hash).await
                    {
                        Ok(true) => build_on(Foundation::Earlier(earlier)).await,
                        Ok(false) => continue,
                        Err(_) if elsewhere => continue,
                        Err(error) => Err(error),
                    };
                    if !outcome.as_ref().is_err_and(|e: &Error| e.kind() == ErrorKind::NotFound) {
                        return outcome;
                    }
                }
                let to = access.push.at(self.tags.provisional.clone());
                let built =
                    client.push_provisional(&self.content, &base, &self.architecture, &to).await?;
                Ok(Outcome::NeedsJob(to.reference.with_digest(built.digest)))
            }
        }
    }
}
