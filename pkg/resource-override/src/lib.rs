//! Overrides new pods' requests and limits: an admission webhook, and the operator that installs it.
//!
//! [`register`] belongs in the manager, and [`add_webhook`] in the operand. [`remove_webhook`]
//! removes what the operator installed.

#![warn(missing_docs)]

mod certificate;
mod conditions;
mod names;
mod namespaced;
mod operator;
mod options;
mod watched;
mod webhook;

use machinist_runtime::{Manager, Server};

pub use self::operator::{remove_webhook, stop_manager};
pub use self::options::{InProcess, Operand, OperandKind, Options, PodNetwork, Pods, WEBHOOK_PORT};
pub use self::webhook::add_webhook;

/// Adds the controllers of ClusterResourceOverride and ResourceOverride, and the webhook itself if
/// it runs in this process.
pub async fn register(manager: &mut Manager, options: Options) -> anyhow::Result<()> {
    let context = manager.context().clone();
    let served = match &options.operand {
        Operand::InProcess(InProcess { address, tls, .. }) => {
            Some(webhook::add(manager, Server::bind(address).await?, tls)?)
        }
        Operand::Pods(_) => None,
    };
    let workers = options.workers;
    manager.add(operator::controller(&context, options, served)?);
    manager.add(namespaced::controller(&context, workers));
    Ok(())
}
