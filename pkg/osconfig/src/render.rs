//! From a pool and MachineConfigs to the rendered MachineConfig.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use machinist_api::machineconfiguration::{
    Configuration, ControllerConfig, GENERATED_BY_ANNOTATION, MachineConfig, MachineConfigPool,
    MachineConfigSpec, OS_IMAGE_OVERRIDDEN_ANNOTATION, RELEASE_VERSION_ANNOTATION, RawConfig,
    Source,
};
use machinist_ignition::{self as ignition, Config, FieldPath};

use crate::provenance::Inputs;
use crate::{Diagnostic, RenderError, doubtful_modes, input, irreconcilable, select};

/// The most JSON that a rendered MachineConfig may take: what etcd stores by default.
pub const MAX_RENDERED_BYTES: usize = 1_572_864;

const GENERATED_BY: &str = concat!("machinist-", env!("CARGO_PKG_VERSION"));

/// The values that a render uses if no MachineConfig sets them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    os_image: String,
    extensions_image: String,
    release_version: String,
}

impl Defaults {
    /// The ControllerConfig's defaults, with `base_image` if that names no base image.
    pub fn new(controller_config: Option<&ControllerConfig>, base_image: Option<&str>) -> Self {
        let mut defaults = controller_config.map_or_else(Self::default, |config| Self {
            os_image: config.spec.base_os_container_image.clone(),
            extensions_image: config.spec.base_os_extensions_container_image.clone(),
            release_version: (config.annotations().get(RELEASE_VERSION_ANNOTATION).cloned())
                .unwrap_or_default(),
        });
        if defaults.os_image.is_empty() {
            defaults.os_image = base_image.unwrap_or_default().to_owned();
        }
        defaults
    }
}

/// A successful render.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// The object to store. It has an owner if the pool has a UID.
    pub machine_config: MachineConfig,
    /// The pool's new `spec.configuration`.
    pub configuration: Configuration,
    /// The keys that were ignored.
    pub warnings: Vec<Diagnostic>,
}

/// Selects, validates, merges and names.
///
/// If `machine_configs` holds the render that the pool's `spec.configuration` names, changes from
/// it that installed machines cannot follow are refused.
pub fn render<'a>(
    pool: &MachineConfigPool,
    machine_configs: impl IntoIterator<Item = &'a MachineConfig>,
    defaults: &Defaults,
) -> Result<Rendered, RenderError> {
    let all: Vec<_> = machine_configs.into_iter().collect();
    let current_name = Some(&pool.spec.configuration.name);
    let current = all.iter().copied().find(|config| config.metadata.name.as_ref() == current_name);
    let inputs = select(pool, all)?;
    if inputs.is_empty() {
        return Err(Diagnostic::in_spec("machineConfigSelector", "no MachineConfig matches").into());
    }

    let mut found = RenderError { errors: Vec::new(), warnings: Vec::new() };
    let mut configs = Vec::with_capacity(inputs.len());
    let mut doubtful = Vec::new();
    for (position, &machine_config) in inputs.iter().enumerate() {
        if machine_config.labels().is_empty() {
            let path = FieldPath::default().join("metadata").join("labels");
            let problem =
                Diagnostic::general("the pool selects this object only because it has none");
            found.errors.push(Diagnostic { path, ..problem }.of(machine_config));
        }
        // The first input is what the others merge over, even if it has no config.
        let (config, modes) = input::read(machine_config, &mut found);
        configs.extend(config.or_else(|| (position == 0).then(Config::default)));
        if !modes.is_empty() {
            doubtful.push((machine_config, modes));
        }
    }
    let config = merge_configs(configs);
    if !doubtful.is_empty() {
        let unchanged =
            current.map(|it| doubtful_modes::unchanged(&config, it)).unwrap_or_default();
        for (input, modes) in doubtful {
            doubtful_modes::report(input, modes, &unchanged, &mut found);
        }
    }
    if !found.errors.is_empty() {
        return Err(found);
    }

    let mut spec = merge_settings(&inputs, defaults);
    found.errors = contradictions(pool, &inputs, &config, &spec, defaults);
    // Naming a render takes ten times its size, so one that cannot fit is refused first.
    if inputs.iter().map(|input| config_bytes(input)).sum::<usize>() > MAX_RENDERED_BYTES
        && let Some(too_large) = check_size(&config, &inputs)
    {
        found.errors.push(too_large);
        return Err(found);
    }
    let hash = encode(&config, &mut spec).map_err(Diagnostic::general)?;
    let name = format!("rendered-{}-{hash}", pool.name_any());
    // An unchanged name means an unchanged spec, even if someone has edited the stored render.
    if let Some(current) = current
        && name != pool.spec.configuration.name
    {
        found.errors.extend(irreconcilable::changes(current, &config, &inputs));
    }
    let machine_config = object(pool, &name, spec, defaults);
    found.errors.extend(check_size(&machine_config, &inputs));
    if !found.errors.is_empty() {
        return Err(found);
    }

    let reference = |input: &&MachineConfig| Source {
        api_version: MachineConfig::api_version(&()).into_owned(),
        kind: MachineConfig::kind(&()).into_owned(),
        name: input.name_any(),
    };
    let configuration = Configuration { name, source: inputs.iter().map(reference).collect() };
    Ok(Rendered { machine_config, configuration, warnings: found.warnings })
}

