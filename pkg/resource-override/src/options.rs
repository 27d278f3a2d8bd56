//! How the operator is configured.

use std::time::Duration;

use machinist_runtime::TlsOptions;
use url::{Host, Url};

use crate::names::OPERAND;

/// Where `machinist webhook` answers reviews by default, and so in the operand's pods.
pub const WEBHOOK_PORT: u16 = 9400;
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
