//! Serving certificates that can be replaced while a server runs.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use parking_lot::RwLock;
use prometheus::IntCounter;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};

use crate::Metrics;

const FILE_POLL: Duration = Duration::from_secs(10);

/// The certificate that a [`Server`](crate::Server) presents. Clones share it. While it is empty, handshakes fail.
#[derive(Clone)]
pub struct ServingCertificate {
    current: Arc<RwLock<Option<Arc<CertifiedKey>>>>,
    reads: IntCounter,
    errors: IntCounter,
}

impl ServingCertificate {
    /// An empty holder, which counts its loads in the `certwatcher_*` metrics.
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            current: Arc::default(),
            reads: metrics.builtin.certificate_reads.clone(),
            errors: metrics.builtin.certificate_errors.clone(),
        }
    }

    /// Replaces the certificate. If the new one is unusable, or does not match its key, the old one stays.
    pub fn set_pem(&self, chain: &[u8], key: &[u8]) -> anyhow::Result<()> {
        self.install(parse(chain, key))
    }

    /// Whether there is a certificate to present.
    pub fn is_set(&self) -> bool {
        self.current.read().is_some()
    }

    /// Replaces the certificate by the one in these PEM files.
    pub async fn load_files(&self, chain: &Path, key: &Path) -> anyhow::Result<()> {
        let read = async { parse(&tokio::fs::read(chain).await?, &tokio::fs::read(key).await?) };
        self.install(
            read.await
                .with_context(|| format!("cannot load {} and {}", chain.display(), key.display())),
        )
    }

    /// Reads the files again every 10 s, for ever.
    pub async fn follow_files(&self, chain: &Path, key: &Path) {
        loop {
            tokio::time::sleep(FILE_POLL).await;
            if let Err(error) = self.load_files(chain, key).await {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "keeping the last serving certificate"
                );
            }
        }
    }

    pub(crate) fn set_self_signed(&self) -> anyhow::Result<()> {
        let issued =
            rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        self.set_pem(issued.cert.pem().as_bytes(), issued.signing_key.serialize_pem().as_bytes())
    }

    fn install(&self, loaded: anyhow::Result<CertifiedKey>) -> anyhow::Result<()> {
        self.reads.inc();
        *self.current.write() = Some(Arc::new(loaded.inspect_err(|_| self.errors.inc())?));
        Ok(())
    }
}

#[expect(
    deprecated,
    reason = "kube brings ring, and a second provider would double the crypto code"
)]
fn default_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn parse(chain: &[u8], key: &[u8]) -> anyhow::Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<_, _>>()
        .context("the certificate is not PEM")?;
    // The parser's error would quote a line of the key.
    let key =
        PrivateKeyDer::from_pem_slice(key).ok().context("the key is not a PEM private key")?;
    CertifiedKey::from_der(chain, key, &default_provider())
        .context("the certificate and the key do not go together")
}

impl fmt::Debug for ServingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServingCertificate").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}

/// Limits on a server's TLS, in the terms of Kubernetes' flags. The default allows TLS 1.2 and 1.3.
#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    only_tls13: bool,
    cipher_suites: Vec<String>,
}

impl TlsOptions {
    /// `min_version` is empty or `VersionTLS10` to `VersionTLS13`; nothing below 1.2 is ever spoken.
    /// `cipher_suites` are IANA names. As in Go, they limit TLS 1.2 only, and an empty list allows all.
    pub fn new(min_version: &str, cipher_suites: &[String]) -> anyhow::Result<Self> {
        let only_tls13 = match min_version {
            "" | "VersionTLS10" | "VersionTLS11" | "VersionTLS12" => false,
            "VersionTLS13" => true,
            other => bail!("unknown TLS version {other:?}: use VersionTLS12 or VersionTLS13"),
        };
        Ok(Self { only_tls13, cipher_suites: cipher_suites.to_vec() })
    }

    pub(super) fn server_config(
        &self,
        certificate: &ServingCertificate,
    ) -> anyhow::Result<ServerConfig> {
        let mut provider = default_provider();
        provider.cipher_suites.retain(|suite| {
            let listed =
                self.cipher_suites.iter().any(|name| Some(name.as_str()) == suite.suite().as_str());
            listed || self.cipher_suites.is_empty() || suite.tls13().is_some()
        });
        let versions: &[_] = if self.only_tls13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(versions)?;
        Ok(builder.with_no_client_auth().with_cert_resolver(Arc::new(certificate.clone())))
    }
}
