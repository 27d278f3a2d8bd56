//! `machinist diff -f`: the cluster now, and once the files are applied.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::api::ApiResource;
use machinist_api::keys;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_api::os_build::{EarlierArguments, MachineOSBuild};
use machinist_image::kargs;
use machinist_runtime::from_json;
use serde_json::Value;

use super::change::PoolDiff;
use super::reboot::{self, Disruption, Policy};
use super::verdict::{self, History};
use super::{Diff, nodes};
use crate::check::{check_image, check_objects};
use crate::cluster::{Cluster, Query, status_code};
use crate::finding::{Finding, Report};
use crate::input::{Files, Kind, Manifests};
use crate::pools::Pools;
use crate::target::{Target, default_base};
use crate::terminal;

/// A cluster, and the files that are to be applied to it.
pub(super) struct Application {
    cluster: Cluster,
    live: Manifests,
    /// `live`, once the files are applied.
    after: Manifests,
    files: Manifests,
    report: Report,
}

impl Application {
    pub(super) async fn read(diff: &Diff, files: &Files) -> anyhow::Result<Self> {
        let mut report = Report::default();
        let files = files.load(&mut report);
        let cluster = diff.connection.open().await?;
        let mut live = match &diff.pool {
            Some(pool) => Manifests::of_pool(&cluster, pool, &files).await?,
            None => Manifests::of_cluster(&cluster).await?,
        };
        let policies = live.fetch_all(&cluster, Kind::Policy).await;
        unless_forbidden(policies, "the cluster is taken to have no MachineOSPolicy")?;
        let after = live.after_applying(&files, &mut report);
        Ok(Self { cluster, live, after, files, report })
    }

    /// Deletes the objects that the files no longer hold.
    pub(super) fn prune(&mut self) {
        let kept = self.after.prune(&self.files);
        if !kept.is_empty() {
            terminal::note(format!("not pruned, since no apply made them: {}", kept.join(", ")));
        }
    }

    pub(super) async fn compare(self, diff: &Diff) -> anyhow::Result<Vec<PoolDiff>> {
        let Self { cluster, live, after, mut report, .. } = self;
        let after = Pools::new(after, &mut report);
        let names: BTreeSet<_> = match &diff.pool {
            Some(pool) => [pool.clone()].into(),
            None => live.names(Kind::Pool).map(str::to_owned).chain(after.defined()).collect(),
        };
        anyhow::ensure!(
            !names.is_empty(),
            "neither the cluster nor the files have a MachineConfigPool"
        );
        if diff.pool.is_none() {
            after.warn_of_unselected(&[], &mut report);
        }
        let (mut diffs, mut lacks_base) = (Vec::new(), false);
        for pool in &names {
            let old = Target::current(&live, pool, &mut report);
            if after.manifests.get(Kind::Pool, pool).is_none() {
                let verdict = || verdict::pool_is_deleted(pool);
                diffs.extend(diff.compare(Some(pool), &old, &Target::default(), verdict));
                continue;
            }
            let base_image = diff.base_image.as_deref().or_else(|| default_base(&old.rendered));
            let mut found = Report::default();
            let new = Target::render(&after, pool, base_image, &mut found);
            if diff.pool.is_none() && fails_already(&live, pool, base_image, &found.errors) {
                let cause = "it fails to render, with or without these files";
                report.warnings.push(Finding::of_pool(pool, cause));
                continue;
            }
            report.append(found);
            let Some(new) = new else { continue };
            lacks_base |= base_image.is_none() && new.rendered.spec.os_image_url.is_empty();
            let mut changed =
                diff.compare(Some(pool), &old, &new, || verdict::in_cluster(&old, &new));
            if changed.is_some() && new.os_config.is_none() {
                report.warnings.extend(check_image(&after, &new, None).await?.errors);
            } else if let Some(changed) = &mut changed {
                changed.disruption = disruption(&cluster, &old, &new).await?;
                report.errors.extend(check_image(&after, &new, None).await?.errors);
                let history = history(&cluster, &old).await?;
                report.errors.extend(verdict::refused_kernel_arguments(
                    &history,
                    &new.rendered,
                    &after.inputs(&new.pool),
                    &after.manifests,
                ));
            }
            diffs.extend(changed);
        }
        check_objects(&after.manifests, &mut report);
        let diffs = report.finish(Some(diffs))?;
        if lacks_base {
            terminal::note(
                "the manager's --base-image is not known here: give it, for an exact name and base",
            );
        }
        Ok(diffs)
    }
}

async fn disruption(
    cluster: &Cluster,
    old: &Target,
    new: &Target,
) -> anyhow::Result<Option<Disruption>> {
    let disruption = reboot::between_renders(old, new, Policy::Known(new.policy.as_ref()));
    match disruption {
        Some(Disruption::Live(_)) => Ok(nodes::obstacle(cluster, old).await?.or(disruption)),
        _ => Ok(disruption),
    }
}

/// Whether the pool has these errors before the files are applied. They are then not the files' fault.
fn fails_already(live: &Manifests, pool: &str, base: Option<&str>, errors: &[Finding]) -> bool {
    if errors.is_empty() || live.get(Kind::Pool, pool).is_none() {
        return false;
    }
    let mut now = Report::default();
    Target::render(&Pools::new(live.clone(), &mut now), pool, base, &mut now);
    errors.iter().all(|error| now.errors.contains(error))
}

/// The kernel arguments of the images that the build controller knows for this pool.
async fn history(cluster: &Cluster, old: &Target) -> anyhow::Result<History> {
    let Some(config) = &old.os_config else { return Ok(History::new()) };
    let listing = cluster.list(&Query::new(ApiResource::erase::<MachineOSBuild>(&()))).await;
    let consequence = "kernel arguments are compared with the current render's only";
    let Some(listing) = unless_forbidden(listing, consequence)? else {
        return Ok(verdict::history_of(&old.rendered));
    };
    let mut history = History::from_iter(EarlierArguments::history(config));
    for object in listing.objects {
        let Ok(build) = from_json::<MachineOSBuild>(&serde_json::json!(object).to_string()) else {
            continue;
        };
        let is_kept = build.spec.machine_os_config.name == config.name_any()
            && build.metadata.deletion_timestamp.is_none();
        let record = build.annotations().get(keys::FOUNDATION);
        let (Some(record), Some(_), true) = (record, build.image(), is_kept) else { continue };
        let record: Value = serde_json::from_str(record).unwrap_or_default();
        let held = match serde_json::from_value(record["kernelArguments"].clone()) {
            Ok(held) => Some(held),
            Err(_) => declared_arguments(cluster, &build.spec.machine_config.name).await?,
        };
        history.extend(held.map(|held| (format!("MachineOSBuild {}", build.name_any()), held)));
    }
    Ok(history)
}

/// An image of the first release holds its render's arguments as they were declared.
async fn declared_arguments(
    cluster: &Cluster,
    render: &str,
) -> anyhow::Result<Option<Vec<String>>> {
    let mut found = Manifests::default();
    found.fetch_named(cluster, Kind::MachineConfig, render).await?;
    let render: Option<MachineConfig> =
        found.decode(Kind::MachineConfig, render, &mut Report::default());
    Ok(render.and_then(|render| kargs::literal(&render.spec.kernel_arguments).ok()))
}

/// For a right that is optional, since the differences are still correct without it.
pub(super) fn unless_forbidden<T>(
    outcome: anyhow::Result<T>,
    consequence: &str,
) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if status_code(&error) == Some(403) => {
            terminal::warn(format!("{consequence}: {}", terminal::causes(&error)));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
