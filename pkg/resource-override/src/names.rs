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

/// The entry of the webhook configuration that sends the operator's dry runs to the webhook.
pub(crate) const PROBE_WEBHOOK: &str =
    "probe.clusterresourceoverrides.admission.autoscaling.openshift.io";
/// The label that such a dry run adds, and the value that the webhook gives to it.
pub(crate) const PROBE_LABEL: &str = "machinist/probe";
pub(crate) const PROBE_ANSWER: &str = "answered";
