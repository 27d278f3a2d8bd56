//! Where the cluster's registry is, and which images run builds and deployments.

use crate::engine::Config;
use crate::openshift::framework::{Hold, Input};

pub(super) const INTERNAL_HOSTNAME: &str = "dockerPullSecret.internalRegistryHostname";
pub(super) const EXTERNAL_HOSTNAMES: &str = "dockerPullSecret.registryURLs";
pub(super) const BUILDER: &str = "build.imageTemplateFormat.format";
pub(super) const DEPLOYER: &str = "deployer.imageTemplateFormat.format";

pub(super) fn internal_hostname(input: &Input) -> Result<Config, Hold> {
    let status = input.sources.image.get()?.and_then(|image| image.status.as_ref());
    let hostname = status.map(|status| status.internal_registry_hostname.as_str());
    Ok(Config::default().with_non_empty(INTERNAL_HOSTNAME, hostname))
}

pub(super) fn external_hostnames(input: &Input) -> Result<Config, Hold> {
    let status = input.sources.image.get()?.and_then(|image| image.status.as_ref());
    let hostnames = status.map(|status| status.external_registry_hostnames.as_slice());
    Ok(Config::default().with_non_empty(EXTERNAL_HOSTNAMES, hostnames))
}

pub(super) fn builder_and_deployer(input: &Input) -> Result<Config, Hold> {
    let images = input.sources.images.get()?;
    let image = |key| images.and_then(|images| images.data.get(key)).map(String::as_str);
    Ok(Config::default()
        .with_non_empty(BUILDER, image("builderImage"))
        .with_non_empty(DEPLOYER, image("deployerImage")))
}
