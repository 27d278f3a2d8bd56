//! `machinist preview`: what a resource override policy would do, by the webhook's own code.

mod decode;
mod estimate;
mod settings;
mod table;
mod totals;
mod workloads;

use anyhow::Context;
use kube::api::ApiResource;

use self::decode::decode_pod;
use self::estimate::{Estimate, Estimator};
use self::settings::{PreviewInputs, query_in};
use crate::cluster::{Cluster, Connection};
use crate::finding::{Finding, Report};
use crate::input::Files;
use crate::terminal::{self, Format};

const NO_POLICY: &str = "there is no ClusterResourceOverride named cluster, in the files or in \
    the cluster; give one with --policy FILE";

/// Shows each workload's requests and limits before and after a policy, and what that frees.
#[derive(Debug)]
pub struct Preview {
    /// The workloads. With no paths, they are the cluster's pods.
    pub files: Files,
    /// Files with the policy. Their workloads are left out.
    pub policy: Files,
    /// The only namespace to show, and that of objects in files that name none.
    pub namespace: Option<String>,
    /// Whether to read the cluster even if the files hold both workloads and a policy.
    pub live: bool,
    /// Whether only the namespaces that have opted in are overridden, or all as if they had.
    pub opted_in_only: bool,
    /// The webhook's own namespace, which is exempt.
    pub webhook_namespace: String,
    /// `None` prints tables.
    pub format: Option<Format>,
    /// The cluster to read.
    pub connection: Connection,
}

impl Preview {
    /// Prints the preview. Nothing is written to the cluster.
    pub async fn run(self) -> anyhow::Result<()> {
        let mut report = Report::default();
        let (objects, policies) =
            (self.files.objects(&mut report), self.policy.objects(&mut report));
        let mut settings = PreviewInputs::default();
        for object in objects.iter().chain(&policies) {
            report.errors.extend(settings.add_file_object(object, self.default_namespace()).err());
        }
        let workloads = workloads::in_files(&objects, self.default_namespace(), &mut report);
        let has_files = !self.files.paths.is_empty();
        if has_files && workloads.is_empty() && report.errors.is_empty() {
            let cause = "the files hold no pod and nothing with a pod template; to try a policy \
                on the cluster's pods, give it with --policy";
            report.errors.push(Finding::new(cause));
        }
        if !self.policy.paths.is_empty() && !policies.iter().any(settings::is_policy) {
            let cause = "--policy: the files hold no ClusterResourceOverride or ResourceOverride";
            report.errors.push(Finding::new(cause));
        }
        report.finish(Some(()))?;

        let cluster = if has_files && settings.policy.is_some() && !self.is_cluster_wanted() {
            None
        } else {
            Some(self.open_cluster(&mut settings).await?)
        };
        let mut estimator = Estimator::new(&self, &settings, settings.policy.context(NO_POLICY)?);
        match &cluster {
            Some(cluster) if !has_files => self.add_pods(cluster, &mut estimator).await?,
            _ => {
                let mut report = Report::default();
                for workload in &workloads {
                    report.errors.extend(workload.add_to(&mut estimator).err());
                }
                report.finish(Some(()))?;
            }
        }
        self.print(&estimator.finish())
    }

    fn default_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    fn is_cluster_wanted(&self) -> bool {
        self.live || self.connection.kubeconfig.is_some() || self.connection.context.is_some()
    }

    async fn open_cluster(&self, settings: &mut PreviewInputs) -> anyhow::Result<Cluster> {
        let opened = self.connection.open().await;
        let cluster = match settings.policy {
            None => opened.context("the files hold no ClusterResourceOverride (see --policy)")?,
            Some(_) => opened?,
        };
        settings.add_cluster(&cluster, self.namespace.as_deref()).await?;
        Ok(cluster)
    }

    async fn add_pods(
        &self,
        cluster: &Cluster,
        estimator: &mut Estimator<'_>,
    ) -> anyhow::Result<()> {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let mut query = query_in(resource, self.namespace.as_deref());
        query.params = query.params.fields("status.phase!=Succeeded,status.phase!=Failed");
        let add = &mut |json: &str| {
            let pod = decode_pod(json).map_err(|error| decode::in_cluster(error, "Pod"))?;
            estimator.add(workloads::owner_of(&pod), 1, pod);
            Ok(())
        };
        cluster.for_each_json(&query, add).await
    }

    fn print(&self, estimate: &Estimate) -> anyhow::Result<()> {
        match self.format {
            Some(format) => format.print(estimate)?,
            None => table::page(estimate).print()?,
        };
        let mut namespaces = estimate.namespaces.iter();
        let is_assumed = namespaces.any(|it| it.opted_in == Some(false) && it.totals.has_changed());
        if is_assumed {
            terminal::note("namespaces that have not opted in are shown as if they had");
        }
        Ok(())
    }
}
