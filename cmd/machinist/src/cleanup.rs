//! `machinist cleanup`.

use std::time::Duration;

use anyhow::Context;
use machinist_resource_override::{remove_webhook, stop_manager};

use crate::flags::{ClusterFlags, LogFlags, duration};
use crate::start::selection::{self, Name, Term};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The controllers that the manager runs, as for `start`. resource-override has a webhook to remove, and rollout has nodes to give back
    #[arg(long, default_value = "*", value_delimiter = ',', allow_hyphen_values = true, value_parser = selection::parse, value_name = "NAMES")]
    controllers: Vec<Term>,

    /// The Deployment in --namespace that runs the manager. It is first scaled to zero, as a running manager would install everything again
    #[arg(long, default_value = "machinist", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    manager_deployment: String,

    /// How long to wait for the manager's pods to end, then for the agents, and then for the webhook's pods
    #[arg(long, default_value = "90s", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    logs: LogFlags,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.logs.init()?;
    let (context, controllers) =
        (args.cluster.context().await?, selection::enabled(&args.controllers));
    let had_manager = stop_manager(&context, &args.manager_deployment, args.timeout).await?;
    // This goes first, so that the webhook still works if it fails.
    if controllers.contains(&Name::Rollout) {
        let released = machinist_rollout::cleanup(&context, args.timeout).await;
        released.context("cannot give the nodes back")?;
    }
    if controllers.contains(&Name::ResourceOverride) {
        remove_webhook(&context, had_manager, args.timeout).await?;
    }
    Ok(())
}
