//! `machinist build`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use machinist_image::{
    Credentials, Destination, Foundation, Images, IndexStore, Reference, RegistriesConf, Remote,
};

use crate::finding::Report;
use crate::input::Files;
use crate::pools::Pools;
use crate::progress::Meter;
use crate::registry::RegistryOptions;
use crate::signing::Signatures;
use crate::target::Target;
use crate::terminal;

/// Makes a pool's image from files, and prints its digest.
#[derive(Debug, Clone)]
pub struct Build {
    pub files: Files,
    pub pool: String,
    pub base_image: Option<String>,
    /// Replaces the policy's. With neither, the image has all of the base's.
    pub architectures: Vec<String>,
    pub output: Output,
    /// Files of the private keys that sign a pushed image.
    pub sign_keys: Vec<PathBuf>,
    /// Replaces the user's and the system's `registries.conf`.
    pub registries_conf: Option<PathBuf>,
    pub registry: RegistryOptions,
}

/// Where the image goes.
#[derive(Debug, Clone)]
pub enum Output {
    Push(String),
    Layout { folder: PathBuf, tag: String },
}

impl Build {
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut report = Report::default();
        let pools = Pools::new(self.files.load(&mut report), &mut report);
        let target = Target::render(&pools, &self.pool, self.base_image.as_deref(), &mut report);
        pools.warn_of_others(&self.pool, &mut report);
        let target = report.finish(target)?;
        if let Some(reasons) = target.job_reasons(None) {
            bail!(
                "this image needs a Job, since programs must run for {reasons}: \
                 apply the files and a MachineOSConfig to a cluster that runs machinist"
            );
        }
        let (name, spec) = (target.rendered.name_any(), &target.rendered.spec);
        ensure!(!spec.os_image_url.is_empty(), "no base image: give --base-image");
        if self.base_image.as_ref().is_some_and(|flag| *flag != spec.os_image_url) {
            terminal::warn(format!(
                "--base-image is not used, since the files name {}",
                spec.os_image_url
            ));
        }

        let base = self.base(spec.os_image_url.parse().context("the base image")?)?;
        let destination = match &self.output {
            Output::Push(reference) => {
                Destination::Registry(self.registry.remote(reference.parse().context("--push")?)?)
            }
            Output::Layout { folder, tag } => {
                Destination::Layout { path: folder.clone(), tag: tag.clone() }
            }
        };
        let signatures = Signatures::new(&target, &self.sign_keys, &destination)?;
        terminal::note(format!("building {name} on {}", spec.os_image_url));
        let meter = Meter::new()?;
        let architectures = match &target.policy {
            Some(policy) if self.architectures.is_empty() => {
                policy.spec.architectures.clone().unwrap_or_default()
            }
            _ => self.architectures.clone(),
        };
        let mut client = (Images::new().client(self.registry.settings()?)?)
            .with_progress(meter.reporter())
            .with_architectures(architectures.into_iter().collect());
        if let Some(folder) = cache_folder() {
            client = client.with_index_store(IndexStore::Folder(folder));
        }
        let (client, base) = signatures.apply(client, base, &pools).await?;
        let content = machinist_image::Content {
            pool: self.pool.clone(),
            name,
            spec: serde_json::json!(spec),
        };
        let built = client.build(&content, &Foundation::Base(base), &destination).await;
        drop(meter);
        let built = built?;
        built.warnings.iter().for_each(terminal::warn);
        terminal::print(&format!("{}\n", built.digest)).map(drop)
    }

    /// The base image with its mirrors, and a login for each.
    fn base(&self, reference: Reference) -> anyhow::Result<Remote> {
        let mirrors = match &self.registries_conf {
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
