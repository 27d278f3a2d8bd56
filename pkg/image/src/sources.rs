//! Fetches what an Ignition config points at: other configs, and the contents of files.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use http::{HeaderName, HeaderValue, Method, header::CONTENT_LENGTH};
use machinist_ignition::{Config, Ignition, Resource, Selection};
use machinist_layer::{self as layer, Inputs, Stage, Supplied, Trust, index::BaseFile};
use machinist_registry::{
    CertificateAuthority, Digest, Error, ErrorKind, Proxy, Result,
    net::{Request, retried, server},
};
use parking_lot::Mutex;
use serde_json::json;
use url::Url;

use crate::{Client, Content, allowance::Allowance};

const MAX_CONFIG_BYTES: u64 = 16 << 20;
const MAX_CONFIGS: usize = 100;
const MAX_DEPTH: usize = 10;
const FETCHES_AT_ONCE: usize = 4;

/// A rendered MachineConfig with nothing left to fetch.
pub(crate) struct Resolved {
    pub(crate) content: Content,
    pub(crate) config: Config,
    pub(crate) kernel_arguments: Vec<String>,
    /// The remote sources, as they were served. The layer decompresses them and checks their
    /// hashes.
    pub(crate) fetched: Vec<(Resource, Bytes)>,
    pub(crate) warnings: Vec<String>,
    /// The memory reservation for `fetched`.
    allowance: Arc<Allowance>,
}

impl Resolved {
    pub(crate) async fn new(client: &Client, content: &Content) -> Result<Arc<Self>> {
        Self::resolve(client, content, Network::Used).await
    }

    /// Fetches nothing: a remote config counts as empty, and remote files are left unfetched.
    pub(crate) async fn offline(client: &Client, content: &Content) -> Result<Arc<Self>> {
        Self::resolve(client, content, Network::Unused).await
    }

    async fn resolve(client: &Client, content: &Content, network: Network) -> Result<Arc<Self>> {
        let content = content.clone();
        let allowance = Arc::new(Allowance::new(&client.images.0.source_memory));
        let mut resolved = client.compute(|| Self::parse(content, allowance)).await?;
        let fetcher = Fetcher {
            client: client.clone(),
            network,
            budget: Arc::default(),
            allowance: resolved.allowance.clone(),
        };
        let (config, fetcher) = fetcher.follow(std::mem::take(&mut resolved.config), 0).await?;
        let sources = layer::remote_sources(&config);
        if !sources.is_empty() {
            let fetcher = fetcher.under(&config.ignition).await?;
            let sources = if network == Network::Used { sources } else { Vec::new() };
            let fetches: Vec<_> =
                sources.into_iter().map(|(path, source)| fetcher.file(path, source)).collect();
            resolved.fetched =
                stream::iter(fetches).buffered(FETCHES_AT_ONCE).try_collect().await?;
        }
        resolved.warnings = std::mem::take(&mut fetcher.budget.lock().warnings);
        Ok(Arc::new(Self { config, ..resolved }))
    }

    /// Only what a Job's steps see.
    pub(crate) fn select(&self, selection: &Selection) -> Arc<Self> {
        let config = selection.apply(&self.config);
        let sources = layer::remote_sources(&config);
        let is_used = |source: &Resource| sources.iter().any(|(_, used)| *used == source);
        let Content { pool, name, allowed_secrets, .. } = &self.content;
        Arc::new(Self {
            content: Content {
                pool: pool.clone(),
                name: name.clone(),
                spec: Default::default(),
                allowed_secrets: allowed_secrets.clone(),
            },
            fetched: self.fetched.iter().filter(|(source, _)| is_used(source)).cloned().collect(),
            config,
            kernel_arguments: Vec::new(),
            warnings: Vec::new(),
            allowance: self.allowance.clone(),
        })
    }

    /// What the config layer is made from.
    pub(crate) fn inputs<'a>(
        &'a self,
        architecture: &'a str,
        stage: Stage<'a>,
        trust: Option<&'a Trust>,
    ) -> Inputs<'a> {
        let Self { content, config, kernel_arguments, .. } = self;
        Inputs {
            config,
            kernel_arguments,
            architecture,
            name: &content.name,
            spec: &content.spec,
            stage,
            trust,
            allowed_secrets: content.allowed_secrets.as_ref(),
        }
    }

    /// The fetched sources, and these files of the base.
    pub(crate) fn supplied(&self, base_files: Vec<(BaseFile, Bytes)>) -> Supplied {
        let mut supplied = Supplied::default();
        for (source, bytes) in &self.fetched {
            supplied.add_remote(source, bytes.clone());
        }
        for (file, bytes) in base_files {
            supplied.add_base_file(file, bytes);
        }
        supplied
    }

    /// Whether its sources are too large for builds to hold side by side.
    pub(crate) fn is_large(&self) -> bool {
        self.allowance.has_turn()
    }

    /// A hash of the entries, and of the bytes that their remote sources served.
    pub(crate) fn fingerprint(&self) -> String {
        let served = self.fetched.iter().map(|(source, bytes)| (&source.source, Digest::of(bytes)));
        let served = BTreeSet::from_iter(served);
        Digest::of(json!([self.config.entries(), served]).to_string().as_bytes()).to_string()
    }

    fn parse(content: Content, allowance: Arc<Allowance>) -> Result<Self> {
        let config = match &content.spec["config"] {
            serde_json::Value::Null => Config::default(),
            json => {
                machinist_ignition::parse_value(json.clone())
                    .map_err(|error| Error::invalid(error).context("spec.config"))?
                    .config
            }
        };
        let kernel_arguments: Option<_> =
            serde_json::from_value(content.spec["kernelArguments"].clone())
                .map_err(|error| Error::invalid(error).context("spec.kernelArguments"))?;
        Ok(Self {
            content,
            config,
            kernel_arguments: kernel_arguments.unwrap_or_default(),
            fetched: Vec::new(),
            warnings: Vec::new(),
            allowance,
        })
    }
}

