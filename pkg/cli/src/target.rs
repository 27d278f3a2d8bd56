//! A pool with its render: the controllers' decisions, made on a command's input.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use machinist_api::machineconfiguration::{
    ControllerConfig, MachineConfig, MachineConfigPool, OS_IMAGE_OVERRIDDEN_ANNOTATION, ROLE_LABEL,
};
use machinist_api::os_build::MachineOSConfig;
use machinist_api::policy::MachineOSPolicy;
use machinist_ignition::Selection;
use machinist_image::{Content, PublicKey};
use machinist_osconfig::{
    Defaults, FoundationInputs, JobReason, RenderError, selected_architecture,
};

use crate::finding::{Finding, Report};
use crate::input::{Kind, Manifests};
use crate::pools::Pools;

const ARCHITECTURES: [&str; 4] = ["amd64", "arm64", "ppc64le", "s390x"];

/// All that a pool's image is made from.
#[derive(Debug, Default)]
pub(crate) struct Target {
    pub(crate) pool: MachineConfigPool,
    pub(crate) rendered: MachineConfig,
    pub(crate) os_config: Option<MachineOSConfig>,
    pub(crate) policy: Option<MachineOSPolicy>,
    pub(crate) controller_config: Option<ControllerConfig>,
}

impl Target {
    /// Renders as the controller would.
    pub(crate) fn render(
        pools: &Pools,
        pool: &str,
        base_image: Option<&str>,
        report: &mut Report,
    ) -> Option<Self> {
        let Pools { manifests, configs } = pools;
        let target = Self::unrendered(manifests, pool, report)?;
        target.check_policy(manifests, report);
        manifests.warn_of_unapplied(&target.pool, report);
        if manifests.get(Kind::Pool, pool).is_none() && pools.inputs(&target.pool).is_empty() {
            // An unreadable file is the likelier cause, and has been reported.
            if report.errors.is_empty() {
                let cause = format!(
                    "the files have no MachineConfigPool {pool}, and no MachineConfig labelled {ROLE_LABEL}={pool}"
                );
                report.errors.push(Finding::new(cause));
            }
            return None;
        }
        // The output of `kubectl get` holds the current render, which tells the manager's base.
        let current = configs.iter().find(|c| c.name_any() == target.pool.spec.configuration.name);
        let base_image = base_image.or_else(|| default_base(current?));
        let defaults = Defaults::new(target.controller_config.as_ref(), base_image);
        match machinist_osconfig::render(&target.pool, configs, &defaults) {
            Ok(rendered) => {
                report.warnings.extend(placed(manifests, pool, rendered.warnings));
                Some(Self { rendered: rendered.machine_config, ..target })
            }
            Err(failure) => {
                report_failure(manifests, pool, failure, report);
                None
            }
        }
    }

    /// The pool with the render that it names, which is empty if there is none.
    pub(crate) fn current(manifests: &Manifests, pool: &str, report: &mut Report) -> Self {
        let rendered = manifests
            .current_render(pool)
            .and_then(|name| manifests.decode(Kind::MachineConfig, &name, report));
        Self {
            rendered: rendered.unwrap_or_default(),
            ..Self::unrendered(manifests, pool, report).unwrap_or_default()
        }
    }

    fn unrendered(manifests: &Manifests, pool: &str, report: &mut Report) -> Option<Self> {
        Some(Self {
            os_config: manifests.os_config_of(pool).and_then(|config| config.decode(report)),
            policy: manifests.decode(Kind::Policy, pool, report),
            controller_config: manifests.decode(
                Kind::ControllerConfig,
                ControllerConfig::NAME,
                report,
            ),
            pool: pool_or_default(manifests, pool, report)?,
            rendered: MachineConfig::default(),
        })
    }

