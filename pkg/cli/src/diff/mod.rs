//! `machinist diff`.

mod show;
mod side;

use kube::ResourceExt;
use serde_json::json;

use crate::cluster::{Connection, status_code};
use crate::entries::{Class, Entries};
use crate::finding::Report;
use crate::input::{Files, Kind, Manifests};
use crate::target::{Target, default_base};
use crate::terminal::{self, BOLD, PLAIN, Page};
use side::Side;

/// Shows how one configuration differs from another.
#[derive(Debug, Clone)]
pub struct Diff {
    pub comparison: Comparison,
    pub base_image: Option<String>,
    pub connection: Connection,
}

#[derive(Debug, Clone)]
pub enum Comparison {
    /// The cluster's pool now, and once the files are applied.
    Apply { files: Files, pool: String },
    /// Each side is a path, or else the name of a MachineConfig in the cluster. With a pool, a path
    /// that is not yet a render is rendered first; without, it holds one MachineConfig.
    Renders { old: String, new: String, pool: Option<String>, recursive: bool },
}

impl Diff {
    /// Whether there is a difference.
    pub async fn run(&self) -> anyhow::Result<bool> {
        let (old, new, knows_pool) = match &self.comparison {
            Comparison::Apply { files, pool } => {
                let (old, new) = self.before_and_after(files, pool).await?;
                (old, new, true)
            }
            Comparison::Renders { old, new, pool, recursive } => {
                let old = Side::read(old, pool.as_deref(), *recursive, &self.connection).await?;
                let new = Side::read(new, pool.as_deref(), *recursive, &self.connection).await?;
                let knows_pool = old.has_pool() || new.has_pool();
                let (old, new) = Side::targets(old, new, self.base_image.as_deref())?;
                (old, new, knows_pool)
            }
        };
        let [old_name, new_name] = [&old, &new]
            .map(|side| side.rendered.metadata.name.as_deref().unwrap_or("(no render)"));
        let mut page = Page::default();
        page.line(BOLD, format!("--- {old_name}"));
        page.line(BOLD, format!("+++ {new_name}"));
        if !show::entries(&mut page, &entries(&old), &entries(&new)) {
            if old.rendered.spec == new.rendered.spec {
                return Ok(false);
            }
            page.line(PLAIN, "");
            page.line(PLAIN, "The same entries, in another order or form.");
        }
        page.line(PLAIN, "");
        page.line(BOLD, self.verdict(&old, &new, knows_pool));
        page.print()?;
        Ok(true)
    }

    async fn before_and_after(
        &self,
        files: &Files,
        pool: &str,
    ) -> anyhow::Result<(Target, Target)> {
        let mut report = Report::default();
        let files = files.load(&mut report);
        let cluster = self.connection.open().await?;
        let mut live = Manifests::of_pool(&cluster, pool, &files).await?;
        match live.fetch_named(&cluster, Kind::Policy, pool).await {
            // The differences are still right, so this right is optional.
            Err(error) if status_code(&error) == Some(403) => terminal::warn(format!(
                "the cluster is taken to have no MachineOSPolicy: {}",
                terminal::causes(&error)
            )),
            outcome => outcome?,
        }
        let old = Target::current(&live, pool, &mut report);
        let base_image = self.base_image.as_deref().or_else(|| default_base(&old.rendered));
        let new = Target::render(
            &live.after_applying(&files, &mut report),
            pool,
            base_image,
            &mut report,
        );
        let new = report.finish(new)?;
        if base_image.is_none() && new.rendered.spec.os_image_url.is_empty() {
            terminal::note(
                "the manager's --base-image is not known here: give it, for an exact name and base",
            );
        }
        Ok((old, new))
    }

    fn verdict(&self, old: &Target, new: &Target, knows_pool: bool) -> String {
        if matches!(self.comparison, Comparison::Apply { .. }) && new.os_config.is_none() {
            let pool = new.pool.name_any();
            return match new.job_reasons(None) {
                Some(reasons) => format!(
                    "Pool {pool} has no MachineOSConfig, so no image is built. One would need a Job, for {reasons}."
                ),
                None => format!(
                    "Pool {pool} has no MachineOSConfig, so no image is built. One would need no Job."
                ),
            };
        }
        // In a cluster, only an image that exists can spare a Job.
        let has_image = matches!(self.comparison, Comparison::Renders { .. })
            || old.os_config.as_ref().is_some_and(|config| config.image().is_some());
        if let Some(reasons) = new.job_reasons(Some(old).filter(|_| has_image)) {
            return format!("A Job would run, for {reasons}.");
        }
        if !knows_pool && let Some(reasons) = new.job_reasons_with_containerfile(old) {
            return format!(
                "A render does not say whether its pool has a Containerfile. With one, and no jobInputs, a Job would run for {reasons}."
            );
        }
        match new.job_reasons(None) {
            Some(_) => "No Job would run: the last Job's inputs are unchanged.".into(),
            None => "No Job would run: only the config layer is written.".into(),
        }
    }
}

fn entries(target: &Target) -> Entries {
    let mut entries = Entries::of(&target.rendered.spec);
    if let Some(config) = &target.os_config {
        entries.insert(Class::OsConfig, &config.name_any(), &json!(config.spec));
    }
    if let Some(policy) = &target.policy
        && let Some(globs) = &policy.spec.job_inputs
    {
        // An empty list means no inputs, whereas an absent one means all.
        let globs = if globs.is_empty() { json!("[]") } else { json!(globs) };
        entries.insert(Class::Policy, &policy.name_any(), &json!({"jobInputs": globs}));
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