/// What one build has fetched so far.
#[derive(Default)]
struct Budget {
    bytes: u64,
    configs: usize,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Used,
    Unused,
}

#[derive(Clone)]
struct Fetcher {
    client: Client,
    network: Network,
    budget: Arc<Mutex<Budget>>,
    allowance: Arc<Allowance>,
}

impl Fetcher {
    /// Applies `replace`, or else `merge`, at every depth. Also returns a fetcher that keeps the
    /// authorities and proxy of a config that was replaced.
    fn follow(
        self,
        mut config: Config,
        depth: usize,
    ) -> BoxFuture<'static, Result<(Config, Self)>> {
        async move {
            let references = std::mem::take(&mut config.ignition.config);
            if references.replace.source.is_none() && references.merge.is_empty() {
                return Ok((config, self));
            }
            if depth == MAX_DEPTH {
                return Err(Error::invalid(format!(
                    "configs are nested more than {MAX_DEPTH} deep: does one include itself?"
                )));
            }
            let fetcher = self.under(&config.ignition).await?;
            if references.replace.source.is_some() {
                let other = fetcher.config("ignition.config.replace", &references.replace).await?;
                return fetcher.follow(other, depth + 1).await;
            }
            let mut configs = vec![config];
            for (position, source) in references.merge.iter().enumerate() {
                let other =
                    fetcher.config(&format!("ignition.config.merge[{position}]"), source).await?;
                configs.push(fetcher.clone().follow(other, depth + 1).await?.0);
            }
            let merged = self.client.compute(|| {
                let merged = machinist_ignition::merge(configs);
                merged.validate().map_err(|error| {
                    Error::invalid(error).context("after ignition.config.merge")
                })?;
                Ok(merged)
            });
            Ok((merged.await?, self))
        }
        .boxed()
    }

    /// This fetcher, with a config's proxy, deadlines and certificate authorities on top.
    async fn under(&self, ignition: &Ignition) -> Result<Self> {
        let mut settings = self.client.http.settings.clone();
        let proxy = &ignition.proxy;
        if proxy.http_proxy.is_some() || proxy.https_proxy.is_some() {
            let [http, https] =
                [&proxy.http_proxy, &proxy.https_proxy].map(|url| url.clone().unwrap_or_default());
            settings.proxy = Some(Proxy { http, https, no_proxy: proxy.no_proxy.join(",") });
        }
        // To Ignition 0 means no deadline, but here there is always one.
        let seconds = |value: Option<i64>| {
            Some(Duration::from_secs(
                value.filter(|seconds| *seconds > 0)?.min(3600).unsigned_abs(),
            ))
        };
        settings.timeouts.silence =
            seconds(ignition.timeouts.http_response_headers).unwrap_or(settings.timeouts.silence);
        settings.timeouts.document =
            seconds(ignition.timeouts.http_total).unwrap_or(settings.timeouts.document);

        let mut fetcher =
            Self { client: self.client.images.client(settings.clone())?, ..self.clone() };
        for (position, source) in ignition.security.tls.certificate_authorities.iter().enumerate() {
            let trust = async {
                let authority =
                    CertificateAuthority { host: None, pem: fetcher.decoded(source).await? };
                if !settings.certificate_authorities.contains(&authority) {
                    settings.certificate_authorities.push(authority);
                }
                self.client.images.client(settings.clone())
            };
            fetcher.client = trust.await.map_err(|error| {
                error.context(format!("ignition.security.tls.certificateAuthorities[{position}]"))
            })?;
        }
        Ok(fetcher)
    }

    async fn config(&self, field: &str, source: &Resource) -> Result<Config> {
        if self.network == Network::Unused && source.remote().is_some() {
            request_for(source).map_err(|error| error.context(field))?;
            return Ok(Config::default());
        }
        let read = async {
            let count = {
                let mut budget = self.budget.lock();
                budget.configs += 1;
                budget.configs
            };
            if count > MAX_CONFIGS {
                return Err(Error::invalid(format!(
                    "more than {MAX_CONFIGS} configs are included"
                )));
            }
            let bytes = self.decoded(source).await?;
            let parse = move || {
                let text = str::from_utf8(&bytes).map_err(Error::invalid)?;
                machinist_ignition::parse(text.trim_start_matches('\u{feff}'))
                    .map_err(Error::invalid)
            };
            self.client.compute(parse).await
        };
        let parsed = read.await.map_err(|error| error.context(field))?;
        self.budget
            .lock()
            .warnings
            .extend(parsed.warnings.iter().map(|warning| format!("{field}: {warning}")));
        Ok(parsed.config)
    }

    /// A config or a certificate bundle, decompressed and checked against its hash.
    async fn decoded(&self, source: &Resource) -> Result<Vec<u8>> {
        let served = match source.remote() {
            Some(_) if self.network == Network::Unused => {
                return request_for(source).map(|_| Vec::new());
            }
            Some(_) => Some(self.fetch(source, MAX_CONFIG_BYTES).await?),
            None => None,
        };
        let source = source.clone();
        let decode = move || match served {
            Some(served) => source.decode(&served, MAX_CONFIG_BYTES).map_err(Error::invalid),
            None => source
                .inline(MAX_CONFIG_BYTES)
                .map(Option::unwrap_or_default)
                .map_err(Error::invalid),
        };
        let bytes = self.client.compute(decode).await?;
        if self.spend(bytes.len() as u64) { Ok(bytes) } else { Err(too_large(MAX_CONFIG_BYTES)) }
    }

    async fn file(&self, path: &str, source: &Resource) -> Result<(Resource, Bytes)> {
        let served = self.fetch(source, layer::MAX_CONTENT_BYTES).await;
        Ok((source.clone(), served.map_err(|error| error.context(format!("file {path}")))?))
    }

    /// Returns whether the build is still within its budget.
    fn spend(&self, bytes: u64) -> bool {
        let mut budget = self.budget.lock();
        budget.bytes += bytes;
        budget.bytes <= layer::MAX_CONTENT_BYTES
    }

    /// Bytes are charged as they arrive, so that parallel fetches share one bound on memory.
    /// Gives `None` if the build must wait for its turn first.
    async fn try_fetch(&self, request: &Request, limit: u64) -> Result<Option<Bytes>> {
        let reply = self.client.http.send(request.clone()).await?;
        if !reply.status().is_success() {
            return Err(reply.failure());
        }
        let length = reply.header(CONTENT_LENGTH).and_then(|length| length.parse().ok());
        if length.is_some_and(|length| length <= limit && self.allowance.needs_turn_for(length)) {
            return Ok(None);
        }
        let (mut charged, mut must_wait) = (0, false);
        let body = reply.bytes_while(limit, |length| {
            must_wait = !self.allowance.take(length);
            !must_wait && {
                charged += length;
                self.spend(length)
            }
        });
        let body = body.await;
        if !matches!(body, Ok(Some(_))) {
            self.budget.lock().bytes -= charged;
            self.allowance.give_back(charged);
        }
        match body? {
            None if !must_wait => Err(too_large(limit)),
            body => Ok(body),
        }
    }

    async fn fetch(&self, source: &Resource, limit: u64) -> Result<Bytes> {
        let request = request_for(source)?;
        let fetch = retried(|| async {
            loop {
                // Wait with no download open, since the server would time it out.
                match self.try_fetch(&request, limit).await? {
                    Some(body) => return Ok(body),
                    None => self.allowance.wait_for_turn().await,
                }
            }
        });
        fetch.await.map_err(|error| {
            let kind = match error.kind() {
                ErrorKind::Invalid => ErrorKind::Invalid,
                ErrorKind::Unavailable => ErrorKind::SourceUnavailable,
                _ => ErrorKind::SourceRefused,
            };
            let (server, path) = (server(&request.url), request.url.path());
            error.with_kind(kind).context(format!("fetching {server}{path:.200}"))
        })
    }
}

