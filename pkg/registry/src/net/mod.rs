//! HTTP with this crate's rules on trust, proxies, redirects and deadlines.

mod body;
mod ecdsa;
mod pace;
mod proxy;
mod reply;
mod retry;
mod settings;
mod tls;

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header::CONTENT_LENGTH};
use tokio::sync::{Notify, Semaphore};
use url::Url;

pub(crate) use self::reply::kind_of_status;
pub use self::settings::{CertificateAuthority, Proxy, Settings, Timeouts};
pub use self::{
    body::{Body, Pipe},
    reply::{Reply, server},
    retry::{Retry, retried},
};
use self::{pace::Pace, proxy::Routes};
use crate::{
    Error, Result,
    cache::{Cache, Rendezvous},
};

const MAX_REDIRECTS: usize = 10;
const REQUESTS_PER_SERVER: usize = 32;
/// A registry may hash and move an upload before it answers. The silence timeout therefore grows by
/// one period for each this many bytes.
const BYTES_PER_SILENCE: u64 = 256 << 20;

/// Says whether this process may still write.
pub type Fence = Arc<dyn Fn() -> bool + Send + Sync>;

/// An HTTP request.
#[derive(Clone)]
pub struct Request {
    /// Its method.
    pub method: Method,
    /// The URL, before any redirect.
    pub url: Url,
    /// Headers that follow redirects.
    pub headers: HeaderMap,
    /// Headers that go to the server of `url` and to no other.
    pub secrets: HeaderMap,
    /// Its content.
    pub body: Option<Body>,
    /// Whether the user chose plain HTTP for this request, so that its hosts need not be listed as
    /// insecure.
    pub plain_by_choice: bool,
}

impl Request {
    /// A request with no headers and no content.
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            secrets: HeaderMap::new(),
            body: None,
            plain_by_choice: false,
        }
    }

    /// Sets a header.
    pub fn header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    /// Sets the content.
    pub fn body(self, body: Body) -> Self {
        Self { body: Some(body), ..self }
    }

    /// A POST with no content, which some servers refuse without a length.
    pub fn empty_post(url: Url) -> Self {
        Self::new(Method::POST, url).body(Body::Whole(Bytes::new()))
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_repeatable)
    }

    fn redirect_to(&mut self, url: Url) -> Result<()> {
        let elsewhere = url.origin() != self.url.origin();
        // The only POST with content is a login.
        let is_login =
            self.method == Method::POST && self.body.as_ref().is_some_and(|body| body.size() > 0);
        if !self.is_repeatable() || elsewhere && is_login {
            return Err(Error::refused(format!(
                "{} redirects a {} that cannot be sent again",
                server(&self.url),
                self.method
            )));
        }
        if elsewhere {
            self.secrets.clear();
        }
        self.url = url;
        Ok(())
    }
}

/// Connections made under one set of [`Settings`].
pub struct Http {
    /// The settings of the connections.
    pub settings: Settings,
    general: reqwest::Client,
    /// A client for each host that has certificate authorities of its own.
    by_host: Vec<(String, reqwest::Client)>,
    paces: Cache<String, Arc<Pace>, { 64 << 10 }>,
    slots: Rendezvous<String, Semaphore>,
    fence: Option<Fence>,
}

impl Http {
    /// Prepares to connect. No write starts while `fence` says no.
    pub fn new(settings: Settings, fence: Option<Fence>) -> Result<Self> {
        let routes = match &settings.proxy {
            Some(proxy) => Routes::new(proxy)?,
            None => Routes::from_environment(|name| std::env::var(name).ok())?,
        };
        let hosts = settings
            .certificate_authorities
            .iter()
            .filter_map(|authority| authority.host.as_deref());
        let for_host =
            |host: &str| Ok((host.to_owned(), connector(&settings, Some(host), &routes)?));
        Ok(Self {
            general: connector(&settings, None, &routes)?,
            by_host: hosts.map(for_host).collect::<Result<_>>()?,
            paces: Cache::default(),
            slots: Rendezvous::default(),
            settings,
            fence,
        })
    }

