//! The kinds from which OpenShift generates MachineConfigs, and machinist does not.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::SelectorExt;
use machinist_api::machineconfiguration::MachineConfigPool;

use super::{FileObject, Kind, Manifests};
use crate::finding::Report;

/// Each kind, and the folder of the drop-in files that can stand in for it.
const DROP_IN_FOLDERS: [(&str, &str); 2] = [
    ("KubeletConfig", "the kubelet's --config-dir"),
    ("ContainerRuntimeConfig", "/etc/crio/crio.conf.d"),
];
/// OpenShift's own pools have this label, followed by their names.
const POOL_LABEL: &str = "pools.operator.machineconfiguration.openshift.io/";

impl Manifests {
    /// Warns of each KubeletConfig and ContainerRuntimeConfig that is meant for this pool.
    pub(crate) fn warn_of_unapplied(&self, pool: &MachineConfigPool, report: &mut Report) {
        for object in self.ignored() {
            let Some((kind, folder)) =
                DROP_IN_FOLDERS.iter().find(|(kind, _)| *kind == object.kind())
            else {
                continue;
            };
            if self.may_select(object, pool) {
                let cause = format!(
                    "machinist does not apply a {kind}, so these settings will not reach the nodes; \
                     write them as a drop-in file in {folder}, with a MachineConfig"
                );
                report.warnings.push(object.finding("", cause));
            }
        }
    }

    fn may_select(&self, object: &FileObject, pool: &MachineConfigPool) -> bool {
        let name = pool.name_any();
        let written = object.value_at(&["spec", "machineConfigPoolSelector"]);
        let written: LabelSelector = serde_json::from_value(written).unwrap_or_default();
        let Ok(selector) = machinist_osconfig::parse_selector(&written) else { return true };
        let mut labels = pool.labels().clone();
        labels.entry(format!("{POOL_LABEL}{name}")).or_default();
        // A pool that is not among the objects may have any label but another pool's.
        let keys = written.match_labels.iter().flatten().map(|(key, _)| key);
        let mut keys = keys.chain(written.match_expressions.iter().flatten().map(|it| &it.key));
        selector.matches(&labels)
            || (self.get(Kind::Pool, &name).is_none()
                && !keys.any(|key| key.starts_with(POOL_LABEL)))
    }
}
