//! API clients that share their connections, each with its own User-Agent.

mod error;
mod kubeconfig;
mod kubeconfig_file;
mod origin;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use kube::client::Body;
use kube::{Client, Config};
use prometheus::IntCounterVec;
use tower::BoxError;

pub use self::error::ApiErrorExt;
pub use self::kubeconfig::load_kubeconfig;
use self::origin::Origin;
pub use self::writer::{Writer, Written, json_patch};
use crate::{Key, Leadership};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
const THROTTLED_RETRIES: u32 = 3;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5);

/// Somebody else's rights. See [`ClientBuilder::impersonating`].
pub struct Impersonation {
    /// Sends each request as that user, and writes only while this process leads.
    pub client: Client,
    pub(crate) name: String,
}

/// A connection keeps a buffer as large as its largest reply. Watches keep their connections
/// open, so with one pool each would in time hold a buffer that some large write had grown.
#[derive(Clone)]
struct Pools {
    requests: Client,
    watches: Client,
}

/// Makes the clients for one cluster.
///
/// A request must end within 30 s (a watch must open within that time). One answered
/// `429 Too Many Requests` is repeated three times, unless it is an eviction. Any other failure is
/// the caller's to retry.
#[derive(Clone)]
pub struct ClientBuilder {
    config: Arc<Config>,
    pools: Pools,
    origin: Arc<Origin>,
    program: Arc<str>,
    leadership: Leadership,
    requests: IntCounterVec,
}

impl ClientBuilder {
    pub(crate) fn new(
        mut config: Config,
        program: &str,
        leadership: Leadership,
        requests: IntCounterVec,
    ) -> kube::Result<Self> {
        // kube's own retries last up to an hour, and would bypass the leadership check.
        config.default_retry = false;
        let pools = Pools {
            requests: Client::try_from(config.clone())?,
            watches: Client::try_from(config.clone())?,
        };
        Ok(Self {
            config: Arc::new(config),
            pools,
            origin: Arc::default(),
            program: program.into(),
            leadership,
            requests,
        })
    }

    /// A client that reads at any time, and writes only while this process leads.
    ///
    /// Its User-Agent is `<program>/<version> (<user>)`.
    pub fn client(&self, user: &str) -> Client {
        self.transport(user, self.pools.clone(), Some(self.leadership.clone())).into_client()
    }

    /// A client that may write on a standby too: for reviews, and for a webhook's events.
    pub fn unfenced_client(&self, user: &str) -> Client {
        self.transport(user, self.pools.clone(), None).into_client()
    }

    /// As [`client`](Self::client), but with the rights of a ServiceAccount, which this process
    /// must be allowed to `impersonate`.
    pub fn impersonating(&self, user: &str, account: &Key) -> anyhow::Result<Impersonation> {
        // kube would put the kubeconfig's user in the place of ours, or add its groups.
        let own = &self.config.auth_info;
        anyhow::ensure!(
            own.impersonate.is_none() && own.impersonate_groups.is_none(),
            "the manager's kubeconfig already impersonates somebody"
        );
        let name = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        let transport = Transport {
            impersonated: Some(HeaderValue::from_str(&name)?),
            ..self.transport(user, self.pools.clone(), Some(self.leadership.clone()))
        };
        Ok(Impersonation { client: transport.into_client(), name })
    }

    /// A client with connections of its own and no retries, so that nothing delays a lease renewal.
    pub(crate) fn dedicated_client(&self, user: &str, deadline: Duration) -> kube::Result<Client> {
        let pool = Client::try_from(Config::clone(&self.config))?;
        let pools = Pools { requests: pool.clone(), watches: pool };
        Ok(Transport { deadline, retries: 0, ..self.transport(user, pools, None) }.into_client())
    }

    fn transport(&self, user: &str, pools: Pools, fence: Option<Leadership>) -> Transport {
        Transport {
            pools,
            origin: Arc::clone(&self.origin),
            user_agent: format!("{} ({user})", self.program),
            impersonated: None,
            host: self.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default(),
            fence,
            deadline: REQUEST_DEADLINE,
            retries: THROTTLED_RETRIES,
            requests: self.requests.clone(),
        }
    }
}

struct Transport {
    pools: Pools,
    origin: Arc<Origin>,
    user_agent: String,
    impersonated: Option<HeaderValue>,
    host: String,
    fence: Option<Leadership>,
    deadline: Duration,
    retries: u32,
    requests: IntCounterVec,
}

impl Transport {
    fn into_client(self) -> Client {
        let namespace = self.pools.requests.default_namespace().to_owned();
        let transport = Arc::new(self);
        Client::new(
            tower::service_fn(move |request| Arc::clone(&transport).call(request)),
            namespace,
        )
    }

    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        head.headers.insert(USER_AGENT, HeaderValue::from_str(&self.user_agent)?);
        if let Some(user) = &self.impersonated {
            head.headers.insert("impersonate-user", user.clone());
        }
        let exchange = self.send_with_retries(&head, body.collect_bytes().await?);
        match &self.fence {
            // The guard covers connecting and retries, either of which can outlast the deadline.
            Some(leadership) if !head.method.is_safe() => leadership.guard(exchange).await?,
            _ => exchange.await,
        }
    }

    async fn send_with_retries(
        &self,
        head: &Parts,
        body: Bytes,
    ) -> Result<Response<Body>, BoxError> {
        // To an eviction, 429 is a PodDisruptionBudget's answer, which the caller must hear.
        let retries = if head.uri.path().ends_with("/eviction") { 0 } else { self.retries };
        for _ in 0..retries {
            let response = self.send_counted(head, body.clone()).await?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            let seconds = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER))
                .await;
        }
        self.send_counted(head, body).await
    }

    async fn send_counted(&self, head: &Parts, body: Bytes) -> Result<Response<Body>, BoxError> {
        let outcome =
            tokio::time::timeout(self.deadline, self.send(head, body)).await.unwrap_or_else(|_| {
                Err(format!("{} did not answer within {:?}", self.host, self.deadline).into())
            });
        let status = outcome.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.with_label_values(&[code, head.method.as_str(), &self.host]).inc();
        tracing::trace!(method = %head.method, uri = %head.uri, code, "API request");
        outcome
    }

    async fn send(&self, head: &Parts, body: Bytes) -> Result<Response<Body>, BoxError> {
        let is_watch =
            head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let pool = if is_watch { &self.pools.watches } else { &self.pools.requests };
        let response = pool.send(Request::from_parts(head.clone(), body.into())).await?;
        if self.origin.is_foreign_404(response.status(), response.headers()) {
            return Err(format!("something in front of {} answered 404", self.host).into());
        }
        if is_watch && response.status().is_success() {
            return Ok(response);
        }
        // Reading the body here puts it under the deadline.
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
    }
}
