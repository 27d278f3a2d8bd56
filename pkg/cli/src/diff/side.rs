//! What A and B stand for in `machinist diff A B`.

use std::path::Path;

use anyhow::{Context, bail};
use machinist_api::machineconfiguration::MachineConfig;

use crate::cluster::Connection;
use crate::finding::Report;
use crate::input::{Files, Kind, Manifest, Manifests};
use crate::target::{Target, default_base};

pub(super) enum Side<'a> {
    /// A render alone, which says nothing of its pool's Containerfile, policy or trust bundle.
    Render(Box<MachineConfig>),
    /// Files that have yet to be rendered for a pool.
    Inputs { manifests: Manifests, pool: &'a str, report: Report },
}

impl<'a> Side<'a> {
    pub(super) async fn read(
        name: &str,
        pool: Option<&'a str>,
        recursive: bool,
        connection: &Connection,
    ) -> anyhow::Result<Self> {
        let mut report = Report::default();
        let is_path = name == "-" || name.contains('/') || Path::new(name).exists();
        let manifests = if is_path {
            Files { paths: vec![name.into()], recursive }.load(&mut report)
        } else {
            from_cluster(name, connection).await?
        };
        let configs: Vec<_> = manifests.all(Kind::MachineConfig).collect();
        let is_render = |only: &Manifest| {
            let config = only.decode::<MachineConfig>(&mut Report::default());
            config.is_some_and(|config| machinist_osconfig::is_render(&config.metadata))
        };
        let render = match (&configs[..], pool) {
            ([only], _) if pool.is_none() || !is_path || is_render(only) => {
                only.decode(&mut report)
            }
            (_, Some(pool)) => return Ok(Self::Inputs { manifests, pool, report }),
            _ if !report.errors.is_empty() => None,
            (all, None) => bail!(
                "{name} holds {} MachineConfigs: give one render, or --pool to render them",
                all.len()
            ),
        };
        report.finish(render).map(Self::Render)
    }

    pub(super) fn has_pool(&self) -> bool {
        matches!(self, Self::Inputs { .. })
    }

    /// What one side cannot know is taken from the other, so that it shows as no change.
    pub(super) fn targets(
        old: Self,
        new: Self,
        base_image: Option<&str>,
    ) -> anyhow::Result<(Target, Target)> {
        if old.has_pool() && !new.has_pool() {
            return Self::targets(new, old, base_image).map(|(new, old)| (old, new));
        }
        let is_bare = !old.has_pool();
        let mut old = old.target(base_image)?;
        let new =
            new.target(base_image.or_else(|| default_base(&old.rendered).filter(|_| is_bare)))?;
        if is_bare {
            old.os_config.clone_from(&new.os_config);
            old.policy.clone_from(&new.policy);
            old.controller_config.clone_from(&new.controller_config);
        }
        Ok((old, new))
    }

    fn target(self, base_image: Option<&str>) -> anyhow::Result<Target> {
        match self {
            Self::Render(render) => Ok(Target { rendered: *render, ..Target::default() }),
            Self::Inputs { manifests, pool, mut report } => {
                let target = Target::render(&manifests, pool, base_image, &mut report);
                report.finish(target)
            }
        }
    }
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
