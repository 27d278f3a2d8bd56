//! Names shared with the Go original, and between the operator and the webhook.

/// The one ClusterResourceOverride that counts.
pub(crate) const CLUSTER: &str = "cluster";
/// The operand's workload, Service and most else; also its pods' label.
pub(crate) const OPERAND: &str = "clusterresourceoverride";
/// The webhook configuration, and the webhook in it.
pub(crate) const WEBHOOK: &str = "clusterresourceoverrides.admission.autoscaling.openshift.io";
pub(crate) const WEBHOOK_PATH: &str =
    "/apis/admission.autoscaling.openshift.io/v1/clusterresourceoverrides";
pub(crate) const SERVING_SECRET: &str = "server-serving-cert-clusterresourceoverride";

/// On a namespace, with the value `true`.
pub(crate) const OPT_IN_LABEL: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/enabled";
/// On a namespace. Its pods are never intercepted if the value is one of [`EXEMPT_RUN_LEVELS`].
pub(crate) const RUN_LEVEL_LABEL: &str = "openshift.io/run-level";
pub(crate) const EXEMPT_RUN_LEVELS: [&str; 2] = ["0", "1"];
/// On a pod, with any value but `false`.
pub(crate) const RELABEL_LABEL: &str = "forceselinuxrelabel.admission.node.openshift.io/enabled";
/// On a pod, followed by a container's name.
pub(crate) const ORIGINAL_REQUEST_PREFIX: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/original-cpu-request-";
