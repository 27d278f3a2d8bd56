//! The runtime against a real API server: as a library, and inside the binary.

mod client;
mod election;
mod endpoints;
mod informers;
mod originals;
mod relay;
mod replicas;
mod socks;

use std::time::Duration;

use machinist_runtime::{ContextOptions, ControllerContext};

const BIN: &str = env!("CARGO_BIN_EXE_machinist");

fn context(config: kube::Config, namespace: &str) -> ControllerContext {
    let mut options = ContextOptions::new("library", "1.0", namespace);
    options.watch_timeout = Duration::from_secs(4);
    options.config_namespace = "openshift-config".into();
    options.crd_label = Some(("openshift.io/operator-managed".into(), String::new()));
    ControllerContext::new(config, options).unwrap()
}
