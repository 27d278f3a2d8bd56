//! The flags of `machinist history`.

use machinist_cli as cli;

use super::shared::{Connection, Format, Registry};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist history --pool worker
  machinist history --pool worker -o json | jq -r '.images[].image'")]
#[command(mut_arg("authfile", |arg| arg.help("Take registry logins from this file, not from the pool's push Secret")))]
pub(crate) struct Args {
    /// The pool
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// Print data for programs instead
    #[arg(short, long)]
    output: Option<Format>,
    /// The manager's namespace, which holds the push Secret
    #[arg(short, long, default_value = "machinist")]
    namespace: String,
    #[command(flatten)]
    registry: Registry,
    #[command(flatten)]
    connection: Connection,
}

impl From<Args> for cli::History {
    fn from(flags: Args) -> Self {
        Self {
            pool: flags.pool,
            format: flags.output.map(Into::into),
            namespace: flags.namespace,
            registry: flags.registry.into(),
            connection: flags.connection.into(),
        }
    }
}