    /// Sends a request once, following redirects. Any status is a success here.
    pub async fn send(&self, mut request: Request) -> Result<Reply> {
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(&request).await?;
            if !matches!(reply.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(reply);
            }
            request.redirect_to(reply.location()?)?;
        }
        Err(Error::refused(format!(
            "{} redirects more than {MAX_REDIRECTS} times",
            server(&request.url)
        )))
    }

    async fn exchange(&self, request: &Request) -> Result<Reply> {
        let url = &request.url;
        match url.scheme() {
            "https" => {}
            "http" if request.plain_by_choice || self.settings.allows_plain(url) => {}
            "http" => {
                let host = server(url);
                return Err(Error::refused(format!(
                    "{host} is plain HTTP, and not listed with --insecure-registry"
                )));
            }
            scheme => {
                return Err(Error::refused(format!(
                    "will not follow a link with the scheme {scheme:.20}"
                )));
            }
        }
        let slots = self.slots.get(server(url), || Semaphore::new(REQUESTS_PER_SERVER));
        let _slot = slots.acquire().await.map_err(Error::unavailable)?;
        let pace = self.paces.get_or_default(server(url));
        let started = pace.turn().await;
        if !request.method.is_safe() && self.fence.as_ref().is_some_and(|may_write| !may_write()) {
            return Err(Error::refused("this process is no longer the leader"));
        }

        let timeouts = self.settings.timeouts;
        let mut patience = timeouts.silence;
        let moved = Arc::new(Notify::new());
        let mut builder = self.client(url).request(request.method.clone(), url.clone());
        builder = builder.headers(request.headers.clone()).headers(request.secrets.clone());
        if let Some(body) = request.body.clone() {
            patience *= 1 + (body.size() / BYTES_PER_SILENCE).min(20) as u32;
            builder = builder.header(CONTENT_LENGTH, body.size()).body(body.watched(moved.clone()));
        }
        // reqwest's read timeout would count the whole upload as silence.
        let mut response = pin!(builder.send());
        loop {
            tokio::select! {
                biased;
                response = &mut response => {
                    let response = response.map_err(|error| reply::network_error(url, &error))?;
                    pace.observe(started, response.status() == StatusCode::TOO_MANY_REQUESTS);
                    return Ok(Reply { response, timeouts });
                }
                () = moved.notified() => {}
                () = tokio::time::sleep(patience) => return Err(reply::silent(url, patience)),
            }
        }
    }

    fn client(&self, url: &Url) -> &reqwest::Client {
        let own = self.by_host.iter().find(|(host, _)| settings::names(host, url));
        own.map_or(&self.general, |(_, client)| client)
    }
}

/// A client that trusts the general certificate authorities, and those for `host`.
fn connector(settings: &Settings, host: Option<&str>, routes: &Routes) -> Result<reqwest::Client> {
    let mut trusted = Vec::new();
    for authority in &settings.certificate_authorities {
        if authority.host.is_none() || authority.host.as_deref() == host {
            let name = format!(
                "the certificate authority for {}",
                authority.host.as_deref().unwrap_or("all hosts")
            );
            trusted.extend(tls::parse_bundle(&authority.pem).map_err(|error| error.context(name))?);
        }
    }
    let routes = routes.clone();
    let builder = reqwest::Client::builder()
        .proxy(reqwest::Proxy::custom(move |url| routes.proxy_for(url)))
        .tls_backend_preconfigured(tls::client_config(trusted)?)
        .user_agent(concat!("machinist/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(settings.timeouts.connect)
        // Keep few idle connections: each holds the buffer of its largest download.
        .pool_max_idle_per_host(4);
    builder.build().map_err(|error| Error::invalid(error.without_url()))
}
