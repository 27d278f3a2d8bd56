//! The names, tags and labels of a build and of the objects that belong to it.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use machinist_api::keys::{BUILD, CONFIG, EPHEMERAL, LAYERING, POOL, PUSH_SECRET, RENDER};
use machinist_api::machineconfiguration::{
    Configuration, MachineConfig, RELEASE_VERSION_ANNOTATION,
};
use machinist_api::meta::annotation;
use machinist_api::os_build::{MachineOSBuild, MachineOSBuildSpec, MachineOSConfig};
use serde_json::json;
use sha2::{Digest, Sha256};

const MAX_LABEL: usize = 63;
const MAX_NAME: usize = 253;
/// A tag may have 128 characters, and ours need room for a suffix.
const MAX_TAG: usize = 120;

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// `name` if it fits, or else its start and a hash of all of it.
fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.to_owned();
    }
    let start = &name[..name.floor_char_boundary(limit - 17)];
    format!("{}-{}", start.trim_end_matches(['.', '-']), &sha256(name)[..16])
}

/// An object's name, shortened if need be to fit a label's value.
pub fn label_value(name: &str) -> String {
    shorten(name, MAX_LABEL)
}

/// The name of a build's Job. It must fit a label, since the Job controller copies it into one.
pub fn job(build: &str) -> String {
    shorten(&format!("build-{build}"), MAX_LABEL)
}

/// The name of one of a Job's ConfigMaps and Secrets.
pub fn input(role: &str, build: &str) -> String {
    shorten(&format!("{role}-{build}"), MAX_NAME)
}

/// The tag of the image that a Job starts from.
pub fn provisional_tag(build: &str) -> String {
    format!("{}-configs", shorten(build, MAX_TAG))
}

/// The tag that a Job pushes.
pub fn result_tag(build: &str) -> String {
    format!("{}-job", shorten(build, MAX_TAG))
}

/// A push spec without its tag.
pub fn repository(push_spec: &str) -> &str {
    push_spec.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(push_spec, |(r, _)| r)
}

/// The Jobs, pods, ConfigMaps and Secrets of builds have all of these labels.
pub const EPHEMERAL_LABELS: [&str; 4] = [EPHEMERAL, LAYERING, RENDER, POOL];

fn hashed_documents(
    config: &MachineOSConfig,
    configuration: &Configuration,
    render: &MachineConfig,
) -> [String; 3] {
    let base = json!({
        "BaseOSContainerImage": render.spec.os_image_url,
        "BaseOSExtensionsContainerImage": render.spec.base_os_extensions_container_image,
        "OSImageURL": "",
        "ReleaseVersion": annotation(render, RELEASE_VERSION_ANNOTATION).unwrap_or_default(),
    });
    [json!(configuration), json!(config.spec), base].map(|value| machinist_yaml::to_string(&value))
}

/// The build of these inputs, with the name that the Go original would give it.
pub fn target(
    config: &MachineOSConfig,
    configuration: &Configuration,
    render: &MachineConfig,
) -> MachineOSBuild {
    let owner = config.name_any();
    let hash = machinist_yaml::name_hash(hashed_documents(config, configuration, render));
    let name = shorten(&format!("{owner}-{hash}"), MAX_NAME);
    let repository = repository(&config.spec.rendered_image_push_spec);
    let spec = MachineOSBuildSpec {
        machine_config: configuration.name.as_str().into(),
        machine_os_config: owner.as_str().into(),
        rendered_image_push_spec: format!("{repository}:{}", shorten(&name, MAX_TAG)),
    };
    let labels = [
        (POOL, &config.spec.machine_config_pool.name),
        (RENDER, &configuration.name),
        (CONFIG, &owner),
    ];
    let push_secret = config.spec.rendered_image_push_secret.name.clone();

    let mut build = MachineOSBuild::new(&name, spec);
    build.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), label_value(value))));
    build.annotations_mut().insert(PUSH_SECRET.to_owned(), push_secret);
    build.finalizers_mut().push("foregroundDeletion".to_owned());
    build.owner_references_mut().extend(config.controller_owner_ref(&()));
    build
}

