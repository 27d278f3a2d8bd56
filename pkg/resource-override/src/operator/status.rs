//! What the objects of a pass say about the installation. Nothing here writes.

use machinist_api::autoscaling::{
    ClusterResourceOverrideSpec, ClusterResourceOverrideStatus, InstalledObject,
};
use machinist_api::conditions::{Verdict, set_verdict};
use machinist_runtime::ApiErrorExt;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::chain::{Failure, INVALID, Pass};
use super::drift::repaired;
use super::manifests;
use super::parts::*;
use super::workload::{self, Rollout};
use crate::certificate::Material;
use crate::conditions::{self, Problem};
use crate::options::Operand;

const REFERENCES: [(&str, Part); 7] = [
    ("configurationRef", CONFIGURATION),
    ("serviceRef", SERVICE),
    ("deploymentRef", DEPLOYMENT),
    ("daemonSetRef", DAEMON_SET),
    ("mutatingWebhookConfigurationRef", REGISTRATION),
    ("validatingAdmissionPolicyRef", POLICY),
    ("validatingAdmissionPolicyBindingRef", POLICY_BINDING),
];

impl Pass<'_, '_> {
    pub(super) fn status(&self, failures: &[Failure]) -> ClusterResourceOverrideStatus {
        let mut status = self.owner.status.clone();
        let unavailable = self.check_available().err();
        let failure = failures.first().map(|(reason, error)| Problem::new(reason, error.message()));
        let rolling = self.rollout().pending.map(|counts| match &self.pod_trouble {
            Some(trouble) => format!("{counts}; {trouble}"),
            None => counts,
        });
        let pending = rolling.or(unavailable.clone()).filter(|_| !self.is_switched_off());
        let problem = failure.or(pending.map(|cause| Problem::new("DeploymentNotReady", cause)));
        if problem.is_none() {
            status.version = Some(self.options.version.clone());
            status.image = match &self.options.operand {
                Operand::Pods(pods) => pods.image.clone(),
                Operand::InProcess(_) => None,
            };
        }
        let generation = self.owner.metadata.generation;
        set_available(&mut status, unavailable, generation);
        conditions::set(
            &mut status.conditions,
            "InstallReadinessFailure",
            problem.is_some(),
            problem.as_ref(),
            generation,
        );
        let verdict = self.verdict(failures, problem);
        set_verdict(&mut status.conditions, &verdict, generation, self.now);
        status.observed_generation = generation;
        status.hash = [("configuration".into(), hash(&self.owner.spec))].into();
        let installed = |(key, part): &(&str, Part)| {
            Some((key.to_string(), reference(*part, self.objects.get(*part)?)))
        };
        status.resources = REFERENCES.iter().filter_map(installed).collect();
        if let Some(waiting) = &self.waiting {
            status.certs_rotate_at = waiting.rotate_at.map(|time| time.to_string());
        }
        status
    }

    /// `problem` is the cause that `InstallReadinessFailure` gives.
    fn verdict(&self, failures: &[Failure], problem: Option<Problem>) -> Verdict {
        let lasting =
            failures.iter().find(|(reason, error)| *reason == INVALID || error.is_permanent());
        match (lasting, problem) {
            (Some((reason, error)), _) => Verdict::stalled(reason, error.message()),
            (None, Some(Problem { reason, message })) if self.rollout().has_timed_out => {
                Verdict::stalled(reason, message)
            }
            (None, Some(Problem { reason, message })) => Verdict::reconciling(reason, message),
            (None, None) if self.is_switched_off() => Verdict::ready(
                "SwitchedOff",
                "No pod is overridden, since spec.deploymentOverrides.replicas is 0",
            ),
            (None, None) => Verdict::ready("Available", "The webhook is registered and up to date"),
        }
    }

    /// Whether API servers call a webhook that answers, or else why not.
    pub(super) fn check_available(&self) -> Result<(), String> {
        if self.is_switched_off() {
            return Err("spec.deploymentOverrides.replicas is 0".into());
        }
        let bundle = self
            .registered_bundle()
            .or_else(|| Some(self.waiting.as_ref()?.bundle.clone()))
            .unwrap_or_default();
        self.check_backend(&bundle)?;
        self.check_field(
            REGISTRATION,
            "webhooks",
            &manifests::registration(&self.options.operand, self.namespace, &bundle),
        )
    }

