//! `machinist agent`.

use std::path::PathBuf;
use std::time::Duration;

use crate::flags::{LogFlags, duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node that this agent runs on
    #[arg(long, env = "NODE_NAME", hide_env_values = true, value_parser = node_name, value_name = "NAME")]
    node_name: String,

    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's credentials]
    #[arg(long, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,

    /// The folder that holds the host's files and programs; / outside a pod [default: enter the mount namespace of process 1]
    #[arg(long, value_name = "PATH")]
    host_root: Option<PathBuf>,

    /// How long bootc may take to pull and stage an image
    #[arg(long, default_value = "1h", value_parser = pull_timeout, value_name = "DURATION")]
    pull_timeout: Duration,

    #[command(flatten)]
    logs: LogFlags,
}

/// The name goes into a field selector and a URL.
fn node_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name = (1..=253).contains(&text.len()) && text.chars().all(is_allowed);
    is_name.then(|| text.into()).ok_or("a node's name has 1 to 253 of a-z, 0-9, `-` and `.`")
}

fn pull_timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|it| it.as_secs() > 0).ok_or_else(|| "shorter than 1s".into())
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let Args { node_name, kubeconfig, host_root, pull_timeout, logs } = args;
    logs.init()?;
    tracing::info!(version = crate::VERSION, node = node_name, "starting");
    machinist_agent::run(&machinist_agent::Options {
        node_name,
        kubeconfig,
        host_root,
        pull_timeout,
    })
}
