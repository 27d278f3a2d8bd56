//! The flags of `machinist prune`.

use std::time::Duration;

use machinist_cli as cli;

use super::shared::PoolAccess;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist prune                             # only print
  machinist prune --delete
  machinist prune --pool worker --keep 3 --older-than 7d --delete")]
pub(crate) struct Args {
    /// The pool [default: every pool that has a MachineOSConfig]
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Delete. Without this flag, nothing is changed
    #[arg(long)]
    delete: bool,
    /// Keep this many of a pool's most recent images, besides the current one
    #[arg(long, default_value = "10", value_name = "COUNT")]
    keep: usize,
    /// Delete only images that stopped being current this long ago; 0s also takes those of unknown age
    #[arg(long, default_value = "30d", value_parser = crate::flags::duration, value_name = "DURATION")]
    older_than: Duration,
    #[command(flatten)]
    access: PoolAccess,
}

impl From<Args> for cli::Prune {
    fn from(flags: Args) -> Self {
        Self {
            pool: flags.pool,
            delete: flags.delete,
            keep: flags.keep,
            older_than: flags.older_than,
            namespace: flags.access.namespace,
            registry: flags.access.registry.into(),
            connection: flags.access.connection.into(),
        }
    }
}
