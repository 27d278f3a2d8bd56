//! Objects for unit tests.

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use serde_json::{from_value, json};

use crate::state::{self, News};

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

fn after(mut build: MachineOSBuild, news: News) -> MachineOSBuild {
    build.status = state::advance(&build, &news, None, Timestamp::UNIX_EPOCH);
    build
}

pub(crate) fn succeeded(number: u8) -> MachineOSBuild {
    after(build(number), News::Built { image: image(number), warnings: Vec::new() })
}

pub(crate) fn failed(number: u8) -> MachineOSBuild {
    after(build(number), News::Failed { cause: "no".into() })
}
