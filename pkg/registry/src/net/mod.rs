//! HTTP with this crate's rules on trust, proxies, redirects and deadlines.

mod body;
mod reply;
mod retry;
mod settings;
mod tls;

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header::CONTENT_LENGTH};
use tokio::sync::{Notify, Semaphore};
use url::{Host, Url};

pub(crate) use self::reply::kind_of_status;
pub use self::settings::{CertificateAuthority, Proxy, Settings, Timeouts};
pub use self::{
    body::{Body, Pipe},
    reply::{Reply, server},
    retry::{Retry, retried},
};
use crate::{Error, Result, cache::Rendezvous};

const MAX_REDIRECTS: usize = 10;
const REQUESTS_PER_SERVER: usize = 32;
/// A registry may hash and move an upload before it answers, so each of these adds one more
/// period of silence.
const BYTES_PER_SILENCE: u64 = 256 << 20;

/// Says whether this process may still write.
pub type Fence = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// Headers that go to the server of `url` and to no other.
    pub secrets: HeaderMap,
    pub body: Option<Body>,
    /// The user wrote `http://`, so hosts need not be listed.
    pub plain_by_choice: bool,
}

impl Request {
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

    pub fn header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    pub fn body(self, body: Body) -> Self {
        Self { body: Some(body), ..self }
    }

    /// A POST with no content, which some servers refuse without a length.
    pub fn empty_post(url: Url) -> Self {
        Self::new(Method::POST, url).body(Body::Whole(Bytes::new()))
    }

    pub fn is_repeatable(&self) -> bool {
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
    pub settings: Settings,
    general: reqwest::Client,
    /// For the hosts that have authorities of their own.
    by_host: Vec<(String, reqwest::Client)>,
    /// For this machine, which the environment's proxy could not reach.
    local: Option<reqwest::Client>,
    slots: Rendezvous<String, Semaphore>,
    fence: Option<Fence>,
}

impl Http {
    pub fn new(settings: Settings, fence: Option<Fence>) -> Result<Self> {
        let direct = Proxy::default();
        let proxy = settings.proxy.as_ref();
        let hosts = settings
            .certificate_authorities
            .iter()
            .filter_map(|authority| authority.host.as_deref());
        let for_host = |host: &str| {
            let is_local =
                Url::parse(&format!("https://{host}")).is_ok_and(|url| is_loopback(&url));
            Ok((
                host.to_owned(),
                connector(&settings, Some(host), proxy.or(is_local.then_some(&direct)))?,
            ))
        };
        Ok(Self {
            general: connector(&settings, None, proxy)?,
            by_host: hosts.map(for_host).collect::<Result<_>>()?,
            local: proxy
                .is_none()
                .then(|| connector(&settings, None, Some(&direct)))
                .transpose()?,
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
                    return Ok(Reply { response: response.map_err(|error| reply::network_error(url, &error))?, timeouts });
                }
                () = moved.notified() => {}
                () = tokio::time::sleep(patience) => return Err(reply::silent(url, patience)),
            }
        }
    }

    fn client(&self, url: &Url) -> &reqwest::Client {
        let own = self
            .by_host
            .iter()
            .find(|(host, _)| settings::names(host, url))
            .map(|(_, client)| client);
        own.or(self.local.as_ref().filter(|_| is_loopback(url))).unwrap_or(&self.general)
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// A client that trusts what may vouch for `host`. With no `proxy`, the environment's is used.
fn connector(
    settings: &Settings,
    host: Option<&str>,
    proxy: Option<&Proxy>,
) -> Result<reqwest::Client> {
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
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(trusted)?)
        .user_agent(concat!("machinist/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(settings.timeouts.connect)
        // An idle connection keeps the buffer that its largest download grew.
        .pool_max_idle_per_host(4);
    if let Some(Proxy { http, https, no_proxy }) = proxy {
        builder = builder.no_proxy();
        let https = if https.trim().is_empty() { http } else { https };
        for (url, route) in [
            (http, reqwest::Proxy::http(http.trim())),
            (https, reqwest::Proxy::https(https.trim())),
        ] {
            if !url.trim().is_empty() {
                let route =
                    route.map_err(|_| Error::invalid("the proxy's address is not a valid URL"))?;
                builder = builder.proxy(route.no_proxy(reqwest::NoProxy::from_string(no_proxy)));
            }
        }
    }
    builder.build().map_err(|error| Error::invalid(error.without_url()))
}
