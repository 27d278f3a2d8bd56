//! `machinist diff`.

mod apply;
mod change;
mod image;
mod nodes;
mod output;
mod reboot;
mod side;
mod verdict;

use kube::ResourceExt;
use serde_json::json;

use crate::cluster::Connection;
use crate::entries::{Class, Entries};
use crate::input::Files;
use crate::registry::RegistryOptions;
use crate::secrets::Secrets;
use crate::target::Target;
use change::PoolDiff;
pub use output::DiffFormat;

/// Shows how one configuration differs from another.
#[derive(Debug, Clone)]
pub struct Diff {
    /// What to compare.
    pub comparison: Comparison,
    /// The one pool to compare. With `None`, every pool is compared.
    pub pool: Option<String>,
    /// The manager's `--base-image`.
    pub base_image: Option<String>,
    /// The form of the output.
    pub format: DiffFormat,
    /// Whether secret contents are shown.
    pub secrets: Secrets,
    /// How the registries of two images are reached.
    pub registry: RegistryOptions,
    /// The cluster, for a comparison that needs one.
    pub connection: Connection,
}

/// The two sides of a diff.
#[derive(Debug, Clone)]
pub enum Comparison {
    /// The cluster now, and once the files are applied.
    Apply {
        /// The files to apply.
        files: Files,
        /// Whether the objects that the files no longer hold are deleted.
        prune: bool,
    },
    /// Two paths, names of MachineConfigs in the cluster, or images. Files that are no render are
    /// rendered.
    Renders {
        /// The older side.
        old: String,
        /// The newer side.
        new: String,
        /// How a side that is a path is read. Its own paths are not used.
        files: Files,
    },
}

impl Diff {
    /// Prints the differences, and says whether there are any. A change that the controllers
    /// would refuse is an error.
    pub async fn run(&self) -> anyhow::Result<bool> {
        let diffs = match &self.comparison {
            Comparison::Apply { files, prune } => {
                let mut application = apply::Application::read(self, files).await?;
                if *prune {
                    application.prune();
                }
                application.compare(self).await?
            }
            Comparison::Renders { old, new, files } => match image::references([old, new])? {
                Some(images) => image::compare(self, images).await?,
                None => side::compare(self, [old, new], files).await?,
            },
        };
        self.format.print(&diffs)?;
        Ok(!diffs.is_empty())
    }

    /// `None` if nothing differs.
    fn compare(
        &self,
        pool: Option<&str>,
        old: &Target,
        new: &Target,
        verdict: impl FnOnce() -> String,
    ) -> Option<PoolDiff> {
        let changes = change::between(&entries(old), &entries(new), self.secrets);
        (!changes.is_empty() || old.rendered.spec != new.rendered.spec).then(|| PoolDiff {
            pool: pool.map(str::to_owned),
            old: old.rendered.metadata.name.clone(),
            new: new.rendered.metadata.name.clone(),
            changes,
            verdict: verdict(),
            disruption: None,
        })
    }
}

fn entries(target: &Target) -> Entries {
    let mut entries = Entries::of(&target.rendered.spec);
    if let Some(config) = &target.os_config {
        entries.insert(Class::OsConfig, &config.name_any(), &json!(config.spec));
    }
    if let Some(policy) = target.policy.as_ref().filter(|it| it.spec != Default::default()) {
        let mut spec = json!(policy.spec);
        // These two mean something even when they are empty.
        for (pointer, empty) in [("/jobInputs", json!([])), ("/base/follow", json!({}))] {
            if let Some(value) = spec.pointer_mut(pointer).filter(|value| **value == empty) {
                *value = empty.to_string().into();
            }
        }
        entries.insert(Class::Policy, &policy.name_any(), &spec);
    }
    if !target.trust_bundle().is_empty() {
        entries.insert(
            Class::TrustBundle,
            "",
            &json!({"contents": String::from_utf8_lossy(target.trust_bundle())}),
        );
    }
    entries
}
