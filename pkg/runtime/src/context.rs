//! Everything that the controllers of one process share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::Config;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::events::Broadcaster;
use crate::informer::{Cluster, Informers, Locality};
use crate::{
    AvailableResources, ClientBuilder, Factory, Health, Leadership, Metrics, Recorder, Writer,
};

/// Settings of a [`ControllerContext`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The program's name, which begins each User-Agent and field manager.
    pub program: String,
    /// The program's version, for the User-Agent.
    pub version: String,
    /// The namespace of the namespaced factories.
    pub namespace: String,
    /// Each factory resyncs at an interval between one and two times this period. Zero turns
    /// resyncs off. Default: 20 min.
    pub resync_period: Duration,
    /// A watch is reopened after at most this long, which is how a silent connection is noticed. Default: 1 min.
    pub watch_timeout: Duration,
    /// The namespace of [`Factories::openshift_config`]. Default: the program's.
    pub config_namespace: String,
    /// The label, as key and value, that [`Factories::api_extensions`] selects. Default: none.
    pub crd_label: Option<(String, String)>,
}

impl ContextOptions {
    /// The default settings.
    pub fn new(program: &str, version: &str, namespace: &str) -> Self {
        Self {
            program: program.to_owned(),
            version: version.to_owned(),
            namespace: namespace.to_owned(),
            resync_period: Duration::from_secs(20 * 60),
            watch_timeout: Duration::from_secs(60),
            config_namespace: namespace.to_owned(),
            crd_label: None,
        }
    }
}

/// The informer factories of one cluster. Each has its own User-Agent and resync period.
#[derive(Clone)]
#[non_exhaustive]
pub struct Factories {
    /// The program's own kinds, in all namespaces.
    pub custom: Factory,
    /// The program's own kinds, in its namespace. No controller of machinist uses this yet.
    pub custom_namespaced: Factory,
    /// Built-in kinds, in all namespaces.
    pub kube: Factory,
    /// Built-in kinds, in the program's namespace.
    pub kube_namespaced: Factory,
    /// Built-in kinds, in [`ContextOptions::config_namespace`]. No controller uses this yet.
    pub openshift_config: Factory,
    /// CRDs that have [`ContextOptions::crd_label`]. No controller uses this yet.
    pub api_extensions: Factory,
    /// The kinds that configure the cluster as a whole.
    pub config: Factory,
}

/// The parts of a context that all clusters share.
pub(crate) struct Process {
    pub(crate) options: ContextOptions,
    pub(crate) informers: Arc<Informers>,
    pub(crate) broadcaster: Broadcaster,
    leadership: Leadership,
    metrics: Metrics,
    health: Health,
    informers_started: CancellationToken,
}

/// Clients, informers, metrics and health checks for the controllers of one process. Clones share them all.
#[derive(Clone)]
pub struct ControllerContext {
    pub(crate) process: Arc<Process>,
    clients: ClientBuilder,
    factories: Arc<Factories>,
    available: AvailableResources,
}

impl ControllerContext {
    /// Prepares to talk to a cluster, without a request. Must be called inside a Tokio runtime.
    pub fn new(config: Config, options: ContextOptions) -> anyhow::Result<Self> {
        let metrics = Metrics::new()?;
        let process = Process {
            options,
            informers: Informers::new(&metrics),
            broadcaster: Broadcaster::start(),
            leadership: Leadership::new(),
            metrics,
            health: Health::default(),
            informers_started: CancellationToken::new(),
        };
        Self::connect(Arc::new(process), config, Locality::Local)
    }

    /// A context for a second cluster. Its informers start and stop with those of this context.
    ///
    /// While that cluster is unreachable, only the controllers that watch it wait, without limit.
    pub fn for_cluster(&self, config: Config) -> anyhow::Result<Self> {
        Self::connect(Arc::clone(&self.process), config, Locality::Remote)
    }

    fn connect(process: Arc<Process>, config: Config, locality: Locality) -> anyhow::Result<Self> {
        let ContextOptions { program, version, namespace, resync_period, watch_timeout, .. } =
            &process.options;
        let server = config.cluster_url.clone();
        let requests = process.metrics.builtin.requests.clone();
        let clients = ClientBuilder::new(
            config,
            &format!("{program}/{version}"),
            process.leadership.clone(),
            requests,
        )
        .with_context(|| format!("cannot make a client for {server}"))?;
        let available = AvailableResources::new(clients.client("discovery"));
        let cluster = Cluster::new(
            Arc::clone(&process.informers),
            available.clone(),
            *watch_timeout,
            locality,
        );
        let factory = |name: &str| {
            Factory::new(
                Arc::clone(&cluster),
                clients.client(&format!("{name}-informer")),
                *resync_period,
            )
        };
        let factories = Factories {
            custom: factory("custom"),
            custom_namespaced: factory("custom-namespaced").in_namespace(namespace),
            kube: factory("kube"),
            kube_namespaced: factory("kube-namespaced").in_namespace(namespace),
            openshift_config: factory("openshift-config")
                .in_namespace(&process.options.config_namespace),
            api_extensions: match &process.options.crd_label {
                Some((key, value)) => factory("api-extensions").with_label(key, value),
                None => factory("api-extensions"),
            },
            config: factory("config"),
        };
        Ok(Self { process, clients, factories: Arc::new(factories), available })
    }

    /// The program's namespace.
    pub fn namespace(&self) -> &str {
        &self.process.options.namespace
    }

    /// Makes API clients.
    pub fn clients(&self) -> &ClientBuilder {
        &self.clients
    }

    /// A writer that works only while this process leads. Its field manager is `<program>-<user>`.
    pub fn writer(&self, user: &str) -> Writer {
        Writer::new(self.clients.client(user), format!("{}-{user}", self.process.options.program))
    }

    /// A recorder whose events come from `component`, and are dropped unless this process leads.
    pub fn recorder(&self, component: &str) -> Recorder {
        self.process.broadcaster.recorder(self.clients.client("events"), component)
    }

    /// A recorder that works on a standby too, for webhooks.
    pub fn unfenced_recorder(&self, component: &str) -> Recorder {
        self.process.broadcaster.recorder(self.clients.unfenced_client("events"), component)
    }

    /// Where informers come from.
    pub fn factories(&self) -> &Factories {
        &self.factories
    }

    /// Which kinds the server serves.
    pub fn available_resources(&self) -> &AvailableResources {
        &self.available
    }

    /// Whether this process may write.
    pub fn leadership(&self) -> &Leadership {
        &self.process.leadership
    }

    /// What `/metrics` serves.
    pub fn metrics(&self) -> &Metrics {
        &self.process.metrics
    }

    /// What `/healthz` and `/readyz` check.
    pub fn health(&self) -> &Health {
        &self.process.health
    }

    /// Starts the informers that were requested since the last call. They run until the set is dropped.
    ///
    /// A [`Manager`](crate::Manager) calls this; call it yourself for informers that you request later.
    #[must_use = "dropping the set stops the informers"]
    pub fn start_informers(&self) -> JoinSet<()> {
        let tasks = self.process.informers.take_unstarted().into_iter().collect();
        self.process.informers_started.cancel();
        tasks
    }

    /// Waits until informers have been started, though perhaps not yet synced. No controller of
    /// machinist needs this yet.
    pub async fn informers_started(&self) {
        self.process.informers_started.cancelled().await;
    }
}
