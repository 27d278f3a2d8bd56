//! The feature gates that concern openshift-controller-manager.

use machinist_api::config::{ClusterVersion, Feature};

use crate::engine::Config;
use crate::openshift::framework::{Hold, Input};

pub(super) const PATH: &str = "featureGates";

const GATES: [&str; 1] = ["BuildCSIVolumes"];

pub(super) fn observe(Input { sources, .. }: &Input) -> Result<Config, Hold> {
    let release = match &sources.release {
        Some(release) => Some(release.as_str()),
        None => sources.cluster_version.get()?.map(ClusterVersion::version),
    };
    let entries = sources.feature_gate.get()?.into_iter().flat_map(|g| &g.status.feature_gates);
    let mut entries = entries.filter(|entry| Some(entry.version.as_str()) == release);
    // During an upgrade the new release's entry comes late. That is no error.
    let features = entries.next().ok_or_else(Hold::default)?;

    let setting = |gate| {
        let among = |features: &[Feature]| features.iter().any(|feature| feature.name == gate);
        let enabled = among(&features.enabled);
        (enabled || among(&features.disabled)).then(|| format!("{gate}={enabled}"))
    };
    Ok(Config::default().with(PATH, GATES.into_iter().filter_map(setting).collect::<Vec<_>>()))
}
