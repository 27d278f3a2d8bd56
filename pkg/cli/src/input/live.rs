//! The cluster's objects that bear on one pool, or on all.

use anyhow::{Context, ensure};
use kube::ResourceExt;
use kube::core::Selector;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfigPool};

use super::{Kind, Manifest, Manifests};
use crate::cluster::{Cluster, Query};
use crate::finding::Report;

impl Manifests {
    /// The pool, what it selects now or once `files` are applied, its render, and its settings.
    pub(crate) async fn of_pool(
        cluster: &Cluster,
        name: &str,
        files: &Self,
    ) -> anyhow::Result<Self> {
        let mut live = Self::default();
        live.fetch_named(cluster, Kind::Pool, name).await?;
        live.fetch_named(cluster, Kind::ControllerConfig, ControllerConfig::NAME).await?;
        live.fetch_all(cluster, Kind::OsConfig).await?;

        // Whoever renders these objects reports their problems.
        let quiet = &mut Report::default();
        let after = live.after_applying(files, quiet);
        ensure!(
            after.get(Kind::Pool, name).is_some(),
            "the cluster has no MachineConfigPool {name}"
        );
        let pool: MachineConfigPool = after.decode(Kind::Pool, name, quiet).unwrap_or_default();
        if let Some(Ok(selector)) = pool.spec.machine_config_selector.map(Selector::try_from) {
            let mut selected = Query::new(Kind::MachineConfig.resource());
            selected.params = selected.params.labels_from(&selector);
            live.fetch(cluster, Kind::MachineConfig, &selected).await?;
        }
        if let Some(current) = live.current_render(name) {
            live.fetch_named(cluster, Kind::MachineConfig, &current).await?;
        }
        Ok(live)
    }

    /// Every pool and MachineConfig, with their settings but for the policies.
    pub(crate) async fn of_cluster(cluster: &Cluster) -> anyhow::Result<Self> {
        let mut live = Self::default();
        for kind in [Kind::Pool, Kind::ControllerConfig, Kind::OsConfig, Kind::MachineConfig] {
            live.fetch_all(cluster, kind).await?;
        }
        Ok(live)
    }

    pub(crate) async fn fetch_all(&mut self, cluster: &Cluster, kind: Kind) -> anyhow::Result<()> {
        self.fetch(cluster, kind, &Query::new(kind.resource())).await
    }

    /// The name of the render that this pool points at.
    pub(crate) fn current_render(&self, pool: &str) -> Option<String> {
        let pool: MachineConfigPool = self.decode(Kind::Pool, pool, &mut Report::default())?;
        Some(pool.spec.configuration.name).filter(|name| !name.is_empty())
    }

    pub(crate) async fn fetch_named(
        &mut self,
        cluster: &Cluster,
        kind: Kind,
        name: &str,
    ) -> anyhow::Result<()> {
        self.fetch(cluster, kind, &Query::new(kind.resource()).named(name)).await
    }

    async fn fetch(&mut self, cluster: &Cluster, kind: Kind, query: &Query) -> anyhow::Result<()> {
        for object in cluster.list(query).await?.objects {
            let name = object.name_any();
            let value =
                serde_json::to_value(object).with_context(|| format!("cannot read {name}"))?;
            self.insert(Manifest { kind, name, live: Some(value), file: None });
        }
        Ok(())
    }
}
