//! What users do, as stages. The cluster settles after each.

use crate::backup::Backup;
use crate::nodes::NodeStep::*;
use crate::nodes::OS_NODE;
use crate::pool::{BUILD, CONFIG, POLICY, POOL};
use crate::resource_override::{CRO, MWC};
use crate::steps::Step::{self, *};

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) controllers: &'static Controllers,
    /// Without faults.
    pub(crate) prelude: &'static [&'static [Step]],
    pub(crate) stages: &'static [&'static [Step]],
}

impl Workload {
    pub(crate) fn has_nodes(&self) -> bool {
        self.controllers.kinds.contains(&OS_NODE)
    }
}

pub(crate) struct Controllers {
    pub(crate) flags: &'static [&'static str],
    /// The kinds whose objects make up the state. Only the first is polled.
    pub(crate) kinds: &'static [&'static str],
}

const IMAGE_KINDS: &[&str] = &[
    CONFIG,
    BUILD,
    POOL,
    POLICY,
    "MachineConfig",
    "BootcNodePool",
    "Job",
    "Pod",
    "ConfigMap",
    "Secret",
];

const IMAGES: Controllers =
    Controllers { flags: &["--controllers=render,build"], kinds: IMAGE_KINDS };

/// For the workloads that move the base's tag. A manager polls the tag when it starts, so a fault
/// that restarts it would have it report an update that is not due in the run without faults.
const UNPOLLED: Controllers = Controllers {
    flags: &["--controllers=render,build", "--base-poll-interval=0s"],
    kinds: IMAGE_KINDS,
};

const NO_HISTORY: Controllers = Controllers {
    flags: &["--controllers=render,build", "--base-poll-interval=0s", "--build-history-limit=0"],
    kinds: IMAGE_KINDS,
};

const OVERRIDE: Controllers = Controllers {
    flags: &["--controllers=resource-override", "--operand-image=registry.invalid/machinist:1"],
    kinds: &[
        CRO,
        "ResourceOverride",
        "Secret",
        MWC,
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ConfigMap",
        "Deployment",
        "PodDisruptionBudget",
        "Service",
        "ServiceAccount",
        "Role",
        "RoleBinding",
        "ClusterRole",
        "ClusterRoleBinding",
    ],
};

const OBSERVER: Controllers = Controllers {
    flags: &["--controllers=config-observer"],
    kinds: &["ConfigMap", "Deployment", "OpenShiftControllerManager"],
};

const DECLARED: Controllers =
    Controllers { kinds: &["Deployment", "ConfigMap", "ConfigObserver"], ..OBSERVER };

pub(crate) const ROLLOUT: Controllers = Controllers {
    flags: &["--controllers=render,build,rollout"],
    kinds: &[POOL, OS_NODE, "Node", POLICY, CONFIG, "ConfigMap"],
};

const BUILT: &[Step] = &[CreatePool, Configure, Start];
const JOB_STARTED: &[Step] = &[CreatePool, NarrowJobInputs, ConfigureJob, Start];

