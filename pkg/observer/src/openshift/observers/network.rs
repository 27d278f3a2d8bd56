//! The range from which Services get external addresses.

use std::net::IpAddr;

use crate::engine::Config;
use crate::openshift::framework::{Hold, Input};

pub(super) const CIDR: &str = "ingress.ingressIPNetworkCIDR";

const WARNING: &str = "GetExternalIPAutoAssignCIDRsFailed";
const FIELD: &str = r#"Network "cluster": spec.externalIP.autoAssignCIDRs"#;

pub(super) fn observe(input: &Input) -> Result<Config, Hold> {
    let network = input.sources.network.get()?;
    if network.is_none() {
        input.warn(WARNING, r#"Network "cluster" not found"#.into());
    }
    let external_ip = network.and_then(|network| network.spec.external_ip.as_ref());
    let cidrs = external_ip.map_or(&[][..], |external_ip| &external_ip.auto_assign_cidrs);

    if let Some(invalid) = cidrs.iter().find(|cidr| !is_cidr(cidr)) {
        let error = format!("{FIELD}: invalid CIDR address: {invalid}");
        input.warn(WARNING, error.clone());
        return Err(error.into());
    }
    match cidrs {
        [] => Ok(Config::default().with(CIDR, "")),
        [cidr] => Ok(Config::default().with(CIDR, cidr.as_str())),
        _ => Err(format!("{FIELD} has {} entries: only one CIDR is supported", cidrs.len()).into()),
    }
}

/// Whether Go's `net.ParseCIDR`, which reads the result, accepts the text.
fn is_cidr(text: &str) -> bool {
    let Some((address, length)) = text.split_once('/') else { return false };
    match (address.parse::<IpAddr>(), length.parse::<u8>()) {
        (Ok(address), Ok(bits)) if !length.starts_with('+') => {
            bits <= if address.is_ipv4() { 32 } else { 128 }
        }
        _ => false,
    }
}
