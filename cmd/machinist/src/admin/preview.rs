//! The flags of `machinist preview`.

use std::path::PathBuf;

use machinist_cli as cli;

use super::shared::{Connection, Files, Format};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  machinist preview --policy policy.yaml            # the cluster's pods, under a new policy
  machinist preview -f app/ -n shop                 # files, under the cluster's policy
  machinist preview -f app/ --policy policy.yaml    # with no cluster")]
#[command(mut_arg("filename", |arg| arg.help("Files, folders or - (stdin) with workloads [default: the cluster's pods]")))]
pub(crate) struct Args {
    #[command(flatten)]
    files: Files,
    /// A file with a ClusterResourceOverride, ResourceOverrides or LimitRanges, which replace their namesakes in the cluster; repeatable
    #[arg(long, value_name = "PATH")]
    policy: Vec<PathBuf>,
    /// Show only this namespace, and put into it the objects of files that name none
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// Read the cluster's LimitRanges, ResourceOverrides and nodes even if files give the workloads and the policy
    #[arg(long)]
    live: bool,
    /// Leave alone the namespaces that have not opted in, as the webhook does
    #[arg(long)]
    opted_in_only: bool,
    /// The manager's namespace, whose pods are never overridden
    #[arg(long, default_value = "machinist", value_name = "NAME")]
    manager_namespace: String,
    /// Print data for programs instead
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

/// The name becomes part of a URL.
fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = machinist_sizing::is_dns_label(text);
    is_valid.then(|| text.to_owned()).ok_or("write it in lower-case letters, digits and '-'")
}

impl From<Args> for cli::Preview {
    fn from(flags: Args) -> Self {
        let files = cli::Files::from(flags.files);
        Self {
            policy: cli::Files { paths: flags.policy, ..files.clone() },
            files,
            namespace: flags.namespace,
            live: flags.live,
            opted_in_only: flags.opted_in_only,
            webhook_namespace: flags.manager_namespace,
            format: flags.output.map(Into::into),
            connection: flags.connection.into(),
        }
    }
}
