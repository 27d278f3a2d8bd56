//! Reading from the API server. No command writes to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use machinist_runtime::load_kubeconfig;

const PAGE_SIZE: u32 = 500;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Which cluster to ask. The default is kubectl's.
#[derive(Debug, Clone, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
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

    pub(crate) async fn list(&self, query: &Query) -> anyhow::Result<Listing> {
        self.list_pages(query)
            .await
            .with_context(|| format!("cannot read {} from {}", query.resource.plural, self.address))
    }

    async fn list_pages(&self, query: &Query) -> anyhow::Result<Listing> {
        let (api, mut params, mut objects) = (self.api(query), query.params.clone(), Vec::new());
        loop {
            let page = match tokio::time::timeout(REQUEST_TIMEOUT, api.list(&params)).await {
                Ok(Ok(page)) => page,
                Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
                    return Ok(Listing::default());
                }
                Ok(Err(kube::Error::Api(status))) => return Err(anyhow!("{}", status.message)),
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => return Err(anyhow!("no answer in {} s", REQUEST_TIMEOUT.as_secs())),
            };
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(Listing { objects, version: page.metadata.resource_version });
            }
        }
    }
}
