//! The CRDs of all kinds.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use crate::{autoscaling, config, machineconfiguration, node, observer, os_build, policy, schema};

/// The kinds whose status has `observedGeneration` and the conditions of a [`Verdict`](crate::conditions::Verdict).
const KINDS_WITH_VERDICT: [&str; 7] = [
    "ClusterResourceOverride",
    "ConfigObserver",
    "MachineConfig",
    "MachineConfigPool",
    "MachineOSConfig",
    "MachineOSPolicy",
    "ResourceOverride",
];

/// Every CRD that machinist supplies.
///
/// They are stored, since the code that derives them is several times their size.
pub fn crds() -> serde_json::Result<Vec<Value>> {
    include_str!("crds.jsonl").lines().map(serde_json::from_str).collect()
}

/// The CRDs that the Rust types give. `make generate` stores them for [`crds`].
pub fn derive_crds() -> Vec<CustomResourceDefinition> {
    let mut crds = [
        machineconfiguration::crds(),
        os_build::crds(),
        observer::crds(),
        policy::crds(),
        node::crds(),
        autoscaling::crds(),
        config::crds(),
    ]
    .concat();
    let has_verdict =
        |crd: &&mut CustomResourceDefinition| KINDS_WITH_VERDICT.contains(&&*crd.spec.names.kind);
    crds.iter_mut().filter(has_verdict).for_each(schema::start_unobserved);
    crds
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_crds_are_those_of_the_types() {
        assert!(json!(crds().unwrap()) == json!(derive_crds()), "run `make generate`");
    }
}
