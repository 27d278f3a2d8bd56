//! What a config's pool, render and policy ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_image::{PublicKey, Selection};
use machinist_osconfig::{FoundationInputs, build_names, node_architecture, selected_architecture};

use crate::signing;
use crate::snapshot::Snapshot;
use crate::status::WAITING_FOR_POOL;

/// The image that should exist.
#[derive(Clone)]
pub(crate) struct Desired {
    pub(crate) render: Arc<MachineConfig>,
    pub(crate) foundation: Arc<FoundationInputs>,
    /// The architectures to take from the base. Empty for all of them, or if a Job builds the
    /// image.
    pub(crate) architectures: BTreeSet<String>,
    /// The IDs of the keys whose signatures the image makes its nodes require.
    pub(crate) trust: BTreeSet<String>,
    /// A hash of the policy's `secretsInImage`, if it has any.
    pub(crate) secrets_in_image: Option<String>,
    /// The paths that it selects.
    pub(crate) allowed_secrets: Selection,
    /// One of these must have signed the base. With none, it is not verified.
    pub(crate) base_keys: Vec<PublicKey>,
    /// The first build of this spec and render. Further ones differ from it in name and tag.
    pub(crate) first: MachineOSBuild,
}

impl Desired {
    /// Works out the desired image, or the verdict if an input is missing or invalid. `count_nodes`
    /// counts the pool's nodes by architecture, and is called only if that is needed.
    pub(crate) fn new(
        snapshot: &Snapshot,
        config: &MachineOSConfig,
        count_nodes: impl FnOnce(&MachineConfigPool) -> BTreeMap<String, usize>,
    ) -> Result<Self, Verdict> {
        let name = &config.spec.machine_config_pool.name;
        let waiting = |message| Verdict::reconciling(WAITING_FOR_POOL, message);
        let pool = snapshot.pool.as_ref();
        let pool =
            pool.ok_or_else(|| waiting(format!("MachineConfigPool {name} does not exist")))?;
        let render = snapshot.renders.get(&pool.spec.configuration.name).cloned();
        let render =
            render.ok_or_else(|| waiting(format!("Pool {name} has no rendered MachineConfig")))?;

        let policy = snapshot.policy.iter().flat_map(|policy| &policy.spec.architectures);
        let allowed: BTreeSet<_> = policy.flatten().cloned().collect();
        let has_entries = config.spec.container_file.iter().flatten().next().is_some();
        let architecture = match selected_architecture(pool) {
            Some(selected) => selected.to_owned(),
            None if has_entries || programs(snapshot, config, &render, "").needs_job() => {
                let last = snapshot.base_record(config).architecture;
                job_architecture(count_nodes(pool), last, &allowed)
            }
            None => String::new(),
        };
        if !allowed.is_empty() && !architecture.is_empty() && !allowed.contains(&architecture) {
            let message = format!(
                "MachineOSPolicy {name}: spec.architectures lacks {architecture}, which is the \
                 architecture of the pool's nodes"
            );
            return Err(Verdict::stalled("InvalidPolicy", message));
        }
        let foundation = foundation_inputs(snapshot, config, &render, &architecture)?;
        let globs = snapshot.policy.as_ref().map(|policy| policy.spec.secrets_in_image.clone());
        let globs = globs.unwrap_or_default();
        let allowed_secrets =
            Selection::new(globs.iter().map(String::as_str)).map_err(|cause| {
                let message = format!("MachineOSPolicy {name}: spec.secretsInImage: {cause}");
                Verdict::stalled("InvalidPolicy", message)
            })?;
        Ok(Self {
            secrets_in_image: (!globs.is_empty()).then(|| build_names::sha256(globs.join("\n"))),
            allowed_secrets,
            architectures: if foundation.needs_job() { BTreeSet::new() } else { allowed },
            foundation: Arc::new(foundation),
            trust: snapshot.signing.trust()?,
            base_keys: signing::base_keys(snapshot.policy.as_deref())?,
            first: build_names::target(config, &pool.spec.configuration, &render),
            render,
        })
    }

    /// A build's number among the builds of this spec and render, if it is one of them.
    pub(crate) fn number(&self, build: &str) -> Option<u32> {
        build_names::number(&self.first.name_any(), build)
    }
}

/// The architecture that a Job builds for. It is one of `allowed`, unless all of the pool's nodes
/// have other architectures.
fn job_architecture(
    mut nodes: BTreeMap<String, usize>,
    last: String,
    allowed: &BTreeSet<String>,
) -> String {
    if nodes.keys().any(|name| allowed.contains(name)) {
        nodes.retain(|name, _| allowed.contains(name));
    }
    let chosen = node_architecture(&nodes, Some(last).filter(|it| !it.is_empty()));
    match allowed.first() {
        Some(first) if nodes.is_empty() && !allowed.contains(&chosen) => first.clone(),
        _ => chosen,
    }
}

fn programs(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    render: &MachineConfig,
    architecture: &str,
) -> FoundationInputs {
    let bundle = snapshot.cluster.as_ref().and_then(|it| it.spec.additional_trust_bundle.as_ref());
    FoundationInputs::new(&render.spec, Some(&config.spec), architecture)
        .with_trust_bundle(bundle.map_or(&[], |pem| &pem.0))
}

/// The inputs that `render` would have under today's config, policy and trust bundle.
pub(crate) fn foundation_inputs(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    render: &MachineConfig,
    architecture: &str,
) -> Result<FoundationInputs, Verdict> {
    let policy = snapshot.policy.as_ref().map(|policy| &policy.spec);
    let inputs = programs(snapshot, config, render, architecture);
    inputs.with_job_files(&render.spec, policy).map_err(|cause| {
        let name = &config.spec.machine_config_pool.name;
        Verdict::stalled("InvalidPolicy", format!("MachineOSPolicy {name}: {cause}"))
    })
}