/// The `number`th build of the spec and render whose first build is `first`, counted from 1.
pub fn further(first: &MachineOSBuild, number: u32) -> MachineOSBuild {
    let name = further_name(&first.name_any(), number);
    let repository = repository(&first.spec.rendered_image_push_spec);
    let mut build = first.clone();
    build.spec.rendered_image_push_spec = format!("{repository}:{}", shorten(&name, MAX_TAG));
    build.metadata.name = Some(name);
    build
}

fn further_name(first: &str, number: u32) -> String {
    match number {
        0 | 1 => first.to_owned(),
        _ => format!("{}-{number}", shorten(first, MAX_NAME - "-4294967295".len())),
    }
}

/// The number that [`further`] gave to the build `name`, if it is of the same spec and render as
/// the build `first`.
pub fn number(first: &str, name: &str) -> Option<u32> {
    let suffix = name.rsplit('-').next().and_then(|suffix| suffix.parse().ok());
    [Some(1), suffix].into_iter().flatten().find(|number| further_name(first, *number) == name)
}

/// The labels of a build's Job, pods and inputs.
pub fn ephemeral_labels(build: &MachineOSBuild, pool: &str) -> BTreeMap<String, String> {
    let labels = [
        (POOL, pool),
        (RENDER, &build.spec.machine_config.name),
        (CONFIG, &build.spec.machine_os_config.name),
        (BUILD, &build.name_any()),
        (EPHEMERAL, ""),
        (LAYERING, ""),
    ];
    labels.map(|(key, value)| (key.to_owned(), label_value(value))).into()
}

#[cfg(test)]
mod tests {
    use machinist_api::machineconfiguration::MachineConfigPool;
    use proptest::prelude::*;
    use serde_json::{Value, from_value};

    use super::*;

    #[test]
    fn builds_are_named_as_the_go_original_names_them() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../test/data/build-names");
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let cases: Vec<_> = paths.filter(|path| path.extension().unwrap() == "json").collect();
        assert!(cases.len() >= 4);
        for path in cases {
            let case: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            let input = |key: &str| case["input"][key].clone();
            let config = from_value(input("machineOSConfig")).unwrap();
            let pool: MachineConfigPool = from_value(input("machineConfigPool")).unwrap();
            let render = from_value(input("machineConfig")).unwrap();

            let build = target(&config, &pool.spec.configuration, &render);
            let actual = json!({
                "name": build.name_any(),
                "labels": build.labels(),
                "annotations": build.annotations(),
                "finalizers": build.finalizers(),
                "spec": build.spec,
                "hashedDocuments": hashed_documents(&config, &pool.spec.configuration, &render),
            });
            assert_eq!(actual, case["expected"], "{}", path.display());
        }
    }

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        assert_eq!(repository("localhost:5000/os"), "localhost:5000/os");
        assert_eq!(repository("localhost:5000/os:v1"), "localhost:5000/os");
        assert_eq!(repository("[::1]:5000/a/b/c:v1"), "[::1]:5000/a/b/c");
    }

    proptest! {
        #[test]
        fn long_names_stay_valid_and_distinct(pool in "[a-z]([.-]?[a-z0-9]){0,110}") {
            let [a, b] = ["a", "b"].map(|digit| format!("{pool}-{}", digit.repeat(32)));
            prop_assert_ne!(job(&a), job(&b));
            for n in [1, 2, u32::MAX] {
                let name = further_name(&a, n);
                prop_assert_eq!((number(&a, &name), number(&b, &name)), (Some(n), None));
                prop_assert!(n == 1 || name.len() <= MAX_NAME);
            }
            prop_assert_ne!(result_tag(&a), result_tag(&b));
            prop_assert!(job(&a).len() <= 63 && !job(&a).contains(".-"));
            prop_assert!(provisional_tag(&a).len() <= 128);
        }
    }
}
