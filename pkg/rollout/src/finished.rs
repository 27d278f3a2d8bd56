//! Which image may go to a pool's nodes: its pin, or else that of a finished change.

use machinist_api::conditions::{self, READY};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::meta::is_terminating;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;

/// The objects that say what a pool should run.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    pub(crate) config: &'a MachineOSConfig,
    pub(crate) pool: &'a MachineConfigPool,
    pub(crate) policy: Option<&'a MachineOSPolicy>,
    /// The build that the config's status names.
    pub(crate) build: Option<&'a MachineOSBuild>,
}

/// The pinned image, or else one that has all that is declared. Any further edit that bears on it
/// gives a different value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FinishedChange {
    pub(crate) image: String,
    pub(crate) is_pinned: bool,
    /// Of the config, the pool and the policy.
    pub(crate) generations: [Option<i64>; 3],
}

impl Declared<'_> {
    /// `None` while the pool is paused, or its pin has not passed its checks. Without a pin, also
    /// while the pool refuses a MachineConfig, or has a change that is not built.
    pub(crate) fn finished_change(self) -> Option<FinishedChange> {
        self.change().filter(|_| !self.pool.spec.paused)
    }

    /// As [`Self::finished_change`], whether or not the pool is paused.
    pub(crate) fn change(self) -> Option<FinishedChange> {
        if is_terminating(self.config) {
            return None;
        }
        let Some((policy, pin)) = self.policy.and_then(|it| Some((it, it.spec.pin.clone()?)))
        else {
            return self.built_change();
        };
        let has_passed = policy.pin_condition().is_some_and(|it| it.status == "True");
        let generations = [None, None, policy.metadata.generation];
        has_passed.then_some(FinishedChange { image: pin, is_pinned: true, generations })
    }

    fn built_change(self) -> Option<FinishedChange> {
        let Self { config, pool, policy, build } = self;
        let (status, build) = (config.status.as_ref()?, build?);
        let is_config_ready = conditions::is_true(&status.conditions, READY)
            && status.observed_generation >= config.metadata.generation;
        let is_policy_seen = policy.is_none_or(|policy| {
            policy.status.as_ref().and_then(|it| it.observed_generation)
                == policy.metadata.generation
        });
        // The config is still ready for a moment after the pool has a new render.
        let is_of_render = build.spec.machine_config.name == pool.spec.configuration.name
            && build.image() == config.image();
        let is_finished = is_config_ready && is_policy_seen && is_of_render && pool.is_ready();
        let generation = policy.and_then(|policy| policy.metadata.generation);
        let generations = [config.metadata.generation, pool.metadata.generation, generation];
        let image = config.image()?.to_owned();
        is_finished.then_some(FinishedChange { image, is_pinned: false, generations })
    }
}

#[cfg(test)]
mod tests {
    use machinist_api::policy::PINNED;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn finished_image(edits: &[(&str, Value)]) -> Option<String> {
        let conditions = |type_| {
            let time = "2026-01-01T00:00:00Z";
            json!([{"type": type_, "status": "True", "reason": "R", "message": "", "lastTransitionTime": time, "observedGeneration": 2}])
        };
        let (name, metadata) = (
            json!({"name": "a"}),
            json!({"name": "a", "generation": 2, "deletionTimestamp": null}),
        );
        let mut all = json!({
            "config": {
                "metadata": metadata,
                "spec": {
                    "machineConfigPool": name, "imageBuilder": {"imageBuilderType": "Job"},
                    "renderedImagePushSecret": name, "renderedImagePushSpec": "os",
                },
                "status": {"observedGeneration": 2, "conditions": conditions(READY), "currentImagePullSpec": "os@1"},
            },
            "pool": {
                "metadata": metadata,
                "spec": {"configuration": name, "paused": false},
                "status": {"observedGeneration": 2, "conditions": conditions(READY)},
            },
            "policy": {"metadata": metadata, "spec": {"pin": null}, "status": {"observedGeneration": 2, "conditions": conditions(PINNED)}},
            "build": {
                "metadata": metadata,
                "spec": {"machineConfig": name, "machineOSConfig": name, "renderedImagePushSpec": "os:a"},
                "status": {"conditions": conditions("Succeeded"), "digestedImagePushSpec": "os@1"},
            },
        });
        for (pointer, value) in edits {
            *all.pointer_mut(pointer).unwrap() = value.clone();
        }
        let build: Option<MachineOSBuild> = from_value(all["build"].take()).unwrap();
        let declared = Declared {
            config: &from_value(all["config"].take()).unwrap(),
            pool: &from_value(all["pool"].take()).unwrap(),
            policy: Some(&from_value(all["policy"].take()).unwrap()),
            build: build.as_ref(),
        };
        declared.finished_change().map(|change| change.image)
    }

    #[test]
    fn only_an_image_of_all_that_is_declared_is_finished() {
        assert_eq!(finished_image(&[]).unwrap(), "os@1");
        for (pointer, value) in [
            ("/config/status/conditions/0/status", json!("False")),
            ("/config/metadata/generation", json!(3)),
            ("/config/metadata/deletionTimestamp", json!("2026-01-01T00:00:00Z")),
            ("/pool/status/conditions/0/status", json!("False")),
            ("/pool/metadata/generation", json!(3)),
            ("/pool/spec/configuration/name", json!("newer")),
            ("/pool/spec/paused", json!(true)),
            ("/policy/metadata/generation", json!(3)),
            ("/build/status/digestedImagePushSpec", json!("os@2")),
        ] {
            assert_eq!(finished_image(&[(pointer, value)]), None, "{pointer}");
        }
    }

    #[test]
    fn a_pin_counts_whatever_the_build_does_and_a_refused_pin_holds_every_image_back() {
        for (pointer, value, expected) in [
            ("/config/status/conditions/0/status", json!("False"), Some("os@0")),
            ("/config/status", json!(null), Some("os@0")),
            ("/pool/status/conditions/0/status", json!("False"), Some("os@0")),
            ("/build", json!(null), Some("os@0")),
            ("/pool/spec/paused", json!(true), None),
            ("/policy/metadata/generation", json!(3), None),
            ("/policy/status/conditions/0/status", json!("False"), None),
            ("/policy/status/conditions/0/status", json!("Unknown"), None),
        ] {
            let image = finished_image(&[("/policy/spec/pin", json!("os@0")), (pointer, value)]);
            assert_eq!(image.as_deref(), expected, "{pointer}");
        }
    }
}
