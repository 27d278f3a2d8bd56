//! How the operator is configured.

use std::time::Duration;

use anyhow::bail;
use machinist_runtime::TlsOptions;
use url::{Host, Url};

use crate::names::OPERAND;

/// Where `machinist webhook` answers reviews by default, as do pods on the host network.
pub const WEBHOOK_PORT: u16 = 9400;
/// Managed control planes may reach every node's kubelet, and so this port of any pod.
const KUBELET_PORT: u16 = 10250;
/// Services and NetworkPolicies use this name, so that they reach old and new pods during a roll.
pub(crate) const WEBHOOK_PORT_NAME: &str = "https";
pub(crate) const METRICS_PORT: u16 = 9401;
pub(crate) const HEALTH_PORT: u16 = 9402;

/// The operator's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// What runs the webhook.
    pub operand: Operand,
    /// Shown in the status. A change rolls the operand.
    pub version: String,
    /// For how long a serving certificate is valid. It is replaced after two thirds of that.
    pub certificate_lifetime: Duration,
    /// How often a probe that has passed is repeated.
    pub probe_interval: Duration,
    /// How many ResourceOverrides are synced at once.
    pub workers: usize,
}

/// What runs the webhook.
#[derive(Clone, Debug)]
pub enum Operand {
    /// Pods of its own, behind a Service.
    Pods(Pods),
    /// Every replica of the manager.
    InProcess(InProcess),
}

/// A webhook in pods of its own.
#[derive(Clone, Debug)]
pub struct Pods {
    /// What makes them.
    pub kind: OperandKind,
    /// An image whose entry point is `machinist`. Its absence is reported in the status.
    pub image: Option<String>,
    /// The container's `imagePullPolicy`.
    pub pull_policy: String,
    /// Secrets with which to pull it.
    pub pull_secrets: Vec<String>,
    /// The pods' `priorityClassName`.
    pub priority_class: Option<String>,
    /// The network that the pods use.
    pub network: PodNetwork,
    /// The port on which the pods answer reviews. See [`PodNetwork::webhook_port`].
    pub port: u16,
}

/// The network that the webhook's pods use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodNetwork {
    /// Each pod has an address of its own.
    Cluster,
    /// Each pod uses its node's address and ports.
    Host,
}

impl PodNetwork {
    /// The port for reviews: `chosen`, unless that is taken, or else this network's default.
    pub fn webhook_port(self, chosen: Option<u16>) -> anyhow::Result<u16> {
        match (chosen, self) {
            (None, Self::Cluster) => Ok(KUBELET_PORT),
            (None, Self::Host) => Ok(WEBHOOK_PORT),
            (Some(KUBELET_PORT), Self::Host) => {
                bail!("the kubelet has the port {KUBELET_PORT} of the host network")
            }
            (Some(port @ (METRICS_PORT | HEALTH_PORT)), _) => {
                bail!("the webhook's pods use the port {port} for metrics or health checks")
            }
            (Some(port), _) => Ok(port),
        }
    }
}

/// What makes the webhook's pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandKind {
    /// On any nodes.
    Deployment,
    /// On the host network of each control-plane node.
    DaemonSet,
}

/// A webhook in the manager's process.
#[derive(Clone, Debug)]
pub struct InProcess {
    /// Where API servers call it. Only the origin is used.
    pub url: Url,
    /// Where it listens, as `HOST:PORT` or `:PORT`.
    pub address: String,
    /// Limits on its TLS versions and ciphers.
    pub tls: TlsOptions,
}

impl Operand {
    /// The name that API servers expect in the certificate.
    pub(crate) fn host(&self, namespace: &str) -> String {
        match self {
            Self::Pods(_) => format!("{OPERAND}.{namespace}.svc"),
            Self::InProcess(in_process) => match in_process.url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                _ => in_process.url.host_str().unwrap_or_default().into(),
            },
        }
    }
}
