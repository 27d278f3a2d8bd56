//! The metadata of a stored render, and the patch that repairs a changed render.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use machinist_api::keys::SOURCE_HASHES;
use machinist_api::machineconfiguration::{
    MachineConfig, MachineConfigPool, MachineConfigSpec, OS_IMAGE_OVERRIDDEN_ANNOTATION,
};
use machinist_api::os_build::SourceHashes;
use machinist_osconfig::{MAX_RENDERED_BYTES, Rendered, spec_hashes};
use serde_json::{Value, json};

/// The pool's generation when it last selected this render.
///
/// The annotation orders old renders by last use. It is written before a pool goes back to a
/// render. That changes the render's resourceVersion, so a concurrent deletion fails its
/// precondition.
const SELECTED_AT: &str = "machinist/selected-at-generation";

pub(crate) fn selected_at(render: &ObjectMeta) -> Option<i64> {
    render.annotations.as_ref()?.get(SELECTED_AT)?.parse().ok()
}

/// Whether a name that a user may have typed can be put into a request's path.
pub(crate) fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// Records on a render what it was made from, if there is room. Its inputs may be edited before
/// its image is built.
pub(crate) fn with_source_hashes(
    mut rendered: Rendered,
    inputs: &[Arc<MachineConfig>],
) -> Rendered {
    /// For all of a render but its config.
    const OVERHEAD_BYTES: usize = 16 << 10;
    let hashes = SourceHashes(spec_hashes(inputs.iter().map(Arc::as_ref)));
    let render = &mut rendered.machine_config;
    let used = OVERHEAD_BYTES + render.spec.config.as_ref().map_or(0, |config| config.get().len());
    if let Some(text) = hashes.annotation()
        && used + text.len() <= MAX_RENDERED_BYTES
    {
        render.annotations_mut().insert(SOURCE_HASHES.to_owned(), text);
    }
    rendered
}

/// The metadata that `render` needs before `pool` may name it. `found` is the metadata of the
/// stored copy.
pub(crate) fn metadata(
    pool: &MachineConfigPool,
    render: &MachineConfig,
    found: Option<&ObjectMeta>,
) -> ObjectMeta {
    let mut metadata = render.metadata.clone();
    let annotations = metadata.annotations.get_or_insert_default();
    let mut generation = pool.metadata.generation.unwrap_or_default();
    if metadata.name.as_ref() == Some(&pool.spec.configuration.name) {
        // The pool already names this render. Selecting it raised the generation, so the previous
        // generation is the latest at which it can have been selected.
        generation = found.and_then(selected_at).unwrap_or(generation - 1);
        // An upgrade leaves a pool's render as it is, unless the render needs repair anyway.
        let stored = found.and_then(|found| found.annotations.as_ref());
        if stored.is_some_and(|it| it.contains_key(SELECTED_AT) && !it.contains_key(SOURCE_HASHES))
        {
            annotations.remove(SOURCE_HASHES);
        }
    }
    annotations.insert(SELECTED_AT.to_owned(), generation.to_string());
    metadata
}

/// A JSON patch that gives `found` the `wanted` annotations and owner, and `spec` if it is given.
/// `None` if nothing would change. Other labels, annotations and owners are kept.
pub(crate) fn repair(
    found: &ObjectMeta,
    wanted: &ObjectMeta,
    spec: Option<&MachineConfigSpec>,
) -> Option<Value> {
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut steps = Vec::from_iter(spec.map(|spec| set("/spec", json!(spec))));

    let mut annotations = found.annotations.clone().unwrap_or_default();
    annotations.remove(OS_IMAGE_OVERRIDDEN_ANNOTATION);
    annotations.remove(SOURCE_HASHES);
    annotations.extend(wanted.annotations.clone().unwrap_or_default());
    if found.annotations.as_ref() != Some(&annotations) {
        steps.push(set("/metadata/annotations", json!(annotations)));
    }

    let mut owners = found.owner_references.clone().unwrap_or_default();
    if let Some(pool) = wanted.owner_references.iter().flatten().find(|o| !owners.contains(o)) {
        owners.retain(|owner| owner.controller != Some(true) && owner.uid != pool.uid);
        owners.push(pool.clone());
        steps.push(set("/metadata/ownerReferences", json!(owners)));
    }

    if steps.is_empty() {
        return None;
    }
    steps.push(set("/metadata/resourceVersion", json!(found.resource_version)));
    Some(steps.into())
}
