//! The flags of `machinist history`.

use machinist_cli as cli;

use super::shared::{Format, PoolAccess};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist history --pool worker
  machinist history --pool worker -o json | jq -r '.images[].image'")]
pub(crate) struct Args {
    /// The pool
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// Print data for programs instead
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    access: PoolAccess,
}

impl From<Args> for cli::History {
    fn from(flags: Args) -> Self {
        Self {
            pool: flags.pool,
            format: flags.output.map(Into::into),
            namespace: flags.access.namespace,
            registry: flags.access.registry.into(),
            connection: flags.access.connection.into(),
        }
    }
}