fn too_large(limit: u64) -> Error {
    let [own, total] = [limit, layer::MAX_CONTENT_BYTES].map(|bytes| bytes >> 20);
    Error::invalid(format!(
        "over the limit of {own} MiB, or of {total} MiB for all sources together"
    ))
}

pub(crate) fn request_for(source: &Resource) -> Result<Request> {
    let url = Url::parse(source.remote().unwrap_or_default())
        .map_err(|error| Error::invalid(format!("invalid source: {error}")))?;
    let plain_by_choice = match url.scheme() {
        "http" => true,
        "https" => false,
        scheme => {
            return Err(Error::invalid(format!(
                "{scheme:.20}: sources cannot be fetched; use data:, http: or https:"
            )));
        }
    };
    let mut request = Request { plain_by_choice, ..Request::new(Method::GET, url) };
    for header in &source.http_headers {
        let Some(value) = &header.value else { continue };
        let (Ok(name), Ok(mut value)) =
            (HeaderName::try_from(&header.name), HeaderValue::try_from(value.trim()))
        else {
            return Err(Error::invalid(format!(
                "httpHeaders: {:?} is not a valid header, by its name or its value",
                header.name
            )));
        };
        value.set_sensitive(true);
        request.secrets.append(name, value);
    }
    Ok(request)
}
