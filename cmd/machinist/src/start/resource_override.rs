use std::time::Duration;

use anyhow::Context;
use machinist_resource_override::{InProcess, Operand, OperandKind, Options, PodNetwork, Pods};
use machinist_runtime::Manager;
use url::{Host, Url};

use super::Args;
use crate::flags::duration;

#[derive(clap::Args)]
#[group(id = "resource_override")]
#[command(next_help_heading = "Resource override")]
pub(super) struct Flags {
    /// The machinist image that the webhook's pods run
    #[arg(long, env = "OPERAND_IMAGE", value_name = "REF")]
    operand_image: Option<String>,

    /// What makes those pods
    #[arg(long, value_enum, default_value = "deployment", value_name = "KIND")]
    operand_kind: Kind,

    /// The port on which those pods answer reviews [default: 10250, or 9400 on the host network]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), value_name = "PORT")]
    operand_port: Option<u16>,

    /// Put a Deployment's pods on the host network, for a control plane that cannot reach pods
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    operand_host_network: bool,

    /// The PriorityClass of those pods
    #[arg(long, value_name = "NAME")]
    operand_priority_class: Option<String>,

    /// When to pull that image
    #[arg(long, default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"], value_name = "POLICY")]
    operand_image_pull_policy: String,

    /// A Secret in --namespace with which to pull that image; repeatable
    #[arg(long, value_name = "NAME")]
    operand_image_pull_secret: Vec<String>,

    /// The version that the status shows. A change rolls the pods
    #[arg(long, env = "OPERAND_VERSION", default_value = env!("CARGO_PKG_VERSION"), value_name = "TEXT")]
    operand_version: String,

    /// Serve the webhook in this process, at this address, and deploy no pods for it
    #[arg(long, value_parser = webhook_url, value_name = "https://HOST:PORT")]
    webhook_url: Option<Url>,

    /// Where to listen for --webhook-url [default: its port, on its IP address or else on all]
    #[arg(long, requires = "webhook_url", value_name = "HOST:PORT")]
    webhook_listen_address: Option<String>,

    /// How long the webhook's certificate is valid. It is replaced after two thirds of that
    #[arg(long, default_value = "365days", value_parser = lifetime, value_name = "DURATION")]
    webhook_certificate_lifetime: Duration,

    /// How often to check that the API server still reaches the webhook
    #[arg(long, default_value = "1m", value_parser = probe_interval, value_name = "DURATION")]
    webhook_probe_interval: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// On any nodes
    Deployment,
    /// On the host network of each control-plane node
    Daemonset,
}

fn webhook_url(text: &str) -> Result<Url, &'static str> {
    let is_origin =
        |url: &Url| url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
    let url = Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https" && url.port() != Some(0) && is_origin(url));
    url.ok_or("write it as https://HOST:PORT, with no path")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    // Certificates count in seconds, and a rotation takes a few.
    match duration(text)?.as_secs() {
        ..30 => Err("shorter than 30s".into()),
        seconds => Ok(Duration::from_secs(seconds)),
    }
}

fn probe_interval(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|it| it.as_secs() > 0).ok_or_else(|| "shorter than 1s".into())
}

fn listen_address(url: &Url) -> String {
    let host = match url.host() {
        Some(Host::Domain("localhost")) => "127.0.0.1".into(),
        Some(Host::Domain(_)) | None => String::new(),
        Some(address) => address.to_string(),
    };
    format!("{host}:{}", url.port().unwrap_or(443))
}

impl Flags {
    fn pods(&self) -> anyhow::Result<Pods> {
        let (kind, network) = match (self.operand_kind, self.operand_host_network) {
            (Kind::Deployment, false) => (OperandKind::Deployment, PodNetwork::Cluster),
            (Kind::Deployment, true) => (OperandKind::Deployment, PodNetwork::Host),
            (Kind::Daemonset, _) => (OperandKind::DaemonSet, PodNetwork::Host),
        };
        Ok(Pods {
            kind,
            image: self.operand_image.clone().filter(|image| !image.is_empty()),
            pull_policy: self.operand_image_pull_policy.clone(),
            pull_secrets: self.operand_image_pull_secret.clone(),
            priority_class: self.operand_priority_class.clone().filter(|name| !name.is_empty()),
            network,
            port: network.webhook_port(self.operand_port).context("--operand-port")?,
        })
    }
}

pub(super) async fn register(manager: &mut Manager, args: &Args) -> anyhow::Result<()> {
    let flags = &args.resource_override;
    let operand = match &flags.webhook_url {
        Some(url) => Operand::InProcess(InProcess {
            url: url.clone(),
            address: flags.webhook_listen_address.clone().unwrap_or_else(|| listen_address(url)),
            tls: args.endpoints.tls()?,
        }),
        None => Operand::Pods(flags.pods()?),
    };
    let options = Options {
        operand,
        version: flags.operand_version.clone(),
        certificate_lifetime: flags.webhook_certificate_lifetime,
        probe_interval: flags.webhook_probe_interval,
        workers: args.workers().unwrap_or(2),
    };
    machinist_resource_override::register(manager, options).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_webhook_listens_where_its_url_points() {
        for (url, address) in [
            ("https://127.0.0.1:9400/", Some("127.0.0.1:9400")),
            ("https://[::1]:9400", Some("[::1]:9400")),
            ("https://LocalHost:1", Some("127.0.0.1:1")),
            ("https://webhook.example", Some(":443")),
            ("http://127.0.0.1:9400", None),
            ("https://127.0.0.1:9400/mutate", None),
            ("https://user@127.0.0.1:9400", None),
            ("127.0.0.1:9400", None),
        ] {
            assert_eq!(
                webhook_url(url).ok().as_ref().map(listen_address).as_deref(),
                address,
                "{url}"
            );
        }
    }
}
