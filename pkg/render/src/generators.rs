//! Waits for OpenShift's controllers that generate MachineConfigs. A render made while such a
//! controller is working would hold only part of its output.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, SelectorExt};
use kube::{Resource, ResourceExt};
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_osconfig::parse_selector;
use machinist_runtime::{Factory, Informer};
use serde::Deserialize;

const KINDS: [&str; 2] = ["KubeletConfig", "ContainerRuntimeConfig"];

pub(crate) struct Generators([Informer<DynamicObject>; 2]);

impl Generators {
    pub(crate) fn new(factory: &Factory) -> Self {
        Self(KINDS.map(|kind| {
            let kind = GroupVersionKind::gvk(&MachineConfig::group(&()), "v1", kind);
            factory.informer_with(&ApiResource::from_gvk(&kind))
        }))
    }

    pub(crate) fn informers(&self) -> &[Informer<DynamicObject>] {
        &self.0
    }

    /// The kind and name of an object whose MachineConfigs for this pool are not all written yet.
    pub(crate) fn awaited(
        &self,
        pool: &MachineConfigPool,
        controller_config: Option<&ControllerConfig>,
    ) -> Option<String> {
        if controller_config.is_some_and(has_unfinished_templates) {
            return Some(format!("ControllerConfig {}", ControllerConfig::NAME));
        }
        KINDS.iter().zip(&self.0).find_map(|(kind, informer)| {
            let object = informer.list().into_iter().find(|object| is_pending(object, pool))?;
            Some(format!("{kind} {}", object.name_any()))
        })
    }
}

/// Whether the template controller is still working. With no status, there is no such controller.
fn has_unfinished_templates(config: &ControllerConfig) -> bool {
    let Some(status) = config.status.as_ref().filter(|status| **status != Default::default())
    else {
        return false;
    };
    let is = |type_| status.conditions.iter().any(|c| c.type_ == type_ && c.is_true());
    config.metadata.generation != Some(status.observed_generation)
        || !is("TemplateControllerCompleted")
        || is("TemplateControllerRunning")
        || is("TemplateControllerFailing")
}

fn is_pending(object: &DynamicObject, pool: &MachineConfigPool) -> bool {
    let selector = LabelSelector::deserialize(&object.data["spec"]["machineConfigPoolSelector"]);
    let selector = selector.ok().and_then(|written| parse_selector(&written).ok());
    let status = &object.data["status"];
    let latest = status["conditions"].as_array().and_then(|conditions| conditions.last());
    let has_succeeded = status["observedGeneration"].as_i64() == object.metadata.generation
        && latest.is_some_and(|latest| {
            latest["type"] == "Success"
                || (latest["type"] == "Accepted" && latest["status"] == "True")
        });
    !has_succeeded && selector.is_some_and(|selector| selector.matches(pool.labels()))
}
