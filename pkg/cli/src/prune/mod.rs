//! `machinist prune`: the one place that deletes finished images.
//!
//! It reads a repository's [contents], then the cluster's [usage] of images, and [decides](decide).
//! Before each deletion it does all three again. It keeps no state, so a run that was interrupted
//! is finished by the next.

mod attachments;
mod contents;
mod decide;
mod image_streams;
mod tags;
mod usage;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ApiResource;
use machinist_api::os_build::MachineOSConfig;
use machinist_registry::net::Http;
use machinist_registry::{Access, Digest, ErrorKind};

use self::contents::Survey;
use self::decide::{Decision, Rules, Verdict, decide};
use self::usage::Usage;
use crate::cluster::{Cluster, Connection, Query};
use crate::registry::RegistryOptions;
use crate::terminal::{self, BOLD, PLAIN, Page};

/// Shows which of the pools' images are no longer needed, and deletes them on request.
#[derive(Debug, Clone)]
pub struct Prune {
    /// `None` is every pool that has a MachineOSConfig.
    pub pool: Option<String>,
    /// Without this, nothing is changed.
    pub delete: bool,
    /// How many of a pool's most recent images stay, besides the current one.
    pub keep: usize,
    /// How long an image stays after it stopped being current.
    pub older_than: Duration,
    /// The manager's namespace, which holds the push Secrets.
    pub namespace: String,
    /// How registries are reached.
    pub registry: RegistryOptions,
    /// The cluster to read.
    pub connection: Connection,
}

impl Prune {
    /// Prunes each pool. A pool that fails does not stop the others.
    pub async fn run(&self) -> anyhow::Result<()> {
        let cluster = self.connection.open().await?;
        let kinds = usage::served_kinds(&cluster).await?;
        let configs = self.configs(&cluster).await?;
        if configs.is_empty() {
            terminal::note("no pool has a MachineOSConfig");
            return Ok(());
        }
        let http = Arc::new(Http::new(self.registry.settings_in(&cluster).await?, None)?);
        let access = if self.delete { Access::Push } else { Access::Pull };
        let mut failed = Vec::new();
        for config in &configs {
            let (name, pool) = (config.name_any(), &*config.spec.machine_config_pool.name);
            let rules = Rules { pool, config: &name, keep: self.keep, older_than: self.older_than };
            let prune = async {
                let remote = self.registry.repository_of(&cluster, &self.namespace, config).await?;
                let survey = Survey::new(remote, access, http.clone());
                let is_internal = image_streams::is_internal(&cluster, survey.reference()).await?;
                PoolPruner { cluster: &cluster, kinds: &kinds, rules, survey, is_internal }
                    .run(self.delete)
                    .await
            };
            if let Err(error) = prune.await {
                crate::print_error(&error.context(format!("pool {pool}")));
                failed.push(pool);
            }
        }
        ensure!(failed.is_empty(), "pruning failed for {}", failed.join(", "));
        Ok(())
    }

    async fn configs(&self, cluster: &Cluster) -> anyhow::Result<Vec<MachineOSConfig>> {
        let mut configs = Vec::new();
        let query = Query::new(ApiResource::erase::<MachineOSConfig>(&()));
        for object in cluster.list(&query).await?.objects {
            let pool = &object.data["spec"]["machineConfigPool"]["name"];
            if self.pool.as_ref().is_none_or(|wanted| pool == wanted) {
                let undecodable = format!("cannot decode MachineOSConfig {}", object.name_any());
                configs.push(object.try_parse().context(undecodable)?);
            }
        }
        if let Some(pool) = &self.pool {
            ensure!(!configs.is_empty(), "the cluster has no MachineOSConfig for the pool {pool}");
        }
        Ok(configs)
    }
}

struct PoolPruner<'a> {
    cluster: &'a Cluster,
    kinds: &'a [ApiResource],
    rules: Rules<'a>,
    survey: Survey,
    /// Whether the registry is OpenShift's own.
    is_internal: bool,
}

