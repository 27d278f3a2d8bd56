//! The objects that the operator keeps or removes. Each has a fixed name, so it can be watched,
//! and access to it granted, by that name.

use std::fmt;

use kube::api::{ApiResource, GroupVersionKind};

use crate::names::{OPERAND, SERVING_SECRET, WEBHOOK};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub(super) kind: PartKind,
    pub(super) name: &'static str,
    pub(super) place: PartScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PartKind {
    group: &'static str,
    pub(super) name: &'static str,
    plural: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum PartScope {
    Cluster,
    OwnNamespace,
    KubeSystem,
}

impl PartKind {
    const fn new(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural }
    }

    const fn local(self, name: &'static str) -> Part {
        Part { kind: self, name, place: PartScope::OwnNamespace }
    }

    const fn global(self, name: &'static str) -> Part {
        Part { kind: self, name, place: PartScope::Cluster }
    }
}

impl Part {
    pub(super) fn resource(&self) -> ApiResource {
        let PartKind { group, name, plural } = self.kind;
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", name), plural)
    }

    pub(super) fn namespace<'a>(&self, own: &'a str) -> Option<&'a str> {
        match self.place {
            PartScope::Cluster => None,
            PartScope::OwnNamespace => Some(own),
            PartScope::KubeSystem => Some("kube-system"),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}

const ADMISSION: &str = "admissionregistration.k8s.io";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
const SECRETS: PartKind = PartKind::new("", "Secret", "secrets");
const CONFIG_MAPS: PartKind = PartKind::new("", "ConfigMap", "configmaps");
const ROLE_BINDINGS: PartKind = PartKind::new(RBAC, "RoleBinding", "rolebindings");
const CLUSTER_ROLES: PartKind = PartKind::new(RBAC, "ClusterRole", "clusterroles");
const CLUSTER_ROLE_BINDINGS: PartKind =
    PartKind::new(RBAC, "ClusterRoleBinding", "clusterrolebindings");

pub(super) const REGISTRATION: Part =
    PartKind::new(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
        .global(WEBHOOK);
pub(super) const POLICY: Part =
    PartKind::new(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
        .global("resourceoverride-exempt-namespace");
pub(super) const POLICY_BINDING: Part = PartKind::new(
    ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
)
.global(POLICY.name);
pub(super) const CONFIGURATION: Part = CONFIG_MAPS.local("clusterresourceoverride-configuration");
pub(super) const CERTIFICATE: Part = SECRETS.local(SERVING_SECRET);
pub(super) const NEXT_CERTIFICATE: Part =
    SECRETS.local("server-serving-cert-clusterresourceoverride-next");
pub(super) const DEPLOYMENT: Part =
    PartKind::new("apps", "Deployment", "deployments").local(OPERAND);
pub(super) const DAEMON_SET: Part = PartKind::new("apps", "DaemonSet", "daemonsets").local(OPERAND);
pub(super) const BUDGET: Part =
    PartKind::new("policy", "PodDisruptionBudget", "poddisruptionbudgets").local(OPERAND);
pub(super) const SERVICE: Part = PartKind::new("", "Service", "services").local(OPERAND);
pub(super) const ACCOUNT: Part =
    PartKind::new("", "ServiceAccount", "serviceaccounts").local(OPERAND);
pub(super) const ROLE: Part = PartKind::new(RBAC, "Role", "roles").local(OPERAND);
pub(super) const ROLE_BINDING: Part = ROLE_BINDINGS.local(OPERAND);
pub(super) const CLUSTER_ROLE: Part =
    CLUSTER_ROLES.global("default-aggregated-apiserver-clusterresourceoverride");
pub(super) const CLUSTER_ROLE_BINDING: Part = CLUSTER_ROLE_BINDINGS.global(CLUSTER_ROLE.name);

/// The parts that an in-process webhook does not need, in the order of removal.
pub(super) const OPERAND_PARTS: [Part; 9] = [
    DEPLOYMENT,
    DAEMON_SET,
    BUDGET,
    SERVICE,
    CLUSTER_ROLE_BINDING,
    CLUSTER_ROLE,
    ROLE_BINDING,
    ROLE,
    ACCOUNT,
];

/// All parts, in the order of removal. The registration goes first, so that no call fails.
pub(super) fn all() -> impl Iterator<Item = Part> {
    let last = [NEXT_CERTIFICATE, CERTIFICATE, CONFIGURATION];
    [REGISTRATION, POLICY_BINDING, POLICY].into_iter().chain(OPERAND_PARTS).chain(last)
}

/// What the Go operator installed, and nothing uses here.
pub(super) const LEFTOVERS: [Part; 5] = [
    PartKind::new("apiregistration.k8s.io", "APIService", "apiservices")
        .global("v1.admission.autoscaling.openshift.io"),
    CLUSTER_ROLE_BINDINGS.global("auth-delegator-clusterresourceoverride"),
    CLUSTER_ROLES.global("system:clusterresourceoverride-requester"),
    Part {
        kind: ROLE_BINDINGS,
        name: "extension-server-authentication-reader-clusterresourceoverride",
        place: PartScope::KubeSystem,
    },
    CONFIG_MAPS.local("clusterresourceoverride-service-serving"),
];
