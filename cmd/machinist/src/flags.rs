//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use machinist_image::Reference;
use machinist_runtime::{
    ContextOptions, ControllerContext, ManagerOptions, SecureMetrics, TlsOptions, load_kubeconfig,
    logging,
};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const LONGEST_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Reads `15s`, `20m` or `1h30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write it as 15s, 20m or 1h30m"))?;
    if duration > LONGEST_DURATION { Err("longer than 100 years".into()) } else { Ok(duration) }
}

pub(crate) fn registry_host(text: &str) -> anyhow::Result<String> {
    let image = format!("{text}/image").parse::<Reference>();
    let is_host = image.is_ok_and(|image| image.repository() == "image");
    anyhow::ensure!(
        is_host,
        "expected a host and port with no scheme or path, as in localhost:5000"
    );
    Ok(text.to_owned())
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's credentials]
    #[arg(long, value_name = "PATH")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// Where Jobs, Secrets, the webhook's pods and the observer's ConfigMap live [default: the pod's, else machinist]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    namespace: Option<String>,

    /// Caches are replayed every one to two times this period; 0s is never
    #[arg(long, default_value = "20m", value_parser = duration, value_name = "DURATION")]
    pub(crate) resync_period: Duration,

    /// Watches are reopened after at most this long, which is how a silent connection is noticed
    #[arg(long, default_value = "60s", value_parser = duration, value_name = "DURATION")]
    watch_timeout: Duration,
}

impl ClusterFlags {
    pub(crate) fn namespace(&self) -> String {
        let of_pod = || Some(std::fs::read_to_string(POD_NAMESPACE).ok()?.trim().to_owned());
        self.namespace.clone().or_else(of_pod).unwrap_or_else(|| "machinist".into())
    }

    pub(crate) async fn context(&self) -> anyhow::Result<ControllerContext> {
        let mut options =
            ContextOptions::new("machinist", env!("CARGO_PKG_VERSION"), &self.namespace());
        options.resync_period = self.resync_period;
        options.watch_timeout = self.watch_timeout;
        options.config_namespace = "openshift-config".into();
        options.crd_label = Some(("openshift.io/operator-managed".into(), String::new()));
        ControllerContext::new(load_kubeconfig(self.kubeconfig.as_deref(), None).await?, options)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogFlags {
    /// Verbosity: 4 adds each sync, 6 each API request
    #[arg(short = 'v', long = "v", default_value_t = 0, value_name = "LEVEL")]
    verbosity: u8,

    /// How log lines are written, on standard error
    #[arg(long, value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,

    #[command(flatten)]
    _klog: KlogFlags,
}

/// Accepted so that the Go programs' arguments keep working. Logs always go to standard error.
#[derive(clap::Args)]
struct KlogFlags {
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    logtostderr: Option<Option<bool>>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    alsologtostderr: Option<Option<bool>>,
}

impl LogFlags {
    pub(crate) fn init(&self) -> anyhow::Result<()> {
        let format = match self.log_format {
            LogFormat::Text => logging::Format::Text,
            LogFormat::Json => logging::Format::Json,
        };
        logging::init("machinist", self.verbosity, format)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Endpoints")]
pub(crate) struct EndpointFlags {
    /// Where to serve /metrics; 0 is nowhere
    #[arg(long, default_value = "127.0.0.1:8797", value_name = "HOST:PORT")]
    metrics_listen_address: String,

    /// Where to serve /healthz and /readyz; 0 is nowhere
    #[arg(long, default_value = "127.0.0.1:8798", value_name = "HOST:PORT")]
    health_listen_address: String,

    /// Serve /metrics over TLS, to bearers of a token that may `get` that path
    #[arg(long, action = clap::ArgAction::Set, default_value_t = false, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    metrics_secure: bool,

    /// A folder with tls.crt and tls.key for --metrics-secure [default: a self-signed certificate]
    #[arg(long, value_name = "PATH", requires = "metrics_secure")]
    metrics_cert_dir: Option<PathBuf>,

    /// The oldest TLS version that is served: VersionTLS12 or VersionTLS13
    #[arg(long, default_value = "VersionTLS12", value_name = "VERSION")]
    tls_min_version: String,

    /// The TLS 1.2 cipher suites that are served, by IANA name [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    tls_cipher_suites: Vec<String>,
}

impl EndpointFlags {
    pub(crate) fn tls(&self) -> anyhow::Result<TlsOptions> {
        TlsOptions::new(&self.tls_min_version, &self.tls_cipher_suites)
            .map_err(|error| error.context("--tls-min-version"))
    }

    /// Options for a manager that serves these endpoints and holds no election.
    pub(crate) fn manager_options(&self) -> anyhow::Result<ManagerOptions> {
        let unless_off = |address: &String| Some(address.clone()).filter(|address| address != "0");
        let mut secure = SecureMetrics::default();
        secure.certificate_dir.clone_from(&self.metrics_cert_dir);
        secure.tls = self.tls()?;
        let mut options = ManagerOptions::default();
        options.metrics_address = unless_off(&self.metrics_listen_address);
        options.health_address = unless_off(&self.health_listen_address);
        options.secure_metrics = self.metrics_secure.then_some(secure);
        Ok(options)
    }
}