impl PoolPruner<'_> {
    async fn run(mut self, delete: bool) -> anyhow::Result<()> {
        let decisions = self.look(None).await?;
        let is_doomed = |decision: &&Decision| matches!(decision.verdict, Verdict::Delete { .. });
        let doomed: Vec<_> = decisions.iter().filter(is_doomed).collect();
        self.plan(&decisions).print()?;
        let orphans = self.orphans().await?;
        if !orphans.is_empty() {
            say(format!(
                "The signatures of {} that the registry lacks go too.",
                images(orphans.len())
            ))?;
        }
        if doomed.is_empty() && orphans.is_empty() {
            return say("Nothing to delete.");
        } else if !delete {
            return say(format!("Would delete {}. Add --delete to do so.", images(doomed.len())));
        }

        let (mut deleted, mut refused) = (0, 0);
        for orphan in &orphans {
            refused += self.delete_attachments(orphan).await?;
        }
        for Decision { digest, .. } in doomed.into_iter().rev() {
            let image = self.survey.reference().with_digest(digest.clone());
            let decisions = self.look(Some(digest)).await?;
            let Some(latest) = decisions.iter().find(|it| it.digest == *digest) else { continue };
            let parts = match &latest.verdict {
                Verdict::Delete { parts, .. } => parts,
                Verdict::Keep(reason) => {
                    say(format!("kept {image} after all: {reason}"))?;
                    continue;
                }
            };
            let outcome = if self.is_internal {
                image_streams::delete_tags(self.cluster, &image, &latest.tags).await
            } else {
                self.survey.delete(digest, &latest.tags, parts).await.map_err(Into::into)
            };
            match outcome.with_context(|| format!("cannot delete {image}")) {
                Ok(()) => {
                    self.survey.forget(parts.iter().chain([digest]));
                    deleted += 1;
                    say(format!("deleted {image}"))?;
                    for subject in parts.iter().chain([digest]) {
                        refused += self.delete_attachments(subject).await?;
                    }
                }
                // A rule of the registry, such as an immutable tag, may concern this image alone.
                Err(error) if is_refusal(&error) => {
                    crate::print_error(&error);
                    refused += 1;
                }
                Err(error) => return Err(error),
            }
        }
        say(format!("Deleted {}.", images(deleted)))?;
        ensure!(refused == 0, "the registry refused to delete {}", images(refused));
        Ok(())
    }

    /// Reads the registry and the cluster, and decides. Tags are read first: a build exists before
    /// its tag, so the cluster's list then has the build of every listed tag.
    async fn look(&mut self, doomed: Option<&Digest>) -> anyhow::Result<Vec<Decision>> {
        self.survey.read_tags(doomed).await?;
        let usage = Usage::read(self.cluster, self.kinds).await?;
        // Also read digests that may have no tag: an index that is used only by digest, or an image
        // whose deletion was interrupted after its tags were deleted.
        let history = usage.configs.get(self.rules.config).into_iter().flat_map(|it| &it.history);
        let untagged = usage.digests.keys().chain(history.map(|(digest, _)| digest));
        self.survey.read_digests(untagged.cloned().collect()).await?;
        let mut decisions = decide(self.rules, &self.survey.contents, &usage, Timestamp::now());
        // An untagged image in OpenShift's registry is left to OpenShift's own pruner.
        decisions.retain(|decision| !self.is_internal || !decision.tags.is_empty());
        Ok(decisions)
    }

    fn plan(&self, decisions: &[Decision]) -> Page {
        let mut page = Page::default();
        page.line(BOLD, format!("pool {}: {}", self.rules.pool, self.survey.reference().name()));
        let row = |Decision { digest, tags, verdict }: &Decision| {
            let (action, reason) = match verdict {
                Verdict::Delete { why, .. } => ("delete", why.to_string()),
                Verdict::Keep(reason) => ("keep", reason.to_string()),
            };
            let tags = if tags.is_empty() { "-".into() } else { tags.join(",") };
            [action.into(), format!("{:.12}", digest.parts().1), tags, reason]
        };
        if !decisions.is_empty() {
            page.table(["ACTION", "DIGEST", "TAGS", "REASON"], decisions.iter().map(row));
        }
        let tagged = self.survey.contents.tags.iter();
        let mut others: BTreeSet<_> =
            tagged.filter(|(tag, _)| tags::subject_of(tag).is_none()).map(|it| it.1).collect();
        decisions.iter().for_each(|decision| _ = others.remove(&decision.digest));
        if !others.is_empty() {
            let others = images(others.len());
            page.line(
                PLAIN,
                format!("Also kept: {others} that machinist did not make for this pool."),
            );
        }
        page
    }
}

fn is_refusal(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<machinist_registry::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::Refused)
}

fn say(line: impl AsRef<str>) -> anyhow::Result<()> {
    let mut page = Page::default();
    page.line(PLAIN, line);
    page.print().map(drop)
}

fn images(count: usize) -> String {
    format!("{count} image{}", if count == 1 { "" } else { "s" })
}
