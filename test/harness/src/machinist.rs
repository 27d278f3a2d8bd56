//! The machinist binary as a running process.

use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::Cluster;
use crate::http::{exchange, fetch, http_client};
use crate::metrics::Metrics;
use crate::process::Process;
use crate::system::free_port;

/// A running `machinist start`. Logs and signals come from [`Process`].
pub struct Machinist {
    process: Process,
    launcher: Launcher,
    health_address: String,
    metrics_address: String,
    http: reqwest::Client,
}

/// How to run machinist. Unless the arguments set them, it gets the cluster's kubeconfig and
/// namespace, and free ports.
#[derive(Clone)]
pub struct Launcher {
    binary: PathBuf,
    kubeconfig: PathBuf,
    namespace: String,
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
}

/// Variables that would send a test to the developer's own cluster, proxy or images.
const AMBIENT: [&str; 13] = [
    "KUBECONFIG",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "OPERAND_IMAGE",
    "OPERATOR_IMAGE_VERSION",
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

impl Launcher {
    /// Adds flags of `start`.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Uses other credentials, or another way to the API server.
    pub fn kubeconfig(mut self, path: impl AsRef<Path>) -> Self {
        self.kubeconfig = path.as_ref().into();
        self
    }

    /// Starts the process and waits for `/readyz`.
    pub async fn start(&self) -> Machinist {
        let machinist = self.spawn();
        machinist.wait_ready().await;
        machinist
    }

    /// Starts the process without waiting for it.
    pub fn spawn(&self) -> Machinist {
        let mut command = Machinist::command(&self.binary);
        command.arg("start").args(&self.args).envs(self.env.iter().cloned());
        let mut flag_or = |flag: &str, default: String| {
            self.flag(flag).map(String::from).unwrap_or_else(|| {
                command.arg(format!("{flag}={default}"));
                default
            })
        };
        flag_or("--kubeconfig", self.kubeconfig.display().to_string());
        flag_or("--namespace", self.namespace.clone());
        let health_address =
            flag_or("--health-listen-address", format!("127.0.0.1:{}", free_port()));
        let metrics_address =
            flag_or("--metrics-listen-address", format!("127.0.0.1:{}", free_port()));
        let process = Process::spawn(&mut command);
        Machinist {
            process,
            launcher: self.clone(),
            health_address,
            metrics_address,
            http: http_client(None),
        }
    }

    fn flag(&self, flag: &str) -> Option<&str> {
        self.args.iter().enumerate().find_map(|(index, arg)| match arg.strip_prefix(flag)? {
            "" => self.args.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        })
    }
}

impl Machinist {
    /// Runs `machinist start` with `args` against `cluster`, and waits for `/readyz`.
    ///
    /// `binary` is `env!("CARGO_BIN_EXE_machinist")`.
    pub async fn start(binary: impl AsRef<Path>, cluster: &Cluster, args: &[&str]) -> Self {
        Self::launcher(binary, cluster).args(args).start().await
    }

    /// Prepares a run that needs more than flags.
    pub fn launcher(binary: impl AsRef<Path>, cluster: &Cluster) -> Launcher {
        Launcher {
            binary: binary.as_ref().into(),
            kubeconfig: cluster.kubeconfig().into(),
            namespace: cluster.namespace().into(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// A bare command for the other subcommands, without the developer's environment settings. Give
    /// it to [`Process::spawn`] or [`output`](crate::output).
    pub fn command(binary: impl AsRef<Path>) -> Command {
        let mut command = Command::new(binary.as_ref());
        for name in AMBIENT {
            command.env_remove(name);
        }
        // An unset KUBECONFIG would mean ~/.kube/config.
        command.env("KUBECONFIG", "/nonexistent/kubeconfig");
        command
    }

    /// Stops the process with SIGTERM, if it still runs, and starts another like it.
    pub async fn restart(&mut self) {
        self.terminate().await;
        *self = self.launcher.start().await;
    }

    /// Waits for `/readyz` to pass.
    pub async fn wait_ready(&self) {
        let url = format!("http://{}/readyz", self.health_address);
        self.process.wait_started(async || fetch(self.http.get(&url)).await.map(drop)).await;
    }

    /// `host:port` of `/healthz` and `/readyz`.
    pub fn health_address(&self) -> &str {
        &self.health_address
    }

    /// `host:port` of `/metrics`.
    pub fn metrics_address(&self) -> &str {
        &self.metrics_address
    }

    /// The status and body of a path on the health port, or why there was no answer.
    pub async fn probe(&self, path: &str) -> Result<(u16, String), String> {
        exchange(self.http.get(format!("http://{}{path}", self.health_address))).await
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Metrics {
        let page = fetch(self.http.get(format!("http://{}/metrics", self.metrics_address))).await;
        Metrics { text: page.expect("scrape /metrics") }
    }
}

impl Deref for Machinist {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
