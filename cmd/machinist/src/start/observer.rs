use std::path::PathBuf;

use anyhow::Context;
use machinist_api::originals::CONTROLLER_MANAGER_OPERATOR;
use machinist_observer::{Options, ResourceSinkOptions};
use machinist_runtime::{Manager, load_kubeconfig};

use super::Args;

/// What OpenShift's manifests hold until a release is cut from them.
const UNRELEASED: &str = "0.0.1-snapshot";

#[derive(clap::Args)]
#[group(id = "observer")]
#[command(next_help_heading = "Config observer")]
pub(super) struct Flags {
    /// Serve this cluster's ConfigObserver resources. Only one manager in a cluster should
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    declared_observers: bool,

    /// The cluster whose OpenShift settings are observed [default: the one that holds the sinks]
    #[arg(long, value_name = "PATH")]
    target_kubeconfig: Option<PathBuf>,

    /// Keep this cluster's OpenShiftControllerManager up to date. Switch it off if that is not the target's
    #[arg(long, action = clap::ArgAction::Set, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    observer_resource_sink: bool,

    /// The release whose feature gates are observed [default: the ClusterVersion's]
    #[arg(long, env = "OPERATOR_IMAGE_VERSION", value_name = "VERSION")]
    operator_image_version: Option<String>,
}

pub(super) async fn register(manager: &mut Manager, args: &Args) -> anyhow::Result<()> {
    let Flags {
        declared_observers,
        target_kubeconfig,
        observer_resource_sink,
        operator_image_version,
    } = &args.observer;
    let context = manager.context().clone();
    let target = match target_kubeconfig {
        Some(path) => context
            .for_cluster(load_kubeconfig(Some(path), None).await.context("--target-kubeconfig")?)?,
        None => context.clone(),
    };
    let resource_sink = observer_resource_sink.then(|| ResourceSinkOptions {
        release: operator_image_version.clone().filter(|it| !["", UNRELEASED].contains(&&**it)),
        original: super::rival(CONTROLLER_MANAGER_OPERATOR, context.namespace()),
    });
    let serves_declared = *declared_observers;
    let options = Options { serves_declared, workers: args.workers(), target, resource_sink };
    machinist_observer::register(manager, options).await
}
