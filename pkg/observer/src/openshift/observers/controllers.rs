//! Which of openshift-controller-manager's controllers run, given the cluster's capabilities.

use serde_json::json;

use crate::engine::Config;
use crate::openshift::framework::{Hold, Input};

pub(super) const PATH: &str = "controllers";

pub(super) const BUILD: &str = "Build";
const DEPLOYMENT_CONFIG: &str = "DeploymentConfig";
const IMAGE_REGISTRY: &str = "ImageRegistry";

enum Runs {
    Always,
    Never,
    With(&'static str),
}
use Runs::{Always, Never, With};

/// In the order of the output.
const CONTROLLERS: [(&str, Runs); 21] = [
    ("build", With(BUILD)),
    ("build-config-change", With(BUILD)),
    ("builder-rolebindings", With(BUILD)),
    ("builder-serviceaccount", With(BUILD)),
    ("default-rolebindings", Never),
    ("deployer", With(DEPLOYMENT_CONFIG)),
    ("deployer-rolebindings", With(DEPLOYMENT_CONFIG)),
    ("deployer-serviceaccount", With(DEPLOYMENT_CONFIG)),
    ("deploymentconfig", With(DEPLOYMENT_CONFIG)),
    ("image-import", Always),
    ("image-puller-rolebindings", With(IMAGE_REGISTRY)),
    ("image-signature-import", Always),
    ("image-trigger", Always),
    ("ingress-ip", Always),
    ("ingress-to-route", Always),
    ("origin-namespace", Always),
    ("serviceaccount", Always),
    ("serviceaccount-pull-secrets", With(IMAGE_REGISTRY)),
    ("templateinstance", Always),
    ("templateinstancefinalizer", Always),
    ("unidling", Always),
];

pub(super) fn observe(input: &Input) -> Result<Config, Hold> {
    let hold = |errors| Hold { errors, fallback: Config::default().with(PATH, json!([])) };
    let broken = |error| hold(vec![error]);
    let Some(cluster) = input.sources.cluster_version.get().map_err(broken)? else {
        let unknown = |name| format!(r#"capability {name}: ClusterVersion "version" not found"#);
        return Err(hold([BUILD, DEPLOYMENT_CONFIG, IMAGE_REGISTRY].map(unknown).into()));
    };
    // An operator that has not reported yet has not removed the registry.
    let registry = input.sources.registry_operator.get().map_err(broken)?;
    let registry_removed = registry
        .and_then(|operator| operator.status.conditions.first())
        .is_some_and(|condition| condition.reason == "Removed");

    let entries = CONTROLLERS.map(|(name, runs)| {
        let enabled = match runs {
            Always => true,
            Never => false,
            With(IMAGE_REGISTRY) if registry_removed => false,
            With(capability) => cluster.has_capability(capability),
        };
        format!("{}openshift.io/{name}", if enabled { "" } else { "-" })
    });
    Ok(Config::default().with(PATH, entries.as_slice()))
}
