//! The flags of `machinist pin`.

use clap::ArgGroup;
use machinist_cli as cli;

use super::shared::{Format, PoolAccess};

#[derive(clap::Args)]
#[command(after_help = "It changes nothing in the cluster. Commit what it prints, or apply that.

Examples:
  machinist pin --pool worker --previous | kubectl apply -f -
  machinist pin --pool production --from-pool staging > production-policy.yaml
  machinist pin --pool worker --image registry.example.com/os:known-good")]
#[command(group(ArgGroup::new("choice").required(true).args(["previous", "from_pool", "image"])))]
pub(crate) struct Args {
    /// The pool whose policy is printed
    #[arg(long, value_name = "NAME")]
    pool: String,
    /// Pin the image that the pool's nodes had before their present one
    #[arg(long)]
    previous: bool,
    /// Pin the image that this other pool's nodes get
    #[arg(long, value_name = "NAME")]
    from_pool: Option<String>,
    /// Pin this image. A tag is looked up, and its digest is pinned
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The form of the output
    #[arg(short, long, default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    access: PoolAccess,
}

impl From<Args> for cli::Pin {
    fn from(flags: Args) -> Self {
        let named = flags.from_pool.map(cli::PinChoice::FromPool);
        let named = named.or(flags.image.map(cli::PinChoice::Image));
        Self {
            pool: flags.pool,
            choice: named.unwrap_or(cli::PinChoice::Previous),
            format: flags.output.into(),
            namespace: flags.access.namespace,
            registry: flags.access.registry.into(),
            connection: flags.access.connection.into(),
        }
    }
}
