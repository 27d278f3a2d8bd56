//! Whether a pool's latest change is finished, so that its image may go to nodes.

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
    pub(crate) build: &'a MachineOSBuild,
}

/// An image that has all that is declared. Any further edit gives a different value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FinishedChange {
    pub(crate) image: String,
    /// Of the config, the pool and the policy.
    generations: [Option<i64>; 3],
}

impl Declared<'_> {
    /// `None` while the pool is paused, refuses a MachineConfig, or has a change that is not built.
    pub(crate) fn finished_change(self) -> Option<FinishedChange> {
        let Self { config, pool, policy, build } = self;
        let status = config.status.as_ref()?;
        let is_config_ready = conditions::is_true(&status.conditions, READY)
            && status.observed_generation >= config.metadata.generation
            && !is_terminating(config);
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
        let image = config.image().filter(|_| is_finished && !pool.spec.paused)?;
        Some(FinishedChange { image: image.to_owned(), generations })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn finished_image(edit: Option<(&str, Value)>) -> Option<String> {
        let conditions = |type_| {
            let time = "2026-01-01T00:00:00Z";
            json!([{"type": type_, "status": "True", "reason": "R", "message": "", "lastTransitionTime": time}])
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
            "policy": {"metadata": metadata, "spec": {}, "status": {"observedGeneration": 2}},
            "build": {
                "metadata": metadata,
                "spec": {"machineConfig": name, "machineOSConfig": name, "renderedImagePushSpec": "os:a"},
                "status": {"conditions": conditions("Succeeded"), "digestedImagePushSpec": "os@1"},
            },
        });
        if let Some((pointer, value)) = edit {
            *all.pointer_mut(pointer).unwrap() = value;
        }
        let declared = Declared {
            config: &from_value(all["config"].take()).unwrap(),
            pool: &from_value(all["pool"].take()).unwrap(),
            policy: Some(&from_value(all["policy"].take()).unwrap()),
            build: &from_value(all["build"].take()).unwrap(),
        };
        declared.finished_change().map(|change| change.image)
    }

    #[test]
    fn only_an_image_of_all_that_is_declared_is_finished() {
        assert_eq!(finished_image(None).unwrap(), "os@1");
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
            assert_eq!(finished_image(Some((pointer, value))), None, "{pointer}");
        }
    }
}
