//! `machinist webhook`.

use crate::flags::{ClusterFlags, LogFlags};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    logs: LogFlags,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.logs.init()?;
    anyhow::bail!("not written yet ({})", args.cluster.namespace())
}
