//! What a Job did to the provisional layer on which it ran.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::ConfigLayer;
use super::tree::{Body, Change, Entry};
use crate::index::{Filesystem, Inode, LayerIndex};

impl ConfigLayer {
    /// The paths of this layer that `job_layers`, lowest first, changed or removed.
    pub fn overridden_by(&self, job_layers: &[Arc<LayerIndex>]) -> BTreeSet<String> {
        let job = Filesystem::new(job_layers.to_vec());
        let is_overridden = |path: &Path, change: &Change| match (&change.entry, job.get(path)) {
            // A Job's layer lists every parent of a change, so only new metadata overrides one.
            (Some(Entry { body: Body::Directory, metadata, .. }), Some(found))
                if found.inode == Inode::Directory =>
            {
                found.listed && found.metadata != *metadata
            }
            (_, Some(_)) => true,
            (Some(_), None) => job.hides(path),
            (None, None) => false,
        };
        let overridden = self.changes.iter().filter(|(path, change)| is_overridden(path, change));
        overridden.map(|(path, _)| path.to_string_lossy().into()).collect()
    }
}
