//! What a cluster knows that bears on a reboot.

use kube::api::ApiResource;
use kube::{Resource, ResourceExt};
use machinist_api::keys;
use machinist_api::machineconfiguration::ControllerConfig;
use machinist_api::node::MachineOSNode;
use machinist_api::os_build::MachineOSBuild;
use machinist_image::live::{self, Reboot};
use machinist_runtime::from_json;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::apply::unless_forbidden;
use super::reboot::Disruption;
use crate::cluster::{Cluster, Connection, Query};
use crate::finding::Report;
use crate::input::{Kind, Manifests};
use crate::target::Target;

/// The pool's settings, without a render. `None` if the user may not read them.
pub(super) async fn settings(
    connection: &Connection,
    pool: &str,
) -> anyhow::Result<Option<Target>> {
    let (cluster, mut live) = (connection.open().await?, Manifests::default());
    let fetch = async {
        live.fetch_named(&cluster, Kind::Pool, pool).await?;
        live.fetch_named(&cluster, Kind::Policy, pool).await?;
        live.fetch_named(&cluster, Kind::ControllerConfig, ControllerConfig::NAME).await?;
        live.fetch_all(&cluster, Kind::OsConfig).await
    };
    let fetched = unless_forbidden(fetch.await, "the pool's policy is not known")?;
    Ok(fetched.map(|()| Target::current(&live, pool, &mut Report::default())))
}

/// A live change starts from the image of the `current` render. Says why nodes might not.
pub(super) async fn obstacle(
    cluster: &Cluster,
    current: &Target,
) -> anyhow::Result<Option<Disruption>> {
    let Some(image) = current.os_config.as_ref().and_then(|config| config.image()) else {
        return Ok(Some(Disruption::Reboot("this is the pool's first image".into())));
    };
    let doubt = |text: String| Ok(Some(Disruption::MaybeReboot(text)));
    let Some(builds) = list::<MachineOSBuild>(cluster).await? else {
        return doubt("the pool's MachineOSBuilds cannot be read".into());
    };
    let builds = Vec::from_iter(builds.iter().filter(|build| build.image() == Some(image)));
    let render = current.rendered.name_any();
    let Some(build) = builds.iter().find(|build| build.spec.machine_config.name == render) else {
        return doubt("the pool's image was not built from its current render".into());
    };
    // The first release did not record kernel arguments, and other builders record nothing.
    let record = build.annotations().get(keys::FOUNDATION);
    let record: Option<Value> = record.and_then(|json| serde_json::from_str(json).ok());
    if record.is_none_or(|record| record["kernelArguments"].is_null()) {
        return Ok(Some(Disruption::Reboot(Reboot::OtherBuilder.to_string())));
    }
    let Some(nodes) = list::<MachineOSNode>(cluster).await? else {
        return doubt("the pool's MachineOSNodes cannot be read".into());
    };
    let runs_image = |node: &MachineOSNode| {
        let target = node.spec.target.as_ref().filter(|target| target.reference == image);
        let in_effect = node.status.as_ref().and_then(|status| status.in_effect());
        in_effect.is_some_and(|it| it.reference == image || target.is_some_and(|all| all.is(it)))
    };
    let pool = current.pool.name_any();
    let behind = nodes.iter().filter(|node| node.spec.pool == pool && !runs_image(node));
    match Vec::from_iter(behind.map(ResourceExt::name_any)) {
        names if names.is_empty() => Ok(None),
        names => doubt(format!("the pool's image is not yet on {}", live::names(&names))),
    }
}

async fn list<K>(cluster: &Cluster) -> anyhow::Result<Option<Vec<K>>>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let listing = cluster.list(&Query::new(ApiResource::erase::<K>(&()))).await;
    let listing = unless_forbidden(listing, "what the nodes run is not known")?;
    let decode = |object| from_json(&json!(object).to_string()).ok();
    Ok(listing.map(|listing| listing.objects.into_iter().filter_map(decode).collect()))
}
