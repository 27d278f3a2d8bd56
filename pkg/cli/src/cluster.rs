//! Reading from the API server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, ListParams, ObjectList, ObjectMeta};
use kube::core::Request;
use kube::error::DiscoveryError;
use machinist_runtime::load_kubeconfig;
use serde_json::value::RawValue;

const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Which cluster to ask. The default is kubectl's.
#[derive(Debug, Clone, Default)]
pub struct Connection {
    /// Replaces `$KUBECONFIG` and `~/.kube/config`.
    pub kubeconfig: Option<PathBuf>,
    /// Replaces the kubeconfig's current context.
    pub context: Option<String>,
}

impl Connection {
    pub(crate) async fn open(&self) -> anyhow::Result<Cluster> {
        let mut config =
            load_kubeconfig(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        // Someone is waiting: tell them of a failure rather than retry for minutes.
        config.default_retry = false;
        let address = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client =
            Client::try_from(config).with_context(|| format!("cannot connect to {address}"))?;
        Ok(Cluster { client, address })
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    client: Client,
    address: String,
}

/// Some objects of one kind.
#[derive(Debug, Clone)]
pub(crate) struct Query {
    resource: ApiResource,
    namespace: Option<String>,
    pub(crate) params: ListParams,
}

impl Query {
    pub(crate) fn new(resource: ApiResource) -> Self {
        Self { resource, namespace: None, params: ListParams::default().limit(PAGE_SIZE) }
    }

    pub(crate) fn named(self, name: &str) -> Self {
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { params: self.params.fields(&format!("metadata.name={name}")), ..self }
    }

    pub(crate) fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) objects: Vec<DynamicObject>,
    /// Where a watch can go on from. `None` if the kind is not served.
    pub(crate) version: Option<String>,
}

impl Cluster {
    pub(crate) fn api(&self, query: &Query) -> Api<DynamicObject> {
        match &query.namespace {
            Some(namespace) => {
                Api::namespaced_with(self.client.clone(), namespace, &query.resource)
            }
            None => Api::all_with(self.client.clone(), &query.resource),
        }
    }

    /// A kind that is not served has no objects.
    pub(crate) async fn list(&self, query: &Query) -> anyhow::Result<Listing> {
        let mut objects = Vec::new();
        let version = self.for_each_served(query, |object| objects.push(object)).await?;
        Ok(Listing { objects, version })
    }

    /// Visits each object, and gives the list's version. A kind that is not served has neither.
    pub(crate) async fn for_each_served(
        &self,
        query: &Query,
        visit: impl FnMut(DynamicObject),
    ) -> anyhow::Result<Option<String>> {
        let api = &self.api(query);
        match self.pages(query, |params| async move { api.list(&params).await }, visit).await {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            version => version,
        }
    }

    /// Visits each object, holding one page at a time. A kind that is not served is an error.
    pub(crate) async fn for_each(
        &self,
        query: &Query,
        visit: impl FnMut(DynamicObject),
    ) -> anyhow::Result<()> {
        let api = &self.api(query);
        self.pages(query, |params| async move { api.list(&params).await }, visit).await.map(drop)
    }

    /// Like [`Self::for_each`], but fetches only the objects' metadata.
    pub(crate) async fn for_each_metadata(
        &self,
        query: &Query,
        mut visit: impl FnMut(ObjectMeta),
    ) -> anyhow::Result<()> {
        let api = &self.api(query);
        let page = |params| async move { api.list_metadata(&params).await };
        self.pages(query, page, |object| visit(object.metadata)).await.map(drop)
    }

    /// Like [`Self::for_each`], but gives each object's JSON, for a caller that reads few fields.
    pub(crate) async fn for_each_json(
        &self,
        query: &Query,
        visit: &mut dyn FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let list = &Request::new(self.api(query).resource_url());
        let page = |params| async move {
            self.client.request(list.list(&params).map_err(kube::Error::BuildRequest)?).await
        };
        let mut outcome = Ok(());
        let until_error = |json: Box<RawValue>| {
            if outcome.is_ok() {
                outcome = visit(json.get());
            }
        };
        self.pages(query, page, until_error).await?;
        outcome
    }

    /// The kinds that the server serves in a group, each in its most stable version.
    pub(crate) async fn served(&self, group: &str) -> anyhow::Result<Vec<ApiResource>> {
        let discover = async {
            match kube::discovery::group(&self.client, group).await {
                Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Ok(Vec::new()),
                found => Ok(found?.resources_by_stability()),
            }
        };
        let kinds = answer(discover)
            .await
            .with_context(|| format!("cannot read the kinds of {group} from {}", self.address))?;
        Ok(kinds.into_iter().map(|(resource, _)| resource).collect())
    }

    /// Gives the list's resource version.
    async fn pages<T: Clone, F: Future<Output = kube::Result<ObjectList<T>>>>(
        &self,
        query: &Query,
        page: impl Fn(ListParams) -> F,
        mut visit: impl FnMut(T),
    ) -> anyhow::Result<Option<String>> {
        let mut params = query.params.clone();
        loop {
            let page = answer(page(params.clone())).await.with_context(|| {
                format!("cannot read {} from {}", query.resource.plural, self.address)
            })?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version);
            }
        }
    }
}

/// The API server's refusal of a request.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    code: u16,
    message: String,
}

/// Awaits a request for a limited time, and words a refusal as the server does.
pub(crate) async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Err(kube::Error::Api(status))) => {
            Err(Refusal { code: status.code, message: status.message }.into())
        }
        Ok(result) => Ok(result?),
        Err(_) => Err(anyhow!("no answer in {} s", REQUEST_TIMEOUT.as_secs())),
    }
}

/// The HTTP status, if the API server refused the request.
pub(crate) fn status_code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}
