//! The flags of `machinist status`.

use machinist_cli as cli;

use super::shared::{Connection, Format};
use crate::start::selection::{self, Name, Term};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist status
  machinist status --nodes
  machinist status --context staging --watch
  machinist status -o json | jq -r '.pools[].image'")]
pub(crate) struct Args {
    /// Print data for programs instead
    #[arg(short, long)]
    output: Option<Format>,
    /// Also list each node: its image, its step, what it waits for, and its drift
    #[arg(long)]
    nodes: bool,
    /// Print again whenever something changes
    #[arg(short, long)]
    watch: bool,
    /// Exit with 1 unless there is a leader, and nothing is Degraded or Unknown
    #[arg(long, conflicts_with = "watch")]
    check: bool,
    /// Read only what concerns these controllers, as in `render,build` or `*,-build`
    #[arg(long, default_value = "*,rollout", value_delimiter = ',', allow_hyphen_values = true, value_parser = selection::parse, value_name = "NAMES")]
    controllers: Vec<Term>,
    /// The manager's namespace
    #[arg(short, long, default_value = "machinist")]
    namespace: String,
    /// The namespace of the Lease [default: --namespace]
    #[arg(long, value_name = "NAMESPACE")]
    resourcelock_namespace: Option<String>,
    /// The name of the Lease
    #[arg(long, value_name = "NAME", default_value = "machinist")]
    leader_elect_resource_name: String,
    #[command(flatten)]
    connection: Connection,
}

impl From<Args> for cli::Status {
    fn from(flags: Args) -> Self {
        Self {
            connection: flags.connection.into(),
            lease_namespace: flags
                .resourcelock_namespace
                .unwrap_or_else(|| flags.namespace.clone()),
            lease_name: flags.leader_elect_resource_name,
            namespace: flags.namespace,
            format: flags.output.map(Into::into),
            watch: flags.watch,
            check: flags.check,
            nodes: flags.nodes,
            controllers: selection::enabled(&flags.controllers)
                .into_iter()
                .map(Into::into)
                .collect(),
        }
    }
}

impl From<Name> for cli::Controller {
    fn from(name: Name) -> Self {
        match name {
            Name::Render => Self::Render,
            Name::Build => Self::Build,
            Name::Rollout => Self::Rollout,
            Name::ResourceOverride => Self::ResourceOverride,
            Name::ConfigObserver => Self::ConfigObserver,
        }
    }
}
