//! `machinist build`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use machinist_image::{Destination, Foundation};

use crate::bases::Bases;
use crate::check::{check_image, check_objects};
use crate::finding::{Finding, Report};
use crate::input::Files;
use crate::pools::Pools;
use crate::progress::Meter;
use crate::registry::RegistryOptions;
use crate::signing::BuildKeys;
use crate::target::Target;
use crate::terminal;

/// Makes a pool's image from files, and prints its digest.
#[derive(Debug, Clone)]
pub struct Build {
    /// The files that describe the pool.
    pub files: Files,
    /// The pool's name.
    pub pool: String,
    /// The base image, unless the files name one.
    pub base_image: Option<String>,
    /// Replaces the policy's. With neither, the image has all of the base's.
    pub architectures: Vec<String>,
    /// Where the image goes.
    pub output: Output,
    /// Files of the private keys that sign a pushed image.
    pub sign_keys: Vec<PathBuf>,
    /// Replaces the user's and the system's `registries.conf`.
    pub registries_conf: Option<PathBuf>,
    /// How registries are reached.
    pub registry: RegistryOptions,
    /// Whether a warning fails the command before it writes anything.
    pub strict: bool,
}

/// Where the image goes.
#[derive(Debug, Clone)]
pub enum Output {
    /// A reference in a registry.
    Push(String),
    /// An OCI image layout.
    Layout {
        /// The layout's folder.
        folder: PathBuf,
        /// The image's name in the layout.
        tag: String,
    },
}

impl Build {
    /// Builds the image, and prints its digest.
    pub async fn run(&self) -> anyhow::Result<()> {
        let new_report = || Report { is_strict: self.strict, ..Report::default() };
        let mut report = new_report();
        let pools = Pools::new(self.files.load(&mut report), &mut report);
        let target = Target::render(&pools, &self.pool, self.base_image.as_deref(), &mut report);
        pools.warn_of_others(&self.pool, &mut report);
        check_objects(&pools.manifests, &mut report);
        let target = report.finish(target)?;
        if let Some(reasons) = target.job_reasons(None) {
            bail!(
                "this image needs a Job, since programs must run for {reasons}: \
                 apply the files and a MachineOSConfig to a cluster that runs machinist"
            );
        }
        let (name, spec) = (target.rendered.name_any(), &target.rendered.spec);
        ensure!(!spec.os_image_url.is_empty(), "no base image: give --base-image");
        let mut report = new_report();
        if self.base_image.as_ref().is_some_and(|flag| *flag != spec.os_image_url) {
            report.warnings.push(Finding::new(format!(
                "--base-image is not used, since the files name {}",
                spec.os_image_url
            )));
        }

        let destination = match &self.output {
            Output::Push(reference) => {
                Destination::Registry(self.registry.remote(reference.parse().context("--push")?)?)
            }
            Output::Layout { folder, tag } => {
                Destination::Layout { path: folder.clone(), tag: tag.clone() }
            }
        };
        let keys = BuildKeys::new(&target, &self.sign_keys, &destination, &mut report)?;
        let bases =
            Bases::new(&self.registry, self.registries_conf.as_deref(), &self.architectures);
        // A build tells its own warnings only once it has pushed the image.
        if self.strict {
            report.append(check_image(&pools, &target, Some(&bases)).await?);
        }
        report.finish(Some(()))?;
        terminal::note(format!("building {name} on {}", spec.os_image_url));
        let meter = Meter::new()?;
        let (client, base) = bases.open(&target, &meter)?;
        let (client, base) = keys.apply(client, base, &pools).await?;
        let built = client.build(&target.content(), &Foundation::Base(base), &destination).await;
        drop(meter);
        let built = built?;
        built.warnings.iter().for_each(terminal::warn);
        terminal::print(&format!("{}\n", built.digest)).map(drop)
    }
}
