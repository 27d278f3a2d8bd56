//! The keys of labels and annotations. A config is a MachineOSConfig, and a build a MachineOSBuild.

/// Label of a build and its objects: the pool.
pub const POOL: &str = "machineconfiguration.openshift.io/target-machine-config-pool";
/// Label of a build and its objects: the rendered MachineConfig.
pub const RENDER: &str = "machineconfiguration.openshift.io/rendered-machine-config";
/// Label of a build and its objects: the MachineOSConfig.
pub const CONFIG: &str = "machineconfiguration.openshift.io/machine-os-config";
/// Label of a Job, its pods and its inputs: the MachineOSBuild.
pub const BUILD: &str = "machineconfiguration.openshift.io/machine-os-build";
/// Label of the objects that exist only while a build runs.
pub const EPHEMERAL: &str = "machineconfiguration.openshift.io/ephemeral-build-object";
/// Label of the objects that a build makes.
pub const LAYERING: &str = "machineconfiguration.openshift.io/on-cluster-layering";
/// On a build: the name of its push Secret.
pub const PUSH_SECRET: &str = "machineconfiguration.openshift.io/rendered-image-push-secret";
/// On a config: the name of its current build.
pub const CURRENT_BUILD: &str = "machineconfiguration.openshift.io/current-machine-os-build";
/// On a config: a request to build again.
pub const REBUILD: &str = "machineconfiguration.openshift.io/rebuild";
/// On a new config: the image to start with. Also a label of the build that records it.
pub const PRE_BUILT: &str = "machineconfiguration.openshift.io/pre-built-image";
/// Label of a Job's copy of a registry Secret.
pub const CANONICAL_SECRET: &str = "machineconfiguration.openshift.io/canonicalizedSecret";
/// Label of a Job's copy of a registry Secret: the original's name.
pub const ORIGINAL_SECRET: &str = "machineconfiguration.openshift.io/originalSecretName";
/// On a node: the image that it runs.
pub const NODE_CURRENT_IMAGE: &str = "machineconfiguration.openshift.io/currentImage";
/// On a node: the image that it should run.
pub const NODE_DESIRED_IMAGE: &str = "machineconfiguration.openshift.io/desiredImage";
/// On a node: the rendered MachineConfig that it has.
pub const NODE_CURRENT_CONFIG: &str = "machineconfiguration.openshift.io/currentConfig";
/// On a node: the rendered MachineConfig that it should have.
pub const NODE_DESIRED_CONFIG: &str = "machineconfiguration.openshift.io/desiredConfig";
/// On a node: `Done`, `Working` or `Degraded`.
pub const NODE_STATE: &str = "machineconfiguration.openshift.io/state";
/// On a node: why it is degraded.
pub const NODE_REASON: &str = "machineconfiguration.openshift.io/reason";

/// Label of a node: its architecture, such as `amd64`.
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

/// Label of a node that the rollout controller updates: its pool. The agent runs on such nodes.
pub const ROLLOUT_POOL: &str = "machinist.dev/pool";
/// Label of a Secret, with the value `true`: it may go to nodes, although it holds a private key or
/// a token.
pub const FOR_NODES: &str = "machinist.dev/for-nodes";
/// On a node that has [`ROLLOUT_POOL`]: its latest slot, and whether the rollout controller has cordoned it.
pub const SLOT: &str = "machinist.dev/slot";
/// On a pool: its [`RolloutRecord`](crate::rollout::RolloutRecord).
pub const ROLLOUT: &str = "machinist.dev/rollout";
/// On a pool: each new value asks to try its target, and its failed nodes, again.
pub const RETRY: &str = "machinist.dev/retry";

/// On a config: its [`ImageHistory`](crate::os_build::ImageHistory).
pub const IMAGE_HISTORY: &str = "machinist/image-history";
/// On a build: what it is made from, as JSON. `machinist diff` reads its `kernelArguments`.
pub const FOUNDATION: &str = "machinist/foundation";
/// On a config: its [`ImageLog`](crate::os_build::ImageLog).
pub const IMAGE_LOG: &str = "machinist/image-log";
/// On a config: its [`EarlierArguments`](crate::os_build::EarlierArguments).
pub const EARLIER_ARGUMENTS: &str = "machinist/earlier-kernel-arguments";
/// Label of a MachineConfig, with the value `true`: its modes are meant, however unusual they are.
/// It is a label because Butane cannot write annotations.
pub const EXACT_MODES: &str = "machinist/exact-modes";
/// On a render: its [`SourceHashes`](crate::os_build::SourceHashes).
pub const SOURCE_HASHES: &str = "machinist/source-hashes";
/// On a BootcNodePool, or a pool with a rollout: see
/// [`BootcNodePool::handed_over`](crate::bootc::BootcNodePool::handed_over).
pub const HANDED_OVER: &str = "machinist/handed-over";
/// On a Job: the image that its stage `configs` starts from.
pub const PROVISIONAL_IMAGE: &str = "machinist/provisional-image";
/// On a Job's ConfigMap and Secrets: a hash that shows whether they are up to date.
pub const CONTENT_HASH: &str = "machinist/content-hash";
/// On a build: its image is never pruned.
pub const KEEP_IMAGE: &str = "machinist/keep-image";
/// On a config: the IDs of signing keys that are lost, so that no new image waits for them.
pub const LOST_KEYS: &str = "machinist/lost-keys";
/// On a BootcNodePool: the config whose image it takes.
pub const FOLLOWS: &str = "machinist/follows";
/// On the config observer's ConfigMap: why its contents are not up to date.
pub const OBSERVATION_ERRORS: &str = "machinist/observation-errors";
/// On a ConfigMap: which ConfigObserver owns each path of each file, as JSON.
pub const OBSERVED_PATHS: &str = "machinist/observed-paths";
/// The name of the Secret with the key of ConfigObservers' checksums, in the manager's namespace.
pub const CHECKSUM_KEY_SECRET: &str = "machinist-checksum-key";
/// Begins the annotations of a pod template that hold the checksums of what a ConfigObserver follows.
pub const CHECKSUM_PREFIX: &str = "checksum.machinist.dev/";
