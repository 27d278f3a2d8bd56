//! What a Job did to the provisional layer on which it ran.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::ConfigLayer;
use super::tree::{Body, Change, Entry};
use crate::index::{Filesystem, LayerIndex, Metadata, Object};

impl ConfigLayer {
    /// The paths of this layer that `job_layers`, lowest first, changed or removed.
    pub fn overridden_by(&self, job_layers: &[Arc<LayerIndex>]) -> BTreeSet<String> {
        let job = Filesystem::new(job_layers.to_vec());
        let is_overridden = |path: &Path, change: &Change| match (&change.entry, job.get(path)) {
            // A layer lists every directory in which something changed.
            (Some(Entry { body: Body::Directory, metadata, .. }), Some(found))
                if found.object == Object::Directory =>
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

    /// A SHA-256, in hex, of what this layer does at `paths`. While it stays the same, a Job that
    /// changed those paths would find them as it did before.
    pub fn fingerprint(&self, paths: &BTreeSet<String>) -> String {
        let mut hasher = Sha256::new();
        for path in paths {
            let state = match self.changes.get(Path::new(path)).map(|change| &change.entry) {
                None => "untouched".into(),
                Some(None) => "removed".into(),
                Some(Some(Entry { body, metadata: Metadata { mode, uid, gid }, .. })) => {
                    let body = match body {
                        Body::Directory => "directory".into(),
                        Body::File(contents) => format!("file {}", contents.sha256()),
                        Body::Symlink(target) => format!("symlink {}", target.display()),
                    };
                    format!("{mode:04o} {uid} {gid} {body}")
                }
            };
            hasher.update(format!("{path}\0{state}\0"));
        }
        hex::encode(hasher.finalize())
    }
}
