//! Objects for unit tests.

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use serde_json::{from_value, json};

use crate::options::{JobOptions, Options};

pub(crate) fn config() -> MachineOSConfig {
    from_value(json!({
        "metadata": {"name": "worker", "uid": "config-uid"},
        "spec": {
            "machineConfigPool": {"name": "worker"},
            "imageBuilder": {"imageBuilderType": "Job"},
            "renderedImagePushSecret": {"name": "push"},
            "renderedImagePushSpec": "example.com/os:latest",
        },
    }))
    .unwrap()
}

/// The `number`th build of [`config`].
pub(crate) fn build(number: u8) -> MachineOSBuild {
    from_value(json!({
        "metadata": {
            "name": format!("worker-{number}"),
            "uid": format!("uid-{number}"),
            "creationTimestamp": Timestamp::from_second(number.into()).unwrap(),
            "ownerReferences": [config().controller_owner_ref(&())],
        },
        "spec": {
            "machineConfig": {"name": format!("rendered-worker-{number}")},
            "machineOSConfig": {"name": "worker"},
            "renderedImagePushSpec": format!("example.com/os:worker-{number}"),
        },
    }))
    .unwrap()
}

pub(crate) fn image(number: u8) -> String {
    format!("example.com/os@sha256:{number:064}")
}

pub(crate) fn options() -> Options {
    Options {
        insecure_registries: vec!["localhost:5000".into()],
        registry_ca: b"general".to_vec(),
        registries_conf: Vec::new(),
        proxy: Default::default(),
        reuse_image_for_file_changes: false,
        history_limit: 10,
        recheck_period: Default::default(),
        base_poll_interval: std::time::Duration::from_secs(3600),
        has_rollout_controller: false,
        workers: None,
        job: JobOptions {
            image: "example.com/buildah:1".into(),
            service_account: None,
            requests: Default::default(),
            limits: Default::default(),
            security_context: Default::default(),
            node_selector: Default::default(),
            tolerations: Vec::new(),
            deadline: std::time::Duration::from_secs(60),
        },
    }
}
