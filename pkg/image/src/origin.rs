//! Tells from an image's labels whether machinist made it.

use machinist_registry::oci::{Config, Labels};

use crate::record::{BASE, FoundationRecord, JOB, JOB_STARTED, PROVISIONAL_LAYER};

/// What an image's labels say of how it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The pool. The result of a Job whose last stage starts from another image has none.
    pub pool: Option<String>,
    /// The rendered MachineConfig, if the image names a pool.
    pub render: Option<String>,
    /// Whether this is a Job's provisional image or its result, and not a finished image.
    pub is_scratch: bool,
    /// When a scratch image's build was created, in the form of RFC 3339.
    pub started: Option<String>,
}

impl Origin {
    /// `None` for any other image, including one that was built from a finished image of ours and
    /// has inherited its labels.
    pub fn of(config: &Config) -> Option<Self> {
        let label = |name: &str| config.config.labels.get(name).cloned();
        let render = label("machineconfig");
        let is_scratch = label(JOB).or(label(PROVISIONAL_LAYER)).is_some();
        // An instruction such as LABEL or ENV adds no layer, but it adds a step.
        let last_step = config.history.last().and_then(|step| step.created_by.as_deref());
        let is_finished = FoundationRecord::read(config).is_some()
            && last_step.and_then(|step| step.strip_prefix("machinist: ")) == render.as_deref();
        (is_scratch || is_finished).then(|| Self {
            pool: label("machineconfigpool"),
            render,
            is_scratch,
            started: label(JOB_STARTED),
        })
    }

    /// Whether an index with these annotations was written by machinist. Its parts say for which pool.
    pub fn marks_index(annotations: &Labels) -> bool {
        annotations.contains_key(BASE)
    }
}
