//! Everything that the controller can do, besides writing its statuses.

use std::sync::Arc;

use kube::core::ObjectMeta;
use machinist_api::os_build::MachineOSBuild;

use crate::job::{Blueprint, Input, InputKind};
use crate::objects::Job;
use crate::registry::Task;
use crate::state::{Annotations, BaseRecord};
use crate::transition::BuildTransition;

type Build = Arc<MachineOSBuild>;

pub(crate) enum Action {
    /// Stores the config's base, and removes an empty rebuild annotation in the same write.
    RecordBase(BaseRecord),
    AnnotateConfig(Annotations),
    CreateBuild(Box<MachineOSBuild>),
    AnnotateBuild(Build, Annotations),
    /// Writes a build's status, if the transition changes it.
    Transition(Build, BuildTransition),
    /// Deletes the object, for this reason. Its image stays.
    DeleteBuild(Build, &'static str),
    RemoveObsoleteFinalizer(Build),
    /// Checks whether the CRD accepts a reference by digest to this build's repository.
    ProbeDigestForm(Build),
    /// Starts a task in the registry, or keeps it running.
    RunTask(Box<Task>),
    /// Notes that the registry has this build's image.
    ConfirmImage {
        build: Build,
        becomes_current: bool,
    },
    /// Reads a build's Job and pods from the server, and why a pod was refused, if one was.
    ReadJob(Build),
    WriteJobInput(Build, Input),
    CreateJob(Box<Blueprint>),
    /// Reports the attempts of a Job that have failed since it was last seen.
    NoteAttempts {
        build: Build,
        job: Arc<Job>,
        cause: String,
    },
    DeleteJob(Build, Arc<Job>),
    DeleteJobInput(InputKind, Box<ObjectMeta>),
    /// Says that a Job's scratch images could not be removed.
    WarnOfScratch(Build, String),
}

impl Action {
    /// Whether a stale cache could make this action harmful. The executor then first checks the
    /// config, the pool, the policy and the ControllerConfig with the server.
    pub(crate) fn needs_fresh_inputs(&self) -> bool {
        matches!(
            self,
            Self::RecordBase(_)
                | Self::DeleteBuild(..)
                | Self::CreateJob(_)
                | Self::ConfirmImage { becomes_current: true, .. }
        )
    }
}
