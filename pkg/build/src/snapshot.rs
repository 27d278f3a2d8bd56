//! One config's objects, the state of its background tasks and the time, as plain data.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_api::meta::{annotation, is_owned_by, is_terminating};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_image::kargs;
use machinist_runtime::TaskStatus;

use crate::base_polls::PollAnswer;
use crate::desired::Desired;
use crate::job::InputKind;
use crate::objects::{Job, Pod};
use crate::options::Options;
use crate::registry::{Access, TaskKey, TaskResult};
use crate::signing::SigningInputs;
use crate::state::{BaseRecord, BuildRecord};

/// All that a decision may depend on. The executor keeps it current with its own writes.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) options: Arc<Options>,
    pub(crate) namespace: String,
    pub(crate) now: Timestamp,
    pub(crate) config: Option<Arc<MachineOSConfig>>,
    pub(crate) pool: Option<Arc<MachineConfigPool>>,
    pub(crate) policy: Option<Arc<MachineOSPolicy>>,
    pub(crate) cluster: Option<Arc<ControllerConfig>>,
    /// Every build that names the config, including those that are being deleted.
    pub(crate) builds: Vec<Arc<MachineOSBuild>>,
    /// The pool's render and those of the builds, by name.
    pub(crate) renders: HashMap<String, Arc<MachineConfig>>,
    /// By the name of the build.
    pub(crate) jobs: HashMap<String, JobObjects>,
    pub(crate) signing: SigningInputs,
    pub(crate) desired: Result<Desired, Verdict>,
    /// Access with only the push Secret, which is enough to check our own images.
    pub(crate) push_access: Result<Access, Verdict>,
    pub(crate) access: Result<Access, Verdict>,
    /// What the base's tag named at the last poll.
    pub(crate) base_answer: Option<PollAnswer>,
    /// Those of the pool's nodes. They are counted only for a pin.
    pub(crate) node_architectures: BTreeSet<String>,
    /// Whether a BootcNodePool follows the config. This too is looked up only for a pin.
    pub(crate) has_follower: bool,
    /// Only for a pin: its kernel arguments, and those of each image that the pool's nodes run, as
    /// far as builds record them.
    pub(crate) pinned_arguments: Option<Vec<String>>,
    pub(crate) arguments_in_use: Vec<Vec<String>>,
    pub(crate) tasks: HashMap<TaskKey, TaskStatus<TaskResult>>,
    pub(crate) notes: Notes,
}

/// What this process has learnt about a config. Losing it costs requests, never correctness.
#[derive(Clone, Default)]
pub(crate) struct Notes {
    /// The UID of a build whose image the registry has just confirmed, until the status names it.
    pub(crate) confirmed_build: Option<String>,
    /// Whether it is time to ask the registry for the current image again.
    pub(crate) is_check_due: bool,
    /// A repository, and why the CRD refuses its digest form, if it does.
    pub(crate) digest_form: Option<(String, Option<String>)>,
    /// A Job's UID, and how many of its attempts had failed when it was last seen.
    pub(crate) failed_attempts: Option<(String, u32)>,
}

/// The objects that have the names of a build's Job and inputs, whoever owns them.
#[derive(Clone, Default)]
pub(crate) struct JobObjects {
    pub(crate) job: Option<Arc<Job>>,
    pub(crate) pods: Vec<Arc<Pod>>,
    pub(crate) inputs: Vec<(InputKind, ObjectMeta)>,
    /// Whether the Job and its pods come from the server, and not from the caches.
    pub(crate) is_live: bool,
    /// Why the server refuses the Job's pod. Only a live read finds that out.
    pub(crate) pod_refusal: Option<String>,
}

impl Snapshot {
    /// The config, unless it is being deleted.
    pub(crate) fn live_config(&self) -> Option<&Arc<MachineOSConfig>> {
        self.config.as_ref().filter(|config| !is_terminating(&***config))
    }

    /// Whether the config that controls a build is gone, even if another now has its name.
    pub(crate) fn is_abandoned(&self, build: &MachineOSBuild) -> bool {
        let is_orphaning = |it: &MachineOSConfig| it.finalizers().iter().any(|f| f == "orphan");
        let keeps_it = |config: &MachineOSConfig| {
            is_owned_by(build, config) && (!is_terminating(config) || is_orphaning(config))
        };
        let mut owners = build.owner_references().iter();
        owners.any(|owner| owner.kind == "MachineOSConfig" && owner.controller == Some(true))
            && !self.config.as_deref().is_some_and(keeps_it)
    }

    /// The config's builds that are neither being deleted nor abandoned.
    pub(crate) fn history(&self) -> impl Iterator<Item = &Arc<MachineOSBuild>> {
        self.builds.iter().filter(|it| !is_terminating(&***it) && !self.is_abandoned(it))
    }

    pub(crate) fn build(&self, name: &str) -> Option<&Arc<MachineOSBuild>> {
        self.builds.iter().find(|build| build.metadata.name.as_deref() == Some(name))
    }

    /// Whether the config's status names this build and its image.
    pub(crate) fn is_current(&self, build: &MachineOSBuild) -> bool {
        let Some(status) = self.config.as_ref().and_then(|config| config.status.as_ref()) else {
            return false;
        };
        status.machine_os_build.as_ref().map(|it| &it.name) == build.metadata.name.as_ref()
            && build.image().is_some()
            && build.image() == status.current_image_pull_spec.as_deref()
    }

    pub(crate) fn current(&self) -> Option<&Arc<MachineOSBuild>> {
        self.history().find(|build| self.is_current(build))
    }

    pub(crate) fn base_record(&self, config: &MachineOSConfig) -> BaseRecord {
        let annotated = annotation(config, keys::CURRENT_BUILD).and_then(|name| self.build(name));
        BaseRecord::of(config, annotated.or(self.current()).map(Arc::as_ref))
    }

    /// The kernel arguments of a build's image, if it has one and they are known.
    pub(crate) fn kernel_arguments(&self, build: &MachineOSBuild) -> Option<Vec<String>> {
        build.image()?;
        BuildRecord::of(build)?.kernel_arguments.or_else(|| {
            let render = self.renders.get(&build.spec.machine_config.name)?;
            kargs::literal(&render.spec.kernel_arguments).ok()
        })
    }

    pub(crate) fn job_objects(&self, build: &MachineOSBuild) -> JobObjects {
        self.jobs.get(&build.name_any()).cloned().unwrap_or_default()
    }

    /// The Job that a build owns.
    pub(crate) fn job(&self, build: &MachineOSBuild) -> Option<&Arc<Job>> {
        self.jobs.get(&build.name_any())?.job.as_ref().filter(|job| is_owned_by(&***job, build))
    }
}
