//! Pairs faults with their targets. The targets come from each workload's run without faults.

use std::collections::BTreeSet;
use std::fmt;

use crate::run::Recording;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// SIGKILL once a write has succeeded.
    Kill,
    /// SIGKILL just before a command reaches the host.
    KillBefore,
    /// The sender is killed with a write under way, which arrives once its successor is at rest.
    LateWrite,
    LostReply,
    Refused(u16),
    DelayedWatch,
    DroppedWatch,
    ExpiredWatch,
    /// Objects are created and deleted while the watch is behind, and then it expires.
    Unseen,
    ApiServerRestart,
    EtcdRestart,
    SilentWrite,
    SilentWatch,
    SilentDownload,
    CutDownload,
    WrongBytes,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Kill => "kill",
            Self::KillBefore => "kill-before",
            Self::LateWrite => "late-write",
            Self::LostReply => "lost-reply",
            Self::Refused(code) => return formatter.pad(&code.to_string()),
            Self::DelayedWatch => "delayed-watch",
            Self::DroppedWatch => "dropped-watch",
            Self::ExpiredWatch => "410",
            Self::Unseen => "unseen",
            Self::ApiServerRestart => "apiserver-restart",
            Self::EtcdRestart => "etcd-restart",
            Self::SilentWrite => "silent-write",
            Self::SilentWatch => "silent-watch",
            Self::SilentDownload => "silent-download",
            Self::CutDownload => "cut-download",
            Self::WrongBytes => "wrong-bytes",
        })
    }
}

#[derive(Clone)]
pub(crate) enum Target {
    /// The nth call with this label.
    Call(String, usize),
    /// Every call with this label, in one run.
    Each(String),
    Watch {
        resource: String,
        needs_decoy: bool,
    },
}

impl Target {
    /// The call's label, or the watch's resource.
    pub(crate) fn label(&self) -> &str {
        let (Self::Call(label, _) | Self::Each(label) | Self::Watch { resource: label, .. }) = self;
        label
    }

    /// Whether it is a call of the render or the build controller, which have their own workloads.
    fn is_about_images(&self) -> bool {
        let resources = [
            "machineconfigs",
            "machineosconfigs",
            "machineosbuilds",
            "manifest",
            "blob",
            "upload",
            "mount",
            "discovery",
        ];
        !matches!(self, Self::Watch { .. })
            && self.label().split('-').any(|it| resources.contains(&it))
    }
}

#[derive(Clone)]
pub(crate) struct Case<'a> {
    pub(crate) recording: &'a Recording,
    pub(crate) fault: Fault,
    pub(crate) target: Target,
}

impl Case<'_> {
    pub(crate) fn name(&self) -> [String; 3] {
        let target = match &self.target {
            Target::Call(label, nth) => format!("{label}.{nth}"),
            Target::Each(label) => label.clone(),
            Target::Watch { resource, .. } => resource.clone(),
        };
        [self.recording.workload.name.into(), self.fault.to_string(), target]
    }

    /// Faults that cost seconds of CPU, or wait out a deadline. A seed picks some of their targets.
    pub(crate) fn is_slow(&self) -> bool {
        use Fault::*;
        matches!(
            self.fault,
            ApiServerRestart | EtcdRestart | SilentWrite | SilentWatch | SilentDownload
        )
    }
}

pub(crate) fn all(recordings: &[Recording]) -> Vec<Case<'_>> {
    use Fault::*;
    let mut cases = Vec::new();
    for recording in recordings {
        let mut add = |faults: &[Fault], target: Target| {
            if recording.workload.has_nodes() && target.is_about_images() {
                return;
            }
            cases.extend(faults.iter().map(|&fault| Case {
                recording,
                fault,
                target: target.clone(),
            }));
        };
        for (label, count) in &recording.counts.writes {
            let failures = [LostReply, Refused(409), Refused(429), Refused(500)];
            // Nothing waits for an Event, so one failed Event cannot hide the failure of another.
            let is_event = label == "post-events";
            add(if is_event { &failures } else { &[] }, Target::Each(label.clone()));
            for target in (1..=*count).map(|nth| Target::Call(label.clone(), nth)) {
                if label.contains("-run-") {
                    // systemd runs one bootc at a time, so none can come late.
                    add(&[Kill, KillBefore], target.clone());
                    // A unit that fails to restart rightly changes the outcome: the image is bad.
                    if !label.ends_with("-systemctl-restart") {
                        add(&[LostReply, Refused(500)], target);
                    }
                    continue;
                }
                add(&[Kill, LateWrite], target.clone());
                if !is_event {
                    add(&failures, target.clone());
                    add(&[SilentWrite, ApiServerRestart, EtcdRestart], target);
                }
            }
        }
        for (label, count) in &recording.counts.downloads {
            for nth in 1..=*count {
                add(&[CutDownload, WrongBytes, SilentDownload], Target::Call(label.clone(), nth));
            }
        }
        for resource in recording.counts.eventful.iter().cloned() {
            let is_created = recording.created.contains(&resource);
            // An agent notices a silent watch only after minutes, which is longer than a run.
            let is_managers = recording.watched.contains(&resource);
            let target = Target::Watch { resource, needs_decoy: false };
            add(&[DelayedWatch, DroppedWatch, ExpiredWatch], target.clone());
            add(if is_managers { &[SilentWatch] } else { &[] }, target.clone());
            add(if is_created { &[Unseen] } else { &[] }, target);
        }
    }
    let decoys = with_decoys(recordings, &cases);
    cases.extend(decoys);
    cases
}

/// Gives each watched kind the watch faults that it lacks so far.
fn with_decoys<'a>(recordings: &'a [Recording], cases: &[Case]) -> Vec<Case<'a>> {
    use Fault::*;
    let mut covered: BTreeSet<_> =
        cases.iter().map(|case| (case.fault, case.name()[2].clone())).collect();
    let mut added = Vec::new();
    for recording in recordings.iter().filter(|recording| !recording.workload.prelude.is_empty()) {
        for resource in &recording.watched {
            for fault in [DelayedWatch, DroppedWatch, ExpiredWatch, Unseen] {
                if covered.insert((fault, resource.clone())) {
                    let target = Target::Watch { resource: resource.clone(), needs_decoy: true };
                    added.push(Case { recording, fault, target });
                }
            }
        }
    }
    added
}