    /// Reports the globs and keys that the API server or the controller would refuse.
    fn check_policy(&self, manifests: &Manifests, report: &mut Report) {
        let Some(policy) = &self.policy else { return };
        let Some(manifest) = manifests.get(Kind::Policy, &policy.name_any()) else { return };
        for (index, pem) in policy.spec.base_public_keys().iter().enumerate() {
            let field = format!("spec.base.publicKeys[{index}]");
            let refusal = PublicKey::parse_all(pem).err();
            report.errors.extend(refusal.map(|cause| manifest.finding(&field, cause)));
        }
        for (list, globs) in [
            ("spec.jobInputs[", policy.spec.job_inputs.as_deref().unwrap_or_default()),
            ("spec.secretsInImage[", &policy.spec.secrets_in_image),
        ] {
            for (index, glob) in globs.iter().enumerate() {
                let refusal = Selection::new([glob.as_str()]).err();
                let field = format!("{list}{index}]");
                report.errors.extend(refusal.map(|cause| manifest.finding(&field, cause)));
            }
            let violations = manifest.violations().into_iter();
            report.errors.extend(violations.filter(|it| it.field.starts_with(list)));
        }
        let rules = policy.spec.rollout.iter().flat_map(|rollout| &rollout.live);
        for (index, rule) in rules.enumerate() {
            let refusal = Selection::new([rule.path.as_str()]).err();
            let field = format!("spec.rollout.live[{index}].path");
            report.errors.extend(refusal.map(|cause| manifest.finding(&field, cause)));
        }
    }

    /// What goes into the config layer.
    pub(crate) fn content(&self) -> Content {
        Content {
            pool: self.pool.name_any(),
            name: self.rendered.name_any(),
            spec: serde_json::json!(self.rendered.spec),
            allowed_secrets: self.allowed_secrets(),
        }
    }

    pub(crate) fn allowed_secrets(&self) -> Option<Selection> {
        Selection::new(self.policy.as_ref()?.spec.secrets_in_image.iter().map(String::as_str)).ok()
    }

    /// The architecture of the pool's nodes, or each that they may have if only they can tell.
    pub(crate) fn architectures(&self) -> Vec<&str> {
        let allowed = self.policy.as_ref().and_then(|policy| policy.spec.architectures.as_ref());
        match (selected_architecture(&self.pool), allowed) {
            (Some(only), _) => vec![only],
            (None, Some(allowed)) if !allowed.is_empty() => {
                allowed.iter().map(String::as_str).collect()
            }
            (None, _) => ARCHITECTURES.to_vec(),
        }
    }

    pub(crate) fn trust_bundle(&self) -> &[u8] {
        let bundle = self
            .controller_config
            .as_ref()
            .and_then(|config| config.spec.additional_trust_bundle.as_ref());
        bundle.map_or(&[], |bundle| &bundle.0)
    }

    /// Why a Job would run, given an image of `earlier`. `None` if none would.
    pub(crate) fn job_reasons(&self, earlier: Option<&Self>) -> Option<String> {
        let reasons_on = |architecture: &str| {
            let inputs = self.foundation_inputs(architecture);
            join(&match earlier {
                Some(earlier) => inputs.job_reasons_after(&earlier.foundation_inputs(architecture)),
                None => inputs.job_reasons(),
            })
        };
        let each: Vec<_> =
            self.architectures().into_iter().map(|name| (name, reasons_on(name))).collect();
        let (_, first) = each.first()?;
        if each.iter().all(|(_, reasons)| reasons == first) {
            return Some(first.clone()).filter(|reasons| !reasons.is_empty());
        }
        let needing = each.iter().filter(|(_, reasons)| !reasons.is_empty());
        Some(
            needing
                .map(|(name, reasons)| format!("{reasons} on {name}"))
                .collect::<Vec<_>>()
                .join(", "),
        )
    }

    /// Why a Job would run after `earlier`, if both had one and the same Containerfile.
    pub(crate) fn job_reasons_with_containerfile(&self, earlier: &Self) -> Option<String> {
        let [now, earlier] = [self, earlier].map(|target| {
            let containerfile = "FROM configs".into();
            let inputs = target.foundation_inputs(ARCHITECTURES[0]);
            target.with_job_files(FoundationInputs { containerfile, ..inputs })
        });
        Some(join(&now.job_reasons_after(&earlier))).filter(|reasons| !reasons.is_empty())
    }

