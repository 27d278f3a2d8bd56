//! How `build` and `check` read base images.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use machinist_image::{Client, Credentials, Images, IndexStore, Reference, RegistriesConf, Remote};
use machinist_osconfig::selected_architecture;

use crate::progress::Meter;
use crate::registry::RegistryOptions;
use crate::target::Target;

/// Reads each base once, however many pools stand on it.
pub(crate) struct Bases<'a> {
    images: Images,
    registry: &'a RegistryOptions,
    /// Replaces the user's and the system's `registries.conf`.
    registries_conf: Option<&'a Path>,
    /// Replaces the policy's list, unless it is empty.
    architectures: &'a [String],
}

impl<'a> Bases<'a> {
    pub(crate) fn new(
        registry: &'a RegistryOptions,
        registries_conf: Option<&'a Path>,
        architectures: &'a [String],
    ) -> Self {
        Self { images: Images::new(), registry, registries_conf, architectures }
    }

    /// A client for the target's architectures, and the target's base.
    pub(crate) fn open(&self, target: &Target, meter: &Meter) -> anyhow::Result<(Client, Remote)> {
        let base = target.rendered.spec.os_image_url.parse().context("the base image")?;
        let mut client = (self.images.client(self.registry.settings()?)?)
            .with_progress(meter.reporter())
            .with_architectures(self.architectures_of(target));
        if let Some(folder) = cache_folder() {
            client = client.with_index_store(IndexStore::Folder(folder));
        }
        Ok((client, self.with_mirrors(base)?))
    }

    /// Empty for all that the base has.
    fn architectures_of(&self, target: &Target) -> BTreeSet<String> {
        let of_policy = target.policy.as_ref().and_then(|it| it.spec.architectures.as_deref());
        match (self.architectures, selected_architecture(&target.pool)) {
            ([], Some(only)) if target.job_reasons(None).is_some() => [only.to_owned()].into(),
            ([], _) => of_policy.unwrap_or_default().iter().cloned().collect(),
            (given, _) => given.iter().cloned().collect(),
        }
    }

    /// The base image with its mirrors, and a login for each.
    fn with_mirrors(&self, reference: Reference) -> anyhow::Result<Remote> {
        let mirrors = match self.registries_conf {
            Some(path) => RegistriesConf::from_file(path),
            None => RegistriesConf::from_environment(),
        }?;
        let mut credentials = Credentials::default();
        for source in mirrors.sources(&reference)? {
            credentials.merge(self.registry.remote(source.reference)?.credentials);
        }
        Ok(Remote::new(reference, credentials).with_mirrors(mirrors))
    }
}

/// As the XDG Base Directory Specification has it, which ignores a relative path.
fn cache_folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let caches = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    Some(caches.join("machinist"))
}
