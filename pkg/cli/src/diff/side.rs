//! `machinist diff A B`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, bail};
use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_osconfig::{is_render, rendered_for};

use super::change::PoolDiff;
use super::reboot::{self, Disruption, Policy};
use super::{Diff, nodes, verdict};
use crate::check::{check_image, check_objects};
use crate::cluster::Connection;
use crate::finding::Report;
use crate::input::{Files, Kind, Manifests};
use crate::pools::Pools;
use crate::target::{Target, default_base, placed};

/// What A or B stands for.
struct Side {
    pools: Pools,
    form: Form,
    is_from_cluster: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// A render alone, which says nothing of its pool's Containerfile, policy or trust bundle.
    Render,
    /// A file with one MachineConfig, which may be compared as it is or rendered first.
    Single,
    /// Files that have yet to be rendered.
    Inputs,
}

impl Side {
    async fn read(
        name: &str,
        files: &Files,
        connection: &Connection,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let is_path = name == "-" || name.contains('/') || Path::new(name).exists();
        let manifests = if is_path {
            Files { paths: vec![name.into()], ..files.clone() }.load(report)
        } else {
            from_cluster(name, connection).await?
        };
        let pools = Pools::new(manifests, report);
        let form = match &pools.configs[..] {
            [only] if !is_path || is_render(&only.metadata) => Form::Render,
            [_] if !Path::new(name).is_dir() => Form::Single,
            _ => Form::Inputs,
        };
        Ok(Self { pools, form, is_from_cluster: !is_path })
    }

    fn render(&self) -> Option<&MachineConfig> {
        if self.form == Form::Render { self.pools.configs.first() } else { None }
    }

    /// Empty if this side lacks a pool that the other side has.
    fn target(&self, diff: &Diff, pool: &str, other: &Self, report: &mut Report) -> Option<Target> {
        if let Some(render) = self.render() {
            return Some(Target { rendered: render.clone(), ..Target::default() });
        }
        let has_pool = |Self { pools, .. }: &Self| {
            pools.names(&[]).contains(pool) || (diff.pool.is_some() && pools.has_role(pool))
        };
        if other.render().is_none() && !has_pool(self) && has_pool(other) {
            return Some(Target::default());
        }
        let base_image = diff.base_image.as_deref().or_else(|| default_base(other.render()?));
        Target::render(&self.pools, pool, base_image, report)
    }

    /// Reports why the controllers would not go from `old` to `new`, which is of this side.
    async fn refuse_changes(
        &self,
        old: &Target,
        new: &Target,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        if self.render().is_none() {
            report.errors.extend(check_image(&self.pools, new, None).await?.errors);
        }
        if old.rendered.metadata.name.is_none() || new.rendered.metadata.name.is_none() {
            return Ok(());
        }
        let inputs = self.render().map_or_else(|| self.pools.inputs(&new.pool), |it| vec![it]);
        let (manifests, pool) = (&self.pools.manifests, new.pool.name_any());
        let refused = machinist_osconfig::refused_changes(&old.rendered, &new.rendered, &inputs);
        report.errors.extend(placed(manifests, &pool, refused));
        let history = verdict::history_of(&old.rendered);
        let refusal =
            verdict::refused_kernel_arguments(&history, &new.rendered, &inputs, manifests);
        report.errors.extend(refusal);
        Ok(())
    }
}

