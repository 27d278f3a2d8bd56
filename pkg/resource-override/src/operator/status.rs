//! What the objects of a pass say about the installation. Nothing here writes.

use machinist_api::autoscaling::{
    ClusterResourceOverrideSpec, ClusterResourceOverrideStatus, InstalledObject,
};
use machinist_api::conditions::{Verdict, is_true, set_verdict};
use machinist_runtime::ApiErrorExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::chain::{INVALID, Reconcile, StepFailure};
use super::drift::repaired;
use super::manifests::{self, Enforcement};
use super::parts::*;
use super::probe::{Probe, ProbeError};
use super::workload::{self, Rollout};
use crate::certificate::Material;
use crate::conditions::{self, AVAILABLE, ConditionCause, NOT_AVAILABLE};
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

impl Reconcile<'_, '_> {
    pub(super) fn status(&self, failures: &[StepFailure]) -> ClusterResourceOverrideStatus {
        let mut status = self.owner.status.clone();
        let unavailable = self.check_available().err();
        let failure =
            failures.first().map(|(reason, error)| ConditionCause::new(reason, error.message()));
        let contested = (self.postponed.first())
            .map(|postponed| ConditionCause::new("ObjectContested", &postponed.message));
        let problem = failure.or(contested).or_else(|| self.pending(unavailable.as_deref()));
        if problem.is_none() {
            status.version = Some(self.options.version.clone());
            status.image = match &self.options.operand {
                Operand::Pods(pods) => pods.image.clone(),
                Operand::InProcess(_) => None,
            };
        }
        let generation = self.owner.metadata.generation;
        let stays_available = is_true(&status.conditions, AVAILABLE) && self.may_have_old_pods();
        let why_not = if stays_available { None } else { unavailable };
        conditions::set_available(&mut status.conditions, why_not, generation);
        let type_ = "InstallReadinessFailure";
        conditions::set_fault(&mut status.conditions, type_, problem.as_ref(), generation);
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

    /// What the installation waits for, when no write has failed.
    fn pending(&self, unavailable: Option<&str>) -> Option<ConditionCause> {
        if self.is_switched_off() {
            return None;
        }
        let message = match (self.rollout().pending, &self.pod_trouble) {
            (Some(counts), Some(trouble)) => format!("{counts}; {trouble}"),
            (Some(counts), None) => counts,
            (None, _) if self.current_probe().is_some_and(|probe| probe.error.is_some()) => {
                return Some(ConditionCause::new(NOT_AVAILABLE, unavailable?));
            }
            (None, _) => unavailable?.into(),
        };
        Some(ConditionCause::new("DeploymentNotReady", message))
    }

    /// `problem` is the cause that `InstallReadinessFailure` gives.
    fn verdict(&self, failures: &[StepFailure], problem: Option<ConditionCause>) -> Verdict {
        let lasting =
            failures.iter().find(|(reason, error)| *reason == INVALID || error.is_permanent());
        match (lasting, problem) {
            (Some((reason, error)), _) => Verdict::stalled(reason, error.message()),
            (None, Some(ConditionCause { reason, message })) if self.rollout().has_timed_out => {
                Verdict::stalled(reason, message)
            }
            (None, Some(ConditionCause { reason, message })) => {
                Verdict::reconciling(reason, message)
            }
            (None, None) if self.is_switched_off() => Verdict::ready(
                "SwitchedOff",
                "No pod is overridden, since spec.deploymentOverrides.replicas is 0",
            ),
            (None, None) => Verdict::ready("Available", "The webhook is registered and up to date"),
        }
    }

    /// Whether API servers call a webhook that answers, or else why not.
    pub(super) fn check_available(&self) -> Result<(), String> {
        self.check_probe()?;
        match self.enforcement() {
            Enforcement::Strict => Ok(()),
            Enforcement::Trial => Err(format!("{REGISTRATION} is still on trial")),
        }
    }

    /// Whether a probe has passed through the objects as they are now, or else why not.
    pub(super) fn check_probe(&self) -> Result<(), String> {
        self.check_objects()?;
        self.current_probe().ok_or("no dry run has been sent to the webhook yet")?.check()
    }

    /// During an upgrade, the pods that still serve may be too old to know the probe. They let it
    /// pass unchanged, which is no sign of an outage.
    fn may_have_old_pods(&self) -> bool {
        let error = self.current_probe().and_then(|probe| probe.error.as_ref());
        matches!(error, Some(ProbeError::Unchanged))
            && self.enforcement() == Enforcement::Strict
            && self.rollout().pending.is_some()
    }

    pub(super) fn current_probe(&self) -> Option<&Probe> {
        let probe = self.state.probe.as_ref()?;
        (probe.route == self.route() && self.check_objects().is_ok()).then_some(probe)
    }

    /// All that decides how a request gets to the webhook. It includes pods that are ending, since
    /// an API server keeps its connections to them, which may hide that new pods are out of reach.
    pub(super) fn route(&self) -> Value {
        let field = |part, pointer| self.objects.get(part).and_then(|it| it.pointer(pointer));
        json!([
            field(REGISTRATION, "/metadata/uid"),
            field(REGISTRATION, "/webhooks"),
            field(SERVICE, "/metadata/uid"),
            field(CERTIFICATE, "/data/tls.crt"),
            self.rollout().pending.is_some(),
            self.pod_names,
        ])
    }

    /// Whether the objects would lead API servers to a webhook that answers, or else why not.
    pub(super) fn check_objects(&self) -> Result<(), String> {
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
            &manifests::registration(
                &self.options.operand,
                self.namespace,
                &bundle,
                self.enforcement(),
            ),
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
        json!(overrides.tolerations),
    ));
    digest(format!("PodResourceOverride={policy}, DeploymentOverrides={overrides}"))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn the_hash_follows_the_go_operators_formula() {
        let policy = json!({"memoryRequestToLimitPercent": 50, "cpuRequestToLimitPercent": 25, "limitCPUToMemoryPercent": 200});
        let spec = from_value(json!({"podResourceOverride": {"spec": policy}})).unwrap();
        // From sha256sum.
        assert_eq!(hash(&spec), "403a24f24fc57b2ef19a4d56fb315ef9a095eea12899450d24c8941d043ed72a");
    }
}
