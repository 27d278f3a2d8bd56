//! `machinist webhook`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use machinist_resource_override::{WEBHOOK_PORT, add_webhook};
use machinist_runtime::{Manager, Server, shutdown_signal};

use crate::flags::{ClusterFlags, EndpointFlags, LogFlags, duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address on which to answer reviews [default: all]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,

    /// The port on which to answer reviews
    #[arg(long, default_value_t = WEBHOOK_PORT, value_name = "PORT")]
    secure_port: u16,

    /// How long to go on answering after SIGTERM, while the Service stops sending requests here
    #[arg(long, default_value = "10s", value_parser = drain_period, value_name = "DURATION")]
    shutdown_delay_duration: Duration,

    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    endpoints: EndpointFlags,
    #[command(flatten)]
    logs: LogFlags,
}

/// The manager has 30 s to stop, and the last request may take 10 of them.
fn drain_period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|period| period.as_secs() <= 20)
        .ok_or_else(|| "longer than 20s".into())
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let shutdown = shutdown_signal()?;
    args.logs.init()?;
    let context = args.cluster.context().await?;
    tracing::info!(version = crate::VERSION, namespace = context.namespace(), "starting");

    let address = match args.bind_address {
        Some(address) => SocketAddr::new(address, args.secure_port).to_string(),
        None => format!(":{}", args.secure_port),
    };
    let server = Server::bind(&address).await?.with_drain_period(args.shutdown_delay_duration);
    let mut manager = Manager::new(&context, args.endpoints.manager_options()?);
    add_webhook(&mut manager, server, &args.endpoints.tls()?)?;
    manager.run(shutdown).await
}
