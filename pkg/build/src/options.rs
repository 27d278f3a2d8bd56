use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{SecurityContext, Toleration};
use machinist_image::Proxy;

/// How the build controller is set up.
#[derive(Clone)]
pub struct Options {
    /// Registries, as `host[:port]`, that are reached over plain HTTP.
    pub insecure_registries: Vec<String>,
    /// PEM certificates to trust for every registry, besides the system's.
    pub registry_ca: Vec<u8>,
    /// A `registries.conf`, whose tables replace a render's of the same prefix.
    pub registries_conf: Vec<u8>,
    /// The Jobs' proxy, unless the ControllerConfig names one.
    pub proxy: Proxy,
    /// Keeps the current image when only files, units or keys change.
    pub reuse_image_for_file_changes: bool,
    /// How many of a config's earlier successful builds are kept, as objects.
    pub history_limit: usize,
    /// How often to check that the registry still has each current image. Zero is never.
    pub recheck_period: Duration,
    /// How often to ask for the tag of a base that no pool follows. Zero is never.
    pub base_poll_interval: Duration,
    /// Whether the rollout controller runs, so that a policy's `rollout` takes effect.
    pub has_rollout_controller: bool,
    /// `None` is the default.
    pub workers: Option<usize>,
    /// For the builds that need a Job.
    pub job: JobOptions,
}

/// What the pods of build Jobs run, and within which limits.
#[derive(Clone, Debug)]
pub struct JobOptions {
    /// An image with `buildah` and `sh`.
    pub image: String,
    /// The pods' ServiceAccount. `None` selects the namespace's default.
    pub service_account: Option<String>,
    /// Quantities by resource name.
    pub requests: BTreeMap<String, String>,
    /// Quantities by resource name.
    pub limits: BTreeMap<String, String>,
    /// The container's security context. Each field that is set replaces the default for that
    /// field.
    pub security_context: SecurityContext,
    /// Labels that a node needs, besides Linux and the architecture.
    pub node_selector: BTreeMap<String, String>,
    /// Tolerations to add to the one for the architecture.
    pub tolerations: Vec<Toleration>,
    /// The time limit for all of a Job's attempts together.
    pub deadline: Duration,
}
