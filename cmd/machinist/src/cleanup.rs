//! `machinist cleanup`.

use std::time::Duration;

use machinist_resource_override::{Cleanup, cleanup};

use crate::flags::{ClusterFlags, LogFlags, duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The Deployment in --namespace that runs the manager. It is first scaled to zero, as a running manager would install everything again
    #[arg(long, default_value = "machinist", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    manager_deployment: String,

    /// How long to wait for the manager's pods to end, and then for the webhook's
    #[arg(long, default_value = "90s", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    logs: LogFlags,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.logs.init()?;
    let options = Cleanup { manager: args.manager_deployment, timeout: args.timeout };
    cleanup(&args.cluster.context().await?, &options).await
}