fn merge_configs(configs: Vec<Config>) -> Config {
    let mut config = ignition::merge(configs);
    // A file with no source has nothing to overwrite with: it is made empty, or keeps its contents.
    for file in config.storage.files.iter_mut().filter(|file| file.contents.source.is_some()) {
        file.overwrite.get_or_insert(true);
    }
    config
}

fn has_special_kernel(spec: &MachineConfigSpec) -> bool {
    !matches!(spec.kernel_type.as_str(), "" | "default")
}

/// Merges everything but `config`.
fn merge_settings(inputs: &[&MachineConfig], defaults: &Defaults) -> MachineConfigSpec {
    let mut merged = MachineConfigSpec {
        base_os_extensions_container_image: defaults.extensions_image.clone(),
        kernel_type: "default".to_owned(),
        os_image_url: defaults.os_image.clone(),
        ..Default::default()
    };
    for input in inputs {
        let spec = &input.spec;
        merged.extensions.extend_from_slice(&spec.extensions);
        merged.kernel_arguments.extend_from_slice(&spec.kernel_arguments);
        merged.fips |= spec.fips;
        if has_special_kernel(spec) {
            merged.kernel_type.clone_from(&spec.kernel_type);
        }
        // A generated MachineConfig only repeats the defaults of the time when it was written.
        let is_users =
            input.annotations().get(GENERATED_BY_ANNOTATION).is_none_or(String::is_empty);
        for (image, wanted) in [
            (&mut merged.os_image_url, &spec.os_image_url),
            (
                &mut merged.base_os_extensions_container_image,
                &spec.base_os_extensions_container_image,
            ),
        ] {
            if is_users && !wanted.is_empty() {
                image.clone_from(wanted);
            }
        }
    }
    merged
}

/// What is wrong with the merged result, although each input is valid.
fn contradictions(
    pool: &MachineConfigPool,
    inputs: &[&MachineConfig],
    config: &Config,
    spec: &MachineConfigSpec,
    defaults: &Defaults,
) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    if let Err(invalid) = config.validate() {
        let parsed = Inputs::new(inputs);
        problems.extend(invalid.errors.into_iter().map(|error| parsed.attribute(config, error)));
    }
    if let Some(kernel) = inputs.iter().rfind(|input| has_special_kernel(&input.spec)) {
        let (kernel_type, name) = (&spec.kernel_type, kernel.name_any());
        let message =
            format!("kernel-devel needs the default kernel, but {name} sets {kernel_type}");
        problems.extend(inputs.iter().filter_map(|input| {
            let index = input.spec.extensions.iter().position(|name| name == "kernel-devel")?;
            Some(Diagnostic::in_spec("extensions", &message).at_index(index).of(input))
        }));
    }
    let has_stream = pool.spec.os_image_stream.as_ref().is_some_and(|s| !s.name.is_empty());
    if has_stream && spec.os_image_url != defaults.os_image {
        let message = "cannot be set while the pool has spec.osImageStream";
        let culprit = inputs.iter().rfind(|input| input.spec.os_image_url == spec.os_image_url);
        problems.extend(culprit.map(|input| Diagnostic::in_spec("osImageURL", message).of(input)));
    }
    problems
}

/// Puts `config` into `spec`, and returns the hash of the whole.
fn encode(config: &Config, spec: &mut MachineConfigSpec) -> serde_json::Result<String> {
    spec.config = Some(RawConfig::from_sorted(config)?);
    let yaml = machinist_yaml::from_json(&serde_json::to_string(spec)?)?;
    Ok(machinist_yaml::name_hash([yaml]))
}

fn object(
    pool: &MachineConfigPool,
    name: &str,
    spec: MachineConfigSpec,
    defaults: &Defaults,
) -> MachineConfig {
    let mut annotations = BTreeMap::from([
        (GENERATED_BY_ANNOTATION.to_owned(), GENERATED_BY.to_owned()),
        (RELEASE_VERSION_ANNOTATION.to_owned(), defaults.release_version.clone()),
    ]);
    if spec.os_image_url != defaults.os_image {
        annotations.insert(OS_IMAGE_OVERRIDDEN_ANNOTATION.to_owned(), "true".to_owned());
    }
    let mut rendered = MachineConfig::new(name, spec);
    rendered.metadata.annotations = Some(annotations);
    rendered.metadata.owner_references = pool.controller_owner_ref(&()).map(|mut owner| {
        owner.block_owner_deletion = Some(true);
        vec![owner]
    });
    rendered
}

fn config_bytes(input: &MachineConfig) -> usize {
    input.spec.config.as_ref().map_or(0, |raw| raw.get().len())
}

fn check_size(rendered: &impl serde::Serialize, inputs: &[&MachineConfig]) -> Option<Diagnostic> {
    let size = serde_json::to_vec(rendered).ok()?.len();
    if size <= MAX_RENDERED_BYTES {
        return None;
    }
    let largest = inputs.iter().max_by_key(|input| config_bytes(input))?.name_any();
    Some(Diagnostic::general(format_args!(
        "the render takes {size} bytes, over the limit of {MAX_RENDERED_BYTES}; its largest input \
         is MachineConfig {largest}. Compress large files, or give them an https source"
    )))
}
