//! One pass over everything that a ClusterResourceOverride installs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use machinist_api::autoscaling::DeploymentOverrides;
use machinist_api::config::ApiServer;
use machinist_runtime::Recorder;
use serde_json::{Value, json};

use super::drift::repaired;
use super::manifests::{self, Enforcement};
use super::objects::{Objects, is_race};
use super::parts::*;
use super::probe::{self, Probe};
use super::repairs::{PlannedWrite, Postponed, Repairs};
use super::rotation::{Rotation, RotationStep, RotationWait};
use super::workload::{self, Workload};
use crate::certificate::{Material, decode};
use crate::conditions::NOT_AVAILABLE;
use crate::options::{Operand, OperandKind, Options, Pods};
use crate::watched::ClusterPolicy;

pub(super) const INVALID: &str = "InvalidParameters";

/// What outlives a pass. Losing it only repeats a wait, a probe or some reads.
#[derive(Default)]
pub(super) struct OperatorState {
    /// With the time since which it has not changed.
    trust: Option<(TrustState, Instant)>,
    /// The UID of the ClusterResourceOverride for which leftovers were removed.
    swept_for: Option<String>,
    pub(super) probe: Option<Probe>,
    repairs: Repairs,
    /// The UID and generation of the ClusterResourceOverride that `repairs` were made for.
    repaired_for: (Option<String>, Option<i64>),
}

/// The served certificate, and the registered bundle.
type TrustState = (Option<Material>, Option<Vec<u8>>);