    /// Whether the webhook would answer a caller that trusts `bundle`, or else why not.
    pub(super) fn check_backend(&self, bundle: &[u8]) -> Result<(), String> {
        let presented = match &self.options.operand {
            Operand::InProcess(_) => self.served.clone(),
            Operand::Pods(pods) => {
                if !self.rollout().is_serving {
                    return Err(format!("{} has no available pod", workload::part(pods.kind)));
                }
                self.check_field(SERVICE, "spec", &manifests::service())?;
                let stored = self.objects.get(CERTIFICATE).map(Material::of_secret);
                let sound = stored.filter(|material| material.load().is_ok());
                // While their Secret heals, running pods present the certificate that it last held.
                if sound.is_none() && self.objects.get(REGISTRATION).is_some() {
                    return Ok(());
                }
                sound
            }
        };
        let host = self.options.operand.host(self.namespace);
        match presented {
            Some(material) if material.is_accepted(bundle, &host, self.now) => Ok(()),
            _ => Err("the webhook has no certificate that API servers accept".into()),
        }
    }

    fn check_field(&self, part: Part, field: &str, manifest: &Value) -> Result<(), String> {
        match self.objects.get(part).map(|stored| &stored[field]) {
            Some(stored) if repaired(stored, &manifest[field]) == *stored => Ok(()),
            Some(_) => Err(format!("{part} is not as it should be")),
            None => Err(format!("{part} does not exist")),
        }
    }

    pub(super) fn rollout(&self) -> Rollout {
        match &self.options.operand {
            Operand::InProcess(_) => {
                Rollout { is_serving: true, is_current: true, ..Default::default() }
            }
            Operand::Pods(pods) => self
                .objects
                .get(workload::part(pods.kind))
                .map(|stored| Rollout::of(pods.kind, stored))
                .unwrap_or_default(),
        }
    }
}

pub(super) fn set_available(
    status: &mut ClusterResourceOverrideStatus,
    why_not: Option<String>,
    generation: Option<i64>,
) {
    let problem = why_not.map(|cause| Problem::new("AdmissionWebhookNotAvailable", cause));
    conditions::set(
        &mut status.conditions,
        "Available",
        problem.is_none(),
        problem.as_ref(),
        generation,
    );
}

fn reference(part: Part, stored: &Value) -> InstalledObject {
    let text = |key: &str| stored["metadata"][key].as_str().map(String::from);
    InstalledObject {
        api_version: Some(part.resource().api_version),
        kind: Some(part.kind.name.into()),
        namespace: text("namespace"),
        name: text("name"),
        uid: text("uid"),
    }
}

/// Of values only. Without `deploymentOverrides` it equals the Go operator's.
fn hash(spec: &ClusterResourceOverrideSpec) -> String {
    let digest = |text: String| hex::encode(Sha256::digest(text));
    let (policy, overrides) =
        (spec.policy(), spec.deployment_overrides.clone().unwrap_or_default());
    let policy = digest(format!(
        "ForceSelinuxRelabel={}, MemoryRequestToLimitPercent={}, CPURequestToLimitPercent={}, \
         LimitCPUToMemoryPercent={}, CPURequestToRequestPercent={}",
        policy.force_selinux_relabel.unwrap_or_default(),
        policy.memory_request_to_limit_percent.unwrap_or_default(),
        policy.cpu_request_to_limit_percent.unwrap_or_default(),
        policy.limit_cpu_to_memory_percent.unwrap_or_default(),
        policy.cpu_request_to_request_percent.unwrap_or_default(),
    ));
    let overrides = digest(format!(
        "Replicas={}, NodeSelector={}, Tolerations={}",
        overrides.replicas.map_or("nil".into(), |replicas| replicas.to_string()),
        overrides
            .node_selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(","),
        serde_json::json!(overrides.tolerations),
    ));
    digest(format!("PodResourceOverride={policy}, DeploymentOverrides={overrides}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_hash_follows_the_go_operators_formula() {
        let policy = json!({"memoryRequestToLimitPercent": 50, "cpuRequestToLimitPercent": 25, "limitCPUToMemoryPercent": 200});
        let spec = from_value(json!({"podResourceOverride": {"spec": policy}})).unwrap();
        // From sha256sum.
        assert_eq!(hash(&spec), "403a24f24fc57b2ef19a4d56fb315ef9a095eea12899450d24c8941d043ed72a");
    }
}
