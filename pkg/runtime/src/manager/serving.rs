//! Starts the manager's own endpoints: the probes and the metrics.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use super::runnable::Group;
use crate::endpoints::{metrics_router, require_authorization};
use crate::{
    CacheState, ControllerContext, ManagerOptions, Server, ServingCertificate, TlsOptions, Writer,
};

/// Serves `/metrics` over TLS, to bearers of a token that may `get` that path.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SecureMetrics {
    /// A folder with `tls.crt` and `tls.key`, which are read every 10 s. Without one, the certificate is self-signed.
    pub certificate_dir: Option<PathBuf>,
    /// Limits on versions and ciphers.
    pub tls: TlsOptions,
}

pub(super) fn add_checks(context: &ControllerContext, stopping: CancellationToken) {
    let health = context.health();
    health.add_liveness("ping", || Ok(()));
    health.add_readiness("shutdown", move || {
        if stopping.is_cancelled() { Err("stopping".into()) } else { Ok(()) }
    });
    let caches = context.process.informers.statuses();
    health.add_readiness("informer-sync", move || {
        match caches.iter().find(|cache| cache.is_local() && cache.state() == CacheState::Pending) {
            Some(cache) => Err(format!("{} is not listed yet", cache.name)),
            None => Ok(()),
        }
    });
}

pub(super) async fn start(
    context: &ControllerContext,
    options: &ManagerOptions,
    http: &mut Group,
) -> anyhow::Result<()> {
    if let Some(address) = &options.health_address {
        let server = Server::bind(address).await?;
        tracing::info!(address = %server.local_addr()?, "serving health probes");
        http.spawn("the health server", server.serve(context.health().router(), http.stop.clone()));
    }
    if let Some(address) = &options.metrics_address {
        let mut server = Server::bind(address).await?;
        let mut router = metrics_router(context.metrics().clone());
        if let Some(secure) = &options.secure_metrics {
            server = server.with_tls(&certificate(context, secure, http).await?, &secure.tls)?;
            let reviewer = Writer::new(
                context.clients().unfenced_client("metrics"),
                &context.process.options.program,
            );
            router = require_authorization(router, reviewer);
        }
        tracing::info!(address = %server.local_addr()?, "serving metrics");
        http.spawn("the metrics server", server.serve(router, http.stop.clone()));
    }
    Ok(())
}

async fn certificate(
    context: &ControllerContext,
    secure: &SecureMetrics,
    http: &mut Group,
) -> anyhow::Result<ServingCertificate> {
    let certificate = ServingCertificate::new(context.metrics());
    let Some(dir) = &secure.certificate_dir else {
        return certificate.set_self_signed().map(|()| certificate);
    };
    let (chain, key) = (dir.join("tls.crt"), dir.join("tls.key"));
    certificate.load_files(&chain, &key).await?;
    let (followed, stop) = (certificate.clone(), http.stop.clone());
    http.spawn("the certificate watcher", async move {
        stop.run_until_cancelled(followed.follow_files(&chain, &key)).await;
        Ok(())
    });
    Ok(certificate)
}
