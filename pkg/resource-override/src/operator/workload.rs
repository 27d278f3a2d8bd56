//! The Deployment or DaemonSet that runs the webhook: its manifest, and how far it has got.

use machinist_api::autoscaling::DeploymentOverrides;
use machinist_api::config::ApiServer;
use serde_json::{Value, json};

use super::parts::{DAEMON_SET, DEPLOYMENT, Part};
use super::pods::OWNER_ANNOTATION;
use crate::names::{CLUSTER, OPERAND};
use crate::options::{HEALTH_PORT, METRICS_PORT, OperandKind, PodNetwork, Pods, WEBHOOK_PORT_NAME};

const DEFAULT_REPLICAS: i64 = 2;
/// Lets every node learn a route to a new pod before it is relied on.
const MIN_READY_SECONDS: u32 = 3;
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub(super) struct Workload<'a> {
    pub(super) pods: &'a Pods,
    pub(super) image: &'a str,
    pub(super) version: &'a str,
    pub(super) namespace: &'a str,
    pub(super) overrides: &'a DeploymentOverrides,
    pub(super) api_server: Option<&'a ApiServer>,
}

pub(super) fn part(kind: OperandKind) -> Part {
    match kind {
        OperandKind::Deployment => DEPLOYMENT,
        OperandKind::DaemonSet => DAEMON_SET,
    }
}

/// Such a workload is replaced, not rolled: its pods would count as available though they cannot
/// answer on our path, and their anti-affinity could keep ours off every node.
pub(super) fn is_of_go_operator(workload: &Value) -> bool {
    let hash = "clusterresourceoverride.operator.autoscaling.openshift.io/configuration.hash";
    workload["metadata"]["annotations"].get(hash).is_some()
}

impl Workload<'_> {
    /// The manifest holds neither the policy nor the certificate, so neither rolls the pods.
    pub(super) fn manifest(&self) -> Value {
        let replicas = self.overrides.replicas.unwrap_or(DEFAULT_REPLICAS);
        // A new pod cannot share a node's port with an old one, and there may be no spare node.
        let may_stop_first = self.pods.network == PodNetwork::Host && replicas > 1;
        let mut spec = match self.pods.kind {
            OperandKind::Deployment => json!({
                "replicas": replicas,
                "paused": null,
                "strategy": {
                    "type": "RollingUpdate",
                    "rollingUpdate": {"maxSurge": 1, "maxUnavailable": u8::from(may_stop_first)},
                },
            }),
            // Two pods cannot share a node's port.
            OperandKind::DaemonSet => json!({
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            }),
        };
        spec["minReadySeconds"] = MIN_READY_SECONDS.into();
        spec["selector"] = json!({"matchLabels": {OPERAND: "true"}});
        spec["template"] = json!({
            "metadata": {
                "labels": {OPERAND: "true"},
                "annotations": {
                    OWNER_ANNOTATION: CLUSTER,
                    // An upgrade rolls the pods even if the image's tag stays.
                    "machinist/version": self.version,
                },
            },
            "spec": self.pod(),
        });
        json!({"spec": spec})
    }

    fn pod(&self) -> Value {
        let is_daemon = self.pods.kind == OperandKind::DaemonSet;
        let node_selector = match &self.overrides.node_selector {
            given if !given.is_empty() => json!(given),
            _ => json!(is_daemon.then(|| json!({CONTROL_PLANE: ""}))),
        };
        let spreading = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
            "weight": 100,
            "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {OPERAND: "true"}}},
        }]}});
        json!({
            "serviceAccountName": OPERAND,
            "automountServiceAccountToken": true,
            "hostNetwork": (self.pods.network == PodNetwork::Host).then_some(true),
            "priorityClassName": self.pods.priority_class,
            "nodeName": null,
            "nodeSelector": node_selector,
            "tolerations": self.tolerations(),
            "affinity": (!is_daemon).then_some(spreading),
            "imagePullSecrets": self.pods.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "terminationGracePeriodSeconds": 30,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": null,
            "containers": [self.container()],
        })
    }

    fn tolerations(&self) -> Value {
        if !self.overrides.tolerations.is_empty() {
            let mut given = json!(self.overrides.tolerations);
            // The server drops empty strings, which would then look like drift.
            for toleration in
                given.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut)
            {
                toleration.retain(|_, value| value != "");
            }
            given
        } else if self.pods.kind == OperandKind::DaemonSet {
            let taints = [CONTROL_PLANE, "node-role.kubernetes.io/master"];
            json!(
                taints.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"}))
            )
        } else {
            let taints = ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
            json!(taints.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 120})))
        }
    }

    fn container(&self) -> Value {
        let mut args = vec![
            "webhook".to_string(),
            format!("--namespace={}", self.namespace),
            format!("--secure-port={}", self.pods.port),
            format!("--metrics-listen-address=:{METRICS_PORT}"),
            format!("--health-listen-address=:{HEALTH_PORT}"),
        ];
        let is_binding = |it: &&ApiServer| {
            !matches!(&*it.spec.tls_adherence, "" | "LegacyAdheringComponentsOnly")
        };
        if let Some(tls) = self.api_server.filter(is_binding).map(ApiServer::tls_settings) {
            args.push(format!("--tls-min-version={}", tls.min_version));
            args.push(format!("--tls-cipher-suites={}", tls.cipher_suites.join(",")));
        }
        let ports = [
            (WEBHOOK_PORT_NAME, self.pods.port),
            ("metrics", METRICS_PORT),
            ("health", HEALTH_PORT),
        ];
        let probe = |path: &str, period: u32| {
            json!({
                "httpGet": {"path": path, "port": HEALTH_PORT, "scheme": "HTTP"},
                "periodSeconds": period, "timeoutSeconds": 5, "successThreshold": 1, "failureThreshold": 3,
            })
        };
        json!({
            "name": OPERAND,
            "image": self.image,
            "imagePullPolicy": self.pods.pull_policy,
            "command": null,
            "args": args,
            "ports": ports.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"})),
            "readinessProbe": probe("/readyz", 2),
            "livenessProbe": probe("/healthz", 20),
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false, "privileged": null, "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": null,
        })
    }
}

