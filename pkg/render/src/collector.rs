//! Deletes the old renders that no pool, build or node refers to.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PartialObjectMeta, Preconditions};
use kube::core::{ObjectList, Request};
use kube::{Client, Resource, ResourceExt};
use machinist_api::keys;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_api::os_build::{MachineOSBuild, NameReference};
use machinist_osconfig::rendered_for;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Index, Informer, SyncContext, Syncer,
};
use serde::Deserialize;

use crate::stored::selected_at;

/// How many of a pool's unused renders are kept, for people to compare with.
const SPARES: usize = 3;
const NODE_ANNOTATIONS: [&str; 2] = [keys::NODE_CURRENT_CONFIG, keys::NODE_DESIRED_CONFIG];
/// Deleting needs a list of every node, so a burst of changes gets one sync for all pools.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PAGE: u32 = 500;

type NodeMetadata = PartialObjectMeta<Node>;
type Names = HashSet<String>;

pub(crate) fn controller(context: &ControllerContext) -> Controller {
    let factories = context.factories();
    let pools = factories.custom.informer::<MachineConfigPool>();
    let machine_configs = factories.custom.informer::<MachineConfig>();
    let builds = factories.custom.informer::<MachineOSBuild>();
    let nodes = factories.kube.informer::<NodeMetadata>();
    let renders_by_owner = machine_configs.index(|config| owner_uid(config).into_iter().collect());

    let on_pool = Filter::all().on_update(|old, new| !named_by_pool(old).eq(named_by_pool(new)));
    let on_render = Filter::matching(|config: &MachineConfig| owner_uid(config).is_some());
    let on_node = Filter::none().on_delete(|_| true).on_update(|old: &NodeMetadata, new| {
        !named_by_node(&old.metadata).eq(named_by_node(&new.metadata))
    });
    Controller::builder(context, "render-collector")
        .informer(&pools, on_pool.singleton())
        .informer(&machine_configs, on_render.singleton())
        .optional_informer(&builds, Filter::none().on_delete(|_| true).singleton())
        .informer(&nodes, on_node.singleton())
        .debounce(QUIET, LONGEST_WAIT)
        .build(Collector {
            pools,
            renders_by_owner,
            builds,
            nodes,
            client: context.clients().client("render-collector"),
        })
}

/// The UID of the pool that owns a render, if the render may be collected. A render that this
/// controller never selected is kept, since the controller could not make it again.
fn owner_uid(config: &MachineConfig) -> Option<String> {
    selected_at(&config.metadata)?;
    let pool = rendered_for(&config.metadata)?;
    let mut owners = config.owner_references().iter();
    let owner = owners.find(|owner| owner.controller == Some(true) && owner.name == pool)?;
    Some(owner.uid.clone())
}

fn named_by_pool(pool: &MachineConfigPool) -> impl Iterator<Item = &String> {
    let rolled_out = pool.status.iter().map(|status| &status.configuration.name);
    rolled_out.chain([&pool.spec.configuration.name])
}

fn named_by_node(node: &ObjectMeta) -> impl Iterator<Item = &String> {
    NODE_ANNOTATIONS.iter().filter_map(|key| node.annotations.as_ref()?.get(*key))
}

/// The renders of one pool that are neither in `named` nor among the spares.
fn expendable(renders: &[Arc<MachineConfig>], named: &Names) -> Vec<Arc<MachineConfig>> {
    let mut unnamed = renders.to_vec();
    unnamed.retain(|r| r.metadata.deletion_timestamp.is_none() && !named.contains(&r.name_any()));
    unnamed.sort_by_key(|render| {
        Reverse((selected_at(&render.metadata), render.creation_timestamp()))
    });
    unnamed.into_iter().skip(SPARES).collect()
}

struct Collector {
    pools: Informer<MachineConfigPool>,
    renders_by_owner: Index<MachineConfig>,
    builds: Informer<MachineOSBuild>,
    nodes: Informer<NodeMetadata>,
    client: Client,
}

impl Syncer for Collector {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let pools = self.pools.list();
        let uids = pools.iter().filter_map(|pool| pool.uid());
        let renders: Vec<_> = uids.map(|uid| self.renders_by_owner.get(&uid)).collect();
        let candidates = |named: &Names| -> Vec<_> {
            renders.iter().flat_map(|of_pool| expendable(of_pool, named)).collect()
        };

        let mut named: Names = pools.iter().flat_map(|pool| named_by_pool(pool)).cloned().collect();
        named.extend(self.builds.list().iter().map(|build| build.spec.machine_config.name.clone()));
        named.extend(self.nodes.list().iter().flat_map(|n| named_by_node(&n.metadata)).cloned());
        let suspected = candidates(&named).len();
        if suspected == 0 {
            return Ok(());
        }

        // The caches may lag, so ask the API server. A render's name passes from pools to builds
        // and nodes. Listing in that order sees a name at least once, even if it moves meanwhile.
        self.list_names::<MachineConfigPool>(&mut named).await?;
        self.list_names::<MachineOSBuild>(&mut named).await?;
        self.list_names::<NodeMetadata>(&mut named).await?;
        let confirmed = candidates(&named);
        if confirmed.len() < suspected {
            // An object that the caches lack refers to a render. If the caches miss its deletion
            // too, no event arrives, so check again later.
            context.requeue_after(LONGEST_WAIT);
        }
        let mut outcome = Ok(());
        for render in confirmed {
            outcome = outcome.and(self.delete(&render).await);
        }
        Ok(outcome?)
    }
}

/// The fields through which a pool, a build or a node refers to renders.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Referrer {
    metadata: ObjectMeta,
    spec: ReferenceFields,
    status: ReferenceFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReferenceFields {
    configuration: Option<ConfigurationName>,
    machine_config: Option<NameReference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ConfigurationName {
    name: String,
}

impl Collector {
    async fn list_names<K: Resource<DynamicType = ()>>(
        &self,
        named: &mut Names,
    ) -> anyhow::Result<()> {
        let collection = Request::new(K::url_path(&(), None));
        let mut params = ListParams::default().limit(PAGE);
        loop {
            let request = match K::metadata_api() {
                true => collection.list_metadata(&params)?,
                false => collection.list(&params)?,
            };
            let page: ObjectList<Referrer> = match self.client.request(request).await {
                Err(error) if error.is_not_found() => return Ok(()),
                page => page?,
            };
            for Referrer { metadata, spec, status } in page.items {
                named.extend(named_by_node(&metadata).cloned());
                named.extend(spec.machine_config.map(|reference| reference.name));
                named.extend(
                    spec.configuration.into_iter().chain(status.configuration).map(|c| c.name),
                );
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Deletes a render. Fails with a conflict if the render has changed, as it does when a pool
    /// goes back to it.
    async fn delete(&self, render: &MachineConfig) -> kube::Result<()> {
        let preconditions =
            Preconditions { uid: render.uid(), resource_version: render.resource_version() };
        let request = Request::new(MachineConfig::url_path(&(), None))
            .delete(&render.name_any(), &DeleteParams::default().preconditions(preconditions))
            .map_err(kube::Error::BuildRequest)?;
        match self.client.request_text(request).await {
            Ok(_) => tracing::info!(render = render.name_any(), "deleted an unused render"),
            Err(error) if error.is_not_found() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
