//! The node agent: it updates one host through bootc, as that node's MachineOSNode asks.
//!
//! Everything runs on one thread. The `link` keeps the object current and writes its status. The
//! `updater` observes the host, asks the pure function `decide` for the next step, and takes it.

#![warn(missing_docs)]

mod accounts;
mod bootc;
mod decide;
mod drift;
mod failure;
mod health;
mod host;
mod link;
mod live;
mod namespace;
mod program;
mod record;
mod secrets;
mod systemd;
mod timer;
mod updater;

use std::path::PathBuf;
use std::time::Duration;

use machinist_runtime::{load_kubeconfig, shutdown_signal};

#[doc(hidden)]
pub use crate::bootc::Deployments;
use crate::host::Host;
use crate::link::Link;
#[doc(hidden)]
pub use crate::record::Record;
use crate::secrets::Secrets;

/// What [`run`] needs to know.
pub struct Options {
    /// The name of the node, and so of its MachineOSNode.
    pub node_name: String,
    /// Without this, the agent finds the cluster as kubectl does.
    pub kubeconfig: Option<PathBuf>,
    /// The folder with the host's files and programs. Without this, the agent enters the mount
    /// namespace of process 1.
    pub host_root: Option<PathBuf>,
    /// How long bootc may take to pull and stage an image.
    pub pull_timeout: Duration,
}

/// Runs the agent until SIGTERM or SIGINT. The process must have no other thread yet.
pub fn run(options: &Options) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(options));
    runtime.shutdown_background();
    outcome
}

async fn serve(options: &Options) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    let mut config = load_kubeconfig(options.kubeconfig.as_deref(), None).await?;
    let _folders = namespace::keep_credentials_reachable(&mut config)?;
    let link = Link::new(config, &options.node_name)?;
    let (host, _own_namespace) = match &options.host_root {
        Some(root) => (Host::at(root)?, None),
        None => (Host::at("/".as_ref())?, Some(namespace::enter_host()?)),
    };
    let secrets = Secrets::new(&host);
    // Secrets come before the updater, so that a pull finds the login that came with its request.
    tokio::select! {
        biased;
        () = shutdown.cancelled() => Ok(()),
        never = link.watch() => match never {},
        never = secrets.keep(&link, &options.node_name) => match never {},
        never = drift::keep(&host, &link) => match never {},
        never = updater::run(&host, &link, &secrets, options.pull_timeout) => match never {},
        never = link.write_status() => match never {},
    }
}
