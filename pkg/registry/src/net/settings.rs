//! How servers are reached.

use std::{fmt, time::Duration};

use url::Url;

/// How registries and the sources of files are reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings {
    /// Each `HOST[:PORT]` that is spoken to in plain HTTP.
    pub insecure_registries: Vec<String>,
    /// The certificate authorities to trust in addition to the system's.
    pub certificate_authorities: Vec<CertificateAuthority>,
    /// `None` takes `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` from the environment.
    pub proxy: Option<Proxy>,
    /// When to give up on a server.
    pub timeouts: Timeouts,
}

/// A bundle of certificates to trust.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CertificateAuthority {
    /// The `HOST[:PORT]` that the bundle is trusted for, or `None` for all hosts.
    pub host: Option<String>,
    /// Any number of PEM certificates.
    pub pem: Vec<u8>,
}

/// Proxy settings. An empty field is unset.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Proxy {
    /// The proxy's URL for plain HTTP, and for HTTPS if `https` is unset.
    pub http: String,
    /// The proxy's URL for HTTPS.
    pub https: String,
    /// What to reach directly, separated by commas: CIDR ranges, and hosts or domains with or
    /// without a port.
    pub no_proxy: String,
}

/// Deadlines. A layer may take any time, as long as its bytes keep moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeouts {
    /// For a connection, TLS included.
    pub connect: Duration,
    /// For the next byte to be sent or received.
    pub silence: Duration,
    /// For the whole of a manifest, a token or the source of a file.
    pub document: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            silence: Duration::from_secs(30),
            document: Duration::from_secs(300),
        }
    }
}

/// Leaves out the proxies' URLs, which may hold a password.
impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("no_proxy", &self.no_proxy).finish_non_exhaustive()
    }
}

impl Settings {
    pub(crate) fn allows_plain(&self, url: &Url) -> bool {
        self.insecure_registries.iter().any(|host| names(host, url))
    }
}

/// Whether `HOST[:PORT]` is the server of `url`. No port means the scheme's own.
pub(super) fn names(host: &str, url: &Url) -> bool {
    Url::parse(&format!("{}://{host}", url.scheme()))
        .is_ok_and(|named| named.origin() == url.origin())
}