pub(super) async fn compare(
    diff: &Diff,
    [old, new]: [&str; 2],
    files: &Files,
) -> anyhow::Result<Vec<PoolDiff>> {
    let mut report = Report::default();
    let mut old = Side::read(old, files, &diff.connection, &mut report).await?;
    let mut new = Side::read(new, files, &diff.connection, &mut report).await?;
    if diff.pool.is_none() && old.form != Form::Inputs && new.form != Form::Inputs {
        if let (Form::Single, [only]) = (new.form, &new.pools.configs[..])
            && let Err(invalid) = machinist_osconfig::validate(only)
        {
            report.errors.extend(placed(&new.pools.manifests, "", invalid.errors));
        }
        (old.form, new.form) = (Form::Render, Form::Render);
    }
    let pools = match (&diff.pool, old.render().or(new.render())) {
        (Some(pool), _) => BTreeSet::from([pool.clone()]),
        _ if old.form == new.form && old.form == Form::Render => BTreeSet::from([String::new()]),
        (None, Some(render)) => match rendered_for(&render.metadata) {
            Some(pool) => BTreeSet::from([pool.to_owned()]),
            None => bail!("{} does not name its pool: give --pool", render.name_any()),
        },
        (None, None) => {
            new.pools.warn_of_unselected(&[], &mut report);
            &old.pools.names(&[]) | &new.pools.names(&[])
        }
    };
    let mut diffs = Vec::new();
    for pool in &pools {
        diffs.extend(compare_pool(diff, pool, &old, &new, &mut report).await?);
    }
    check_objects(&new.pools.manifests, &mut report);
    report.finish(Some(diffs))
}

/// `pool` is empty for two renders of no known pool.
async fn compare_pool(
    diff: &Diff,
    pool: &str,
    old_side: &Side,
    new_side: &Side,
    report: &mut Report,
) -> anyhow::Result<Option<PoolDiff>> {
    let old = old_side.target(diff, pool, new_side, report);
    let new = new_side.target(diff, pool, old_side, report);
    let Some((mut old, mut new)) = old.zip(new) else { return Ok(None) };
    if old_side.render().is_some() {
        copy_settings(&new, &mut old);
    } else if new_side.render().is_some() {
        copy_settings(&old, &mut new);
    }
    let verdict = || match (&old.rendered.metadata.name, &new.rendered.metadata.name) {
        (_, None) => verdict::pool_is_deleted(pool),
        (None, _) => verdict::after(None, &new),
        _ if old_side.render().and(new_side.render()).is_some() => {
            verdict::between_renders(&old, &new)
        }
        _ => verdict::after(Some(&old), &new),
    };
    let mut changed = diff.compare((!pool.is_empty()).then_some(pool), &old, &new, verdict);
    if let Some(changed) = &mut changed {
        new_side.refuse_changes(&old, &new, report).await?;
        changed.disruption = disruption(diff, pool, [old_side, new_side], old, new).await?;
    }
    Ok(changed)
}

/// Two renders hold no settings of their pool. If one is from the cluster, those are too.
async fn disruption(
    diff: &Diff,
    pool: &str,
    sides: [&Side; 2],
    mut old: Target,
    mut new: Target,
) -> anyhow::Result<Option<Disruption>> {
    if sides.iter().all(|side| side.render().is_some()) {
        let owner = rendered_for(&old.rendered.metadata).or(rendered_for(&new.rendered.metadata));
        let pool = Some(pool).filter(|pool| !pool.is_empty()).or(owner);
        let settings = match pool.filter(|_| sides.iter().any(|side| side.is_from_cluster)) {
            Some(pool) => nodes::settings(&diff.connection, pool).await?,
            None => None,
        };
        let Some(settings) = settings else {
            return Ok(reboot::between_renders(&old, &new, Policy::Unknown));
        };
        copy_settings(&settings, &mut old);
        copy_settings(&settings, &mut new);
    }
    Ok(reboot::between_renders(&old, &new, Policy::Known(new.policy.as_ref())))
}

/// What a render cannot know is taken from the other side, so that it shows as no change.
fn copy_settings(from: &Target, to: &mut Target) {
    to.os_config.clone_from(&from.os_config);
    to.policy.clone_from(&from.policy);
    to.controller_config.clone_from(&from.controller_config);
}

async fn from_cluster(name: &str, connection: &Connection) -> anyhow::Result<Manifests> {
    let mut manifests = Manifests::default();
    let fetch =
        async { manifests.fetch_named(&connection.open().await?, Kind::MachineConfig, name).await };
    fetch.await.with_context(|| format!("{name} is not a file, so it is sought in the cluster"))?;
    manifests
        .get(Kind::MachineConfig, name)
        .with_context(|| format!("{name} is neither a file nor a MachineConfig in the cluster"))?;
    Ok(manifests)
}
