//! The TLS versions and ciphers to serve with.

use machinist_api::config::ApiServer;

use crate::engine::Config;
use crate::openshift::framework::{Hold, Input};

pub(super) const MIN_VERSION: &str = "servingInfo.minTLSVersion";
pub(super) const CIPHER_SUITES: &str = "servingInfo.cipherSuites";

pub(super) fn observe(input: &Input) -> Result<Config, Hold> {
    let tls = input.sources.api_server.get()?.map(ApiServer::tls_settings).unwrap_or_default();
    Ok(Config::default().with(MIN_VERSION, tls.min_version).with(CIPHER_SUITES, tls.cipher_suites))
}
