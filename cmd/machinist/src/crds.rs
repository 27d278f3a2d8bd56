//! `machinist crds`.

use anyhow::ensure;
use serde_json::Value;

/// Deleting a CRD deletes every object of its kind, so Argo CD and Flux are told not to.
const NEVER_PRUNE: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the CRDs of this API group, such as machineconfiguration.openshift.io; repeatable
    #[arg(long, value_name = "GROUP")]
    group: Vec<String>,

    /// Only the CRD of this kind, such as ConfigObserver; repeatable
    #[arg(long, value_name = "KIND")]
    kind: Vec<String>,
}

pub(crate) fn text(args: &Args) -> anyhow::Result<String> {
    let mut crds = machinist_api::crds()?;
    for crd in &mut crds {
        for (key, value) in NEVER_PRUNE {
            crd["metadata"]["annotations"][key] = value.into();
        }
    }
    let mut groups: Vec<&str> =
        crds.iter().filter_map(|crd| crd["spec"]["group"].as_str()).collect();
    groups.dedup();
    for group in &args.group {
        ensure!(
            groups.contains(&group.as_str()),
            "--group: no CRD is in {group:?}; the groups are {}",
            groups.join(", ")
        );
    }
    for kind in &args.kind {
        let is_known = crds.iter().any(|crd| crd["spec"]["names"]["kind"] == *kind);
        ensure!(is_known, "--kind: no CRD is of the kind {kind:?}");
    }
    let selects =
        |flag: &[String], value: &Value| flag.is_empty() || flag.iter().any(|it| value == it);
    let selected = (crds.iter())
        .filter(|crd| selects(&args.group, &crd["spec"]["group"]))
        .filter(|crd| selects(&args.kind, &crd["spec"]["names"]["kind"]));
    Ok(selected.map(|crd| format!("---\n{}", machinist_yaml::to_string(crd))).collect())
}
