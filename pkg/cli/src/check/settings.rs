//! What the build controller refuses of a pool's settings, before it writes a config layer.

use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigSpec};
use machinist_api::os_build::MachineOSConfig;
use machinist_ignition::Credential;
use machinist_image::Reference;
use machinist_osconfig::{build_names, check_containerfile, selected_architecture};

use crate::finding::{Finding, Report};
use crate::input::{Kind, Manifest};
use crate::pools::Pools;
use crate::target::Target;

pub(super) fn check(pools: &Pools, target: &Target, report: &mut Report) {
    check_render(pools, target, report);
    super::rollout::check(pools, target, report);
    let architecture = selected_architecture(&target.pool);
    let pool = target.pool.name_any();
    if let (Some(config), Some(manifest)) = (&target.os_config, pools.manifests.os_config_of(&pool))
    {
        check_os_config(config, manifest, architecture, report);
        if !target.allowed_secrets().is_some_and(|it| it.contains(Credential::CONTAINERFILE)) {
            refuse_secrets(config, manifest, report);
        }
    }
    if let (Some(policy), Some(manifest)) =
        (&target.policy, pools.manifests.get(Kind::Policy, &pool))
    {
        if let (Some(allowed), Some(wanted)) = (&policy.spec.architectures, architecture)
            && !allowed.iter().any(|name| name == wanted)
        {
            let cause = format!("lacks {wanted}, which is the architecture of the pool's nodes");
            report.errors.push(manifest.finding("spec.architectures", cause));
        }
        let pin = policy.spec.pin.as_ref().and_then(|pin| pin.parse::<Reference>().err());
        report.errors.extend(pin.map(|cause| manifest.finding("spec.pin", cause)));
    }
}

fn check_render(pools: &Pools, target: &Target, report: &mut Report) {
    let inputs = pools.inputs(&target.pool);
    let rendered = &target.rendered.spec;
    // A value that no MachineConfig has is the ControllerConfig's, or else the flag's.
    let finding =
        |get: fn(&MachineConfigSpec) -> &String, [field, default]: [&str; 2], cause: String| {
            let has_it = |input: &&&MachineConfig| get(&input.spec) == get(rendered);
            let input = inputs.iter().rfind(has_it).map(|input| input.name_any());
            let input = input.and_then(|name| pools.manifests.get(Kind::MachineConfig, &name));
            let defaults = pools.manifests.get(Kind::ControllerConfig, ControllerConfig::NAME);
            match (input, defaults.filter(|it| it.value()["spec"][default] == **get(rendered))) {
                (Some(input), _) => input.finding(&format!("spec.{field}"), cause),
                (None, Some(defaults)) => defaults.finding(&format!("spec.{default}"), cause),
                (None, None) => Finding::new(format!("--base-image: {cause}")),
            }
        };
    let malformed = |image: &str| match image {
        "" => None,
        image => image.parse::<Reference>().err().map(|cause| cause.to_string()),
    };
    if let Some(cause) = malformed(&rendered.os_image_url) {
        let fields = ["osImageURL", "baseOSContainerImage"];
        report.errors.push(finding(|spec| &spec.os_image_url, fields, cause));
    }
    let architecture = target.architectures().into_iter().max_by_key(|name| *name == "arm64");
    let foundation = target.foundation_inputs(architecture.unwrap_or_default());
    if let Some(cause) = malformed(&foundation.extensions_image) {
        let fields = ["baseOSExtensionsContainerImage"; 2];
        report.errors.push(finding(|spec| &spec.base_os_extensions_container_image, fields, cause));
    }
    if let Err(cause) = foundation.check_kernel_type() {
        report.errors.push(finding(|spec| &spec.kernel_type, ["kernelType"; 2], cause));
    }
}

fn check_os_config(
    config: &MachineOSConfig,
    manifest: &Manifest,
    architecture: Option<&str>,
    report: &mut Report,
) {
    if let Err(cause) =
        build_names::repository(&config.spec.rendered_image_push_spec).parse::<Reference>()
    {
        report.errors.push(manifest.finding("spec.renderedImagePushSpec", cause));
    }
    if let Some(seed) = config.annotations().get(keys::PRE_BUILT).filter(|seed| !seed.is_empty())
        && !seed.parse::<Reference>().is_ok_and(|image| image.digest().is_some())
    {
        let field = format!("metadata.annotations.{}", keys::PRE_BUILT);
        report.errors.push(manifest.finding(&field, "must be a reference by digest"));
    }
    for (index, entry) in config.spec.container_file.iter().flatten().enumerate() {
        let field = format!("spec.containerFile[{index}].content");
        let invalid = check_containerfile(&entry.content).err();
        report.errors.extend(invalid.map(|cause| manifest.finding(&field, cause)));
    }
    let ignored =
        architecture.and_then(|it| machinist_osconfig::ignored_containerfiles(&config.spec, it));
    report.warnings.extend(ignored.map(|cause| Finding {
        place: manifest.place("spec.containerFile"),
        ..manifest.finding("", cause)
    }));
}

fn refuse_secrets(config: &MachineOSConfig, manifest: &Manifest, report: &mut Report) {
    for (index, entry) in config.spec.container_file.iter().flatten().enumerate() {
        if let Some(credential) = Credential::find(&entry.content) {
            let field = format!("spec.containerFile[{index}].content");
            let cause = credential.refusal(Credential::CONTAINERFILE);
            report.errors.push(manifest.finding(&field, cause));
        }
    }
}