pub(crate) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "first-build",
        controllers: &IMAGES,
        prelude: &[],
        stages: &[&[CreatePool, Start], &[Configure]],
    },
    Workload {
        name: "config-change",
        controllers: &NO_HISTORY,
        prelude: &[BUILT],
        stages: &[&[MoveBase, SetMotd("two")]],
    },
    Workload {
        name: "rollback",
        controllers: &IMAGES,
        prelude: &[BUILT, &[SetMotd("two")]],
        stages: &[&[SetMotd("one")]],
    },
    Workload {
        name: "rebuild",
        controllers: &IMAGES,
        prelude: &[BUILT],
        stages: &[&[MoveBase, Rebuild]],
    },
    Workload {
        name: "follow",
        controllers: &UNPOLLED,
        prelude: &[BUILT],
        stages: &[&[MoveBase, FollowBase]],
    },
    Workload { name: "recreate", controllers: &IMAGES, prelude: &[BUILT], stages: &[&[Recreate]] },
    Workload {
        name: "signing",
        controllers: &IMAGES,
        prelude: &[&[CreatePool, Configure, SetKeys(1), Start]],
        stages: &[&[Sign]],
    },
    Workload {
        name: "second-key",
        controllers: &IMAGES,
        prelude: &[&[CreatePool, SetKeys(1), Sign, Configure, Start]],
        stages: &[&[SetKeys(2)]],
    },
    Workload {
        name: "job-build",
        controllers: &IMAGES,
        prelude: &[&[CreatePool, Start]],
        stages: &[&[ConfigureJob], &[RunJob], &[FinishJob]],
    },
    Workload {
        name: "job-inputs",
        controllers: &UNPOLLED,
        prelude: &[JOB_STARTED, &[FinishJob]],
        stages: &[&[MoveBase, SetMotd("two")], &[WidenJobInputs]],
    },
    Workload {
        name: "restore",
        controllers: &UNPOLLED,
        prelude: &[JOB_STARTED, &[FinishJob]],
        stages: &[&[MoveBase, Restore(Backup::Declared)]],
    },
    Workload {
        name: "restore-builds",
        controllers: &UNPOLLED,
        prelude: &[JOB_STARTED, &[FinishJob]],
        stages: &[&[MoveBase, Restore(Backup::Everything)]],
    },
    Workload {
        name: "half-change",
        controllers: &IMAGES,
        prelude: &[&[InstallBootc, CreatePool, SetPaused(true), Configure, Follow, Start]],
        stages: &[&[AddInvalid], &[SetPaused(false), Outwait], &[RemoveInvalid]],
    },
    Workload {
        name: "handover",
        controllers: &IMAGES,
        prelude: &[BUILT],
        stages: &[&[InstallBootc], &[Follow]],
    },
    Workload {
        name: "node-join",
        controllers: &ROLLOUT,
        prelude: &[BUILT, &[Nodes(AddNodes(1))]],
        stages: &[&[Nodes(RollOut(0))], &[Nodes(EndRollout)]],
    },
    Workload {
        name: "node-update",
        controllers: &ROLLOUT,
        prelude: &[BUILT, &[Nodes(AddNodes(2)), Nodes(RollOut(0))]],
        stages: &[&[Nodes(Update(1))]],
    },
    Workload {
        name: "node-canary",
        controllers: &ROLLOUT,
        prelude: &[BUILT, &[Nodes(AddNodes(2)), Nodes(RollOut(1))]],
        stages: &[&[Nodes(Break)]],
    },
    Workload {
        name: "node-live",
        controllers: &ROLLOUT,
        prelude: &[BUILT, &[Nodes(AddNodes(2)), Nodes(RollOutLive)]],
        stages: &[&[Nodes(Update(0))]],
    },
    Workload {
        name: "node-secret",
        controllers: &ROLLOUT,
        prelude: &[BUILT, &[Nodes(AddNodes(1)), Nodes(RollOut(0))]],
        stages: &[&[Nodes(DeliverSecret)], &[Nodes(RotateSecret)], &[Nodes(Reboot)]],
    },
    Workload {
        name: "override",
        controllers: &OVERRIDE,
        prelude: &[&[Start]],
        stages: &[&[InstallOverride], &[RunOperand], &[EditOverride]],
    },
    Workload {
        name: "rotation",
        controllers: &OVERRIDE,
        prelude: &[&[InstallOverride, Start], &[RunOperand]],
        stages: &[&[ChangeCertificateLifetime]],
    },
    Workload {
        name: "observed-change",
        controllers: &OBSERVER,
        prelude: &[&[CreateConfigMapSink, Start]],
        stages: &[&[SetHostname("one")], &[SetHostname("two")]],
    },
    Workload {
        name: "observed-resource",
        controllers: &OBSERVER,
        prelude: &[&[Start]],
        stages: &[&[CreateResourceSink], &[SetEverySource]],
    },
    Workload {
        name: "declared-observer",
        controllers: &DECLARED,
        prelude: &[&[PrepareObserver, Start]],
        stages: &[&[DeclareObserver], &[ChangeSetting], &[ChangePassword], &[MoveObservedPath]],
    },
];