    pub(crate) fn foundation_inputs(&self, architecture: &str) -> FoundationInputs {
        let config = self.os_config.as_ref().map(|config| &config.spec);
        let inputs = FoundationInputs::new(&self.rendered.spec, config, architecture);
        self.with_job_files(inputs.with_trust_bundle(self.trust_bundle()))
    }

    /// An invalid policy is reported when it is rendered. If it is the one that the files would
    /// replace, the last Job's files are unknown, and so all count as changed.
    fn with_job_files(&self, inputs: FoundationInputs) -> FoundationInputs {
        let policy = self.policy.as_ref().map(|policy| &policy.spec);
        inputs.clone().with_job_files(&self.rendered.spec, policy).unwrap_or(inputs)
    }
}

fn join(reasons: &[JobReason]) -> String {
    reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}

/// The base image that a render took for want of another.
pub(crate) fn default_base(render: &MachineConfig) -> Option<&str> {
    let is_default = !render.annotations().contains_key(OS_IMAGE_OVERRIDDEN_ANNOTATION);
    (is_default && render.metadata.name.is_some()).then_some(&render.spec.os_image_url)
}

/// The pool among the objects, or else one that selects the role of its name.
pub(crate) fn pool_or_default(
    manifests: &Manifests,
    name: &str,
    report: &mut Report,
) -> Option<MachineConfigPool> {
    if let Some(manifest) = manifests.get(Kind::Pool, name) {
        return manifest.decode(report);
    }
    let mut pool = MachineConfigPool::new(name, Default::default());
    let match_labels = Some([(ROLE_LABEL.to_owned(), name.to_owned())].into());
    pool.spec.machine_config_selector = Some(LabelSelector { match_labels, ..Default::default() });
    Some(pool)
}

pub(crate) fn report_failure(
    manifests: &Manifests,
    pool: &str,
    failure: RenderError,
    report: &mut Report,
) {
    report.errors.extend(placed(manifests, pool, failure.errors));
    report.warnings.extend(placed(manifests, pool, failure.warnings));
}

/// Gives the controller's diagnostics their files and lines.
pub(crate) fn placed(
    manifests: &Manifests,
    pool: &str,
    diagnostics: Vec<machinist_osconfig::Diagnostic>,
) -> impl Iterator<Item = Finding> {
    diagnostics.into_iter().map(move |diagnostic| {
        let field = diagnostic.path.to_string();
        let manifest = match &diagnostic.machine_config {
            Some(name) => manifests.get(Kind::MachineConfig, name),
            None if field == "spec.machineConfigSelector" => manifests.get(Kind::Pool, pool),
            None => None,
        };
        match manifest {
            Some(manifest) => manifest.finding(&field, diagnostic.message),
            None => Finding { field, ..Finding::of_pool(pool, diagnostic.message) },
        }
    })
}

#[cfg(test)]
mod tests {
    use machinist_api::keys::ARCHITECTURE_LABEL;
    use machinist_api::os_build::MachineOSConfigSpec;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pool_pinned_by_an_expression_runs_only_its_own_containerfile() {
        let job_reasons = |architectures: &[&str]| {
            let among =
                json!({"key": ARCHITECTURE_LABEL, "operator": "In", "values": architectures});
            let pool =
                json!({"metadata": {}, "spec": {"nodeSelector": {"matchExpressions": [among]}}});
            let steps = json!([{"containerfileArch": "AMD64", "content": "RUN true"}]);
            let config = MachineOSConfigSpec {
                container_file: from_value(steps).unwrap(),
                ..Default::default()
            };
            let os_config = Some(MachineOSConfig::new("worker", config));
            Target { pool: from_value(pool).unwrap(), os_config, ..Default::default() }
                .job_reasons(None)
        };
        assert_eq!(job_reasons(&["arm64"]), None);
        assert_eq!(job_reasons(&["amd64"]).unwrap(), "the Containerfile");
        assert_eq!(job_reasons(&["amd64", "arm64"]).unwrap(), "the Containerfile on amd64");
    }
}
