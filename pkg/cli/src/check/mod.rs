//! `machinist check`, and the checks that `render`, `build` and `diff` share with it.

mod image;
mod locate;
mod objects;
mod output;
mod rollout;
mod settings;
mod workload_kinds;

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::bases::Bases;
use crate::finding::Report;
use crate::input::Files;
use crate::pools::Pools;
use crate::registry::RegistryOptions;
use crate::target::{Target, report_failure};
use crate::terminal;
pub(crate) use image::check_image;
pub(crate) use objects::check_objects;
pub use output::CheckFormat;

/// Finds all that the API server, the render controller or a build would refuse or leave out.
#[derive(Debug, Clone)]
pub struct Check {
    /// The files to check.
    pub files: Files,
    /// The pools to check. With none, every pool of the files is checked.
    pub pools: Vec<String>,
    /// The manager's base image. If this is given, each pool's base is read from its registry.
    pub base_image: Option<String>,
    /// The form of the output.
    pub format: CheckFormat,
    /// Replaces the user's and the system's `registries.conf`.
    pub registries_conf: Option<PathBuf>,
    /// How the base's registry is reached.
    pub registry: RegistryOptions,
}

impl Check {
    /// Prints the findings, and says whether the files pass.
    pub async fn run(&self) -> anyhow::Result<bool> {
        let mut report = Report::default();
        let pools =
            Pools::new(self.files.load_any(workload_kinds::is_one, &mut report), &mut report);
        for config in pools.warn_of_unselected(&self.pools, &mut report) {
            if let Err(invalid) = machinist_osconfig::validate(config) {
                report_failure(&pools.manifests, "", invalid, &mut report);
            }
        }
        let names = match &self.pools[..] {
            [] => pools.names(&[]),
            given => BTreeSet::from_iter(given.iter().cloned()),
        };
        let bases = Bases::new(&self.registry, self.registries_conf.as_deref(), &[]);
        let bases = self.base_image.is_some().then_some(&bases);
        for pool in &names {
            // A report of its own keeps one pool's errors from hiding that another does not exist.
            let mut found = Report::default();
            if let Some(target) =
                Target::render(&pools, pool, self.base_image.as_deref(), &mut found)
            {
                let bases = if found.errors.is_empty() { bases } else { None };
                found.append(check_image(&pools, &target, bases).await?);
            }
            report.append(found);
        }
        check_objects(&pools.manifests, &mut report);
        workload_kinds::check(&pools.manifests, &mut report);
        if bases.is_none() && self.format == CheckFormat::Text {
            terminal::note(
                "with --base-image, owners, units and paths are checked against the base",
            );
        }

        // Several pools may find the same thing in a MachineConfig that they share.
        let errors = BTreeSet::from_iter(report.errors.into_iter().chain(report.warnings));
        self.format.print(&names, &errors)?;
        Ok(errors.is_empty())
    }
}
