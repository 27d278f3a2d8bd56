//! The admission webhook.

mod byte_limit;
mod handler;
mod metrics;
mod review;
mod scope;
mod served;

use machinist_runtime::{Manager, Server, Stage, TlsOptions};

pub(crate) use self::served::Served;
use crate::certificate;
use crate::names::SERVING_SECRET;

const NAME: &str = "resource-override-webhook";

/// Adds the webhook alone, which is not ready until the operator has issued its certificate.
pub fn add_webhook(manager: &mut Manager, server: Server, tls: &TlsOptions) -> anyhow::Result<()> {
    let served = add(manager, server, tls)?;
    let (context, checked) = (manager.context(), served.certificate.clone());
    context.health().add_readiness("certificate", move || {
        checked
            .is_set()
            .then_some(())
            .ok_or_else(|| format!("the Secret {SERVING_SECRET} holds no certificate"))
    });
    Ok(certificate::export_expiry(context.metrics(), move || served.material())?)
}

pub(crate) fn add(
    manager: &mut Manager,
    server: Server,
    tls: &TlsOptions,
) -> anyhow::Result<Served> {
    let served = Served::follow(manager.context());
    let router = handler::router(manager.context())?;
    let server = server.with_tls(&served.certificate, tls)?;
    tracing::info!(address = %server.local_addr()?, "serving admission reviews");
    manager.add_task(NAME, Stage::Webhook, |stop| server.serve(router, stop));
    Ok(served)
}