/// What a workload's status says.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Rollout {
    /// Some pod, of any revision, answers reviews.
    pub(super) is_serving: bool,
    /// The status describes the present spec.
    pub(super) is_current: bool,
    /// The rollout of the present spec has passed its progress deadline.
    pub(super) has_timed_out: bool,
    /// What the rollout still waits for.
    pub(super) pending: Option<String>,
}

impl Rollout {
    pub(super) fn of(kind: OperandKind, workload: &Value) -> Self {
        let number =
            |pointer: &str| workload.pointer(pointer).and_then(Value::as_i64).unwrap_or_default();
        let [wanted, total, updated, available] = match kind {
            OperandKind::Deployment => [
                "/spec/replicas",
                "/status/replicas",
                "/status/updatedReplicas",
                "/status/availableReplicas",
            ],
            OperandKind::DaemonSet => [
                "/status/desiredNumberScheduled",
                "/status/currentNumberScheduled",
                "/status/updatedNumberScheduled",
                "/status/numberAvailable",
            ],
        }
        .map(number);
        let is_current = number("/status/observedGeneration") >= number("/metadata/generation");
        let mut conditions = workload["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.clone().rfind(|it| {
            it["reason"] == "ProgressDeadlineExceeded" || it["type"] == "ReplicaFailure"
        });

        let has_timed_out =
            is_current && conditions.any(|it| it["reason"] == "ProgressDeadlineExceeded");

        let pending = if !is_current {
            Some("its controller has not yet seen the latest change".into())
        } else if let Some(failure) = failure {
            Some(failure["message"].as_str().unwrap_or("it makes no progress").into())
        } else if kind == OperandKind::DaemonSet && wanted == 0 {
            Some("no node fits its node selector and tolerations".into())
        } else if updated < wanted || total > updated || available < updated {
            Some(format!(
                "{wanted} pods are wanted: {total} exist, {updated} are up to date, {available} are available"
            ))
        } else {
            None
        };
        let pending = pending.map(|cause: String| format!("{}: {cause}", part(kind)));
        Self { is_serving: available > 0, is_current, has_timed_out, pending }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_is_complete_only_when_every_pod_is_new_and_available() {
        let stalled = json!([{"reason": "ProgressDeadlineExceeded", "message": "timed out"}]);
        for (change, is_serving, pending) in [
            (json!({}), true, None),
            (json!({"observedGeneration": 1}), true, Some("has not yet seen")),
            (json!({"conditions": stalled}), true, Some("timed out")),
            (json!({"updatedReplicas": 1}), true, Some("1 are up to date")),
            (json!({"replicas": 3}), true, Some("3 exist")),
            (json!({"availableReplicas": null}), false, Some("0 are available")),
        ] {
            let mut deployment = json!({
                "metadata": {"generation": 2}, "spec": {"replicas": 2},
                "status": {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2},
            });
            json_patch::merge(&mut deployment["status"], &change);
            let rollout = Rollout::of(OperandKind::Deployment, &deployment);
            assert_eq!(rollout.is_serving, is_serving, "{change}");
            assert_eq!(rollout.pending.is_some(), pending.is_some(), "{change}");
            assert!(rollout.pending.unwrap_or_default().contains(pending.unwrap_or_default()));
        }
        let nowhere = Rollout::of(OperandKind::DaemonSet, &json!({}));
        assert!(nowhere.pending.unwrap().contains("no node fits"));
    }
}