/// A step that failed, with the reason that the status gives.
pub(super) type StepFailure = (&'static str, anyhow::Error);

pub(super) struct Reconcile<'a, 'b> {
    pub(super) options: &'a Options,
    pub(super) namespace: &'a str,
    pub(super) owner: &'a ClusterPolicy,
    pub(super) api_server: Option<&'a ApiServer>,
    /// What an in-process webhook presents.
    pub(super) served: Option<Material>,
    /// The names of the webhook's pods, including those that are ending.
    pub(super) pod_names: Vec<String>,
    /// Why one of the webhook's pods does not run.
    pub(super) pod_trouble: Option<String>,
    pub(super) has_admission_policies: bool,
    pub(super) now: Timestamp,
    pub(super) recorder: &'a Recorder,
    pub(super) state: &'a mut OperatorState,
    pub(super) objects: &'a mut Objects<'b>,
    /// Set by the certificate's step.
    pub(super) waiting: Option<RotationWait>,
    /// The repairs that this pass has put off.
    pub(super) postponed: Vec<Postponed>,
}

impl Reconcile<'_, '_> {
    /// A step that fails stops no other: a bad toleration must not let the certificate expire.
    pub(super) async fn run(&mut self) -> Vec<StepFailure> {
        let version = (self.owner.metadata.uid.clone(), self.owner.metadata.generation);
        if self.state.repaired_for != version {
            (self.state.repairs, self.state.repaired_for) = (Repairs::default(), version);
        }
        let outcomes = [
            (INVALID, self.validate()),
            ("ConfigurationCheckFailed", self.publish_configuration().await),
            ("CertNotAvailable", self.keep_certificate().await),
            ("InternalError", self.install_operand().await),
            (NOT_AVAILABLE, self.register().await),
            ("InternalError", self.exempt_system_namespaces().await),
            ("InternalError", self.remove_unused().await),
        ];
        outcomes
            .into_iter()
            .filter_map(|(reason, outcome)| Some((reason, outcome.err()?)))
            .collect()
    }

    fn validate(&self) -> Result<()> {
        machinist_sizing::validate_cluster(&self.owner.spec.policy())
            .map_err(anyhow::Error::msg)?;
        if let Some(replicas) =
            self.overrides().replicas.filter(|replicas| !(0..=i32::MAX.into()).contains(replicas))
        {
            bail!(
                "spec.deploymentOverrides.replicas: {replicas} is not between 0 and {}",
                i32::MAX
            );
        }
        if let Operand::Pods(Pods { image: None, .. }) = self.options.operand {
            bail!(
                "nothing can run the webhook: start machinist with --operand-image or --webhook-url"
            );
        }
        Ok(())
    }

    async fn publish_configuration(&mut self) -> Result<()> {
        self.ensure(CONFIGURATION, manifests::configuration(&self.owner.spec.policy())).await
    }

    async fn keep_certificate(&mut self) -> Result<()> {
        // No state needs as many steps, unless something changes our Secrets as they are written.
        for _ in 0..5 {
            let serving = self.objects.get(CERTIFICATE).map(Material::of_secret);
            match self.next_certificate_step()? {
                RotationStep::Serve(material) => {
                    self.ensure(CERTIFICATE, manifests::secret(&material)).await?;
                    if serving.is_none_or(|old| old.certificate != material.certificate) {
                        let note = format!(
                            "the webhook's new certificate expires at {}",
                            material.load()?.expiry
                        );
                        self.recorder.normal(self.owner, "CertificateIssued", note);
                    }
                }
                RotationStep::Announce(material) => {
                    self.ensure(NEXT_CERTIFICATE, manifests::secret(&material)).await?
                }
                RotationStep::DropSuccessor => self.objects.remove(NEXT_CERTIFICATE).await?,
                RotationStep::Wait(waiting) => {
                    self.waiting = Some(waiting);
                    let Some(sound) = serving.filter(|material| material.load().is_ok()) else {
                        return Ok(());
                    };
                    return self.ensure(CERTIFICATE, manifests::secret(&sound)).await;
                }
            }
        }
        bail!("{CERTIFICATE} does not keep what is written to it")
    }

    fn next_certificate_step(&mut self) -> Result<RotationStep> {
        let [serving, successor] = [CERTIFICATE, NEXT_CERTIFICATE]
            .map(|part| self.objects.get(part).map(Material::of_secret));
        let state = (serving, self.registered_bundle());
        self.state.trust.take_if(|(known, _)| *known != state);
        let ((serving, registered), since) =
            self.state.trust.get_or_insert((state, Instant::now()));
        let rotation = Rotation {
            host: &self.options.operand.host(self.namespace),
            lifetime: self.options.certificate_lifetime,
            now: self.now,
            serving: serving.as_ref(),
            successor: successor.as_ref(),
            registered: registered.as_deref(),
            unchanged_for: since.elapsed(),
        };
        rotation.next_step().context("cannot issue a certificate")
    }

    async fn install_operand(&mut self) -> Result<()> {
        if self.is_switched_off() {
            // The registration goes first: without its pods, it would refuse every new pod.
            self.objects.remove(REGISTRATION).await?;
        }
        let Operand::Pods(pods @ Pods { image: Some(image), .. }) = &self.options.operand else {
            return Ok(());
        };
        for (part, manifest) in [
            (ACCOUNT, json!({})),
            (ROLE, manifests::role()),
            (ROLE_BINDING, manifests::binding(ROLE, self.namespace)),
            (CLUSTER_ROLE, manifests::cluster_role()),
            (CLUSTER_ROLE_BINDING, manifests::binding(CLUSTER_ROLE, self.namespace)),
            (SERVICE, manifests::service()),
        ] {
            self.ensure(part, manifest).await?;
        }
        match pods.kind {
            OperandKind::Deployment => self.ensure(BUDGET, manifests::budget()).await?,
            OperandKind::DaemonSet if self.is_switched_off() => {
                return self.objects.remove(DAEMON_SET).await;
            }
            OperandKind::DaemonSet => {}
        }
        if self.validate().is_err() {
            return Ok(());
        }
        let (version, overrides) = (&self.options.version, &self.overrides());
        let workload = Workload {
            pods,
            image,
            version,
            namespace: self.namespace,
            overrides,
            api_server: self.api_server,
        };
        let (part, manifest) = (workload::part(pods.kind), workload.manifest());
        if self.objects.get(part).is_some_and(workload::is_of_go_operator) {
            self.objects.remove(part).await?;
        }
        self.ensure(part, manifest).await
    }

    /// Once registered, the webhook stays so while it is down: pods then wait rather than escape.
    async fn register(&mut self) -> Result<()> {
        let is_ours = |stored| manifests::is_ours(stored, self.namespace);
        let bundle = match &self.waiting {
            Some(waiting) => Some(waiting.bundle.clone()),
            // The certificate's step failed, which is no reason to let the other fields drift.
            None if self.objects.get(REGISTRATION).is_some_and(is_ours) => self.registered_bundle(),
            None => None,
        };
        let Some(bundle) = &bundle else { return Ok(()) };
        let has_backend = !matches!(self.options.operand, Operand::Pods(Pods { image: None, .. }));
        let is_ready = || self.rollout().is_current && self.check_backend(bundle).is_ok();
        if self.is_switched_off()
            || !has_backend
            || self.objects.get(REGISTRATION).is_none() && !is_ready()
        {
            return Ok(());
        }
        let (operand, namespace) = (&self.options.operand, self.namespace);
        let manifest =
            |enforcement| manifests::registration(operand, namespace, bundle, enforcement);
        let enforcement = self.enforcement();
        self.ensure(REGISTRATION, manifest(enforcement)).await?;
        self.probe().await?;
        if enforcement == Enforcement::Trial && self.check_probe().is_ok() {
            self.ensure(REGISTRATION, manifest(Enforcement::Strict)).await?;
            self.probe().await?;
        }
        Ok(())
    }

    /// Probes a new route until the result is conclusive, and a failed route when its retry is due.
    async fn probe(&mut self) -> Result<()> {
        if self.check_objects().is_err() {
            self.state.probe = None;
            return Ok(());
        }
        loop {
            if let Some(probe) = self.current_probe() {
                let Some(due) = probe.retry_at() else { return Ok(()) };
                if probe.is_conclusive() && due > Instant::now() {
                    return Ok(());
                }
                self.objects.require_live()?;
                tokio::time::sleep_until(due.into()).await;
            }
            let (client, enforcement) = (self.objects.require_live()?, self.enforcement());
            let error = probe::send(client, self.namespace, enforcement).await;
            let earlier = self.state.probe.take();
            self.state.probe = Some(Probe::new(earlier, self.route(), error, Instant::now()));
        }
    }

    async fn exempt_system_namespaces(&mut self) -> Result<()> {
        if self.has_admission_policies {
            self.ensure(POLICY, manifests::policy()).await?;
            self.ensure(POLICY_BINDING, manifests::policy_binding()).await?;
        }
        Ok(())
    }

    async fn remove_unused(&mut self) -> Result<()> {
        let unused: &[Part] = match &self.options.operand {
            Operand::InProcess(_) => &OPERAND_PARTS,
            Operand::Pods(Pods { kind: OperandKind::Deployment, .. }) => &[DAEMON_SET],
            Operand::Pods(Pods { kind: OperandKind::DaemonSet, .. }) => &[DEPLOYMENT, BUDGET],
        };
        // A workload of the other kind serves until its replacement does.
        if self.is_switched_off() || self.check_available().is_ok() {
            self.objects.remove_owned(unused.iter().copied()).await?;
        }
        // The Go operator's registration calls through its APIService, and fails without it.
        let needs_leftovers = self
            .objects
            .get(REGISTRATION)
            .is_some_and(|it| !manifests::is_ours(it, self.namespace));
        if self.state.swept_for != self.owner.metadata.uid && !needs_leftovers {
            self.objects.remove_leftovers().await?;
            self.state.swept_for.clone_from(&self.owner.metadata.uid);
        }
        Ok(())
    }

    async fn ensure(&mut self, part: Part, manifest: Value) -> Result<()> {
        let owner_uid = self.owner.metadata.uid.as_deref().unwrap_or_default();
        let manifest = &manifests::owned(manifest, owner_uid);
        if self.objects.get(part).is_some_and(|stored| repaired(stored, manifest) == *stored) {
            return Ok(());
        }
        let stored = self.objects.get(part).cloned();
        let write = PlannedWrite { part, manifest, stored: stored.as_ref(), now: Instant::now() };
        if let Some(postponed) = self.state.repairs.postpone(&write) {
            self.postponed.push(postponed);
            return Ok(());
        }
        let outcome = self.objects.apply(part, manifest).await;
        // A rival that always writes first must slow us down too.
        let has_lost = outcome.as_ref().is_err_and(is_race) && self.state.repairs.is_repair(&write);
        if outcome.is_ok() || has_lost {
            self.state.repairs.record(&write);
        }
        outcome
    }

    /// How long until a rotation's next step, the next probe or a postponed repair is due.
    pub(super) fn next_due(&self) -> Option<Duration> {
        let interval = self.options.probe_interval;
        let retry = self.current_probe().and_then(|it| it.retry_at().or(it.repeat_at(interval)));
        let times = self.postponed.iter().map(|postponed| postponed.until).chain(retry);
        let delays = times.map(|time| time.saturating_duration_since(Instant::now()));
        delays.chain(self.waiting.as_ref().map(|waiting| waiting.next_step_in)).min()
    }

    pub(super) fn enforcement(&self) -> Enforcement {
        Enforcement::of(self.objects.get(REGISTRATION))
    }

    fn overrides(&self) -> DeploymentOverrides {
        self.owner.spec.deployment_overrides.clone().unwrap_or_default()
    }

    pub(super) fn is_switched_off(&self) -> bool {
        self.overrides().replicas == Some(0)
    }

    pub(super) fn registered_bundle(&self) -> Option<Vec<u8>> {
        self.objects
            .get(REGISTRATION)
            .map(|stored| decode(&stored["webhooks"][0]["clientConfig"]["caBundle"]))
    }
}
