//! Reads a pod's JSON, and says where an object is wrong.

use anyhow::anyhow;
use machinist_runtime::{BadField, bad_field};
use machinist_sizing::Pod;

use crate::finding::Finding;
use crate::input::FileObject;

pub(super) fn decode_pod(json: &str) -> Result<Pod<'_>, BadField> {
    serde_json::from_str(json)
        .map_err(|error| bad_field(json, error, |json| serde_json::from_str::<Pod>(json).err()))
}

pub(super) fn in_cluster(bad: BadField, kind: &str) -> anyhow::Error {
    anyhow!("cannot read a {kind} of the cluster: {bad}")
}

/// `prefix` is the path of the part of `object` that was decoded, with its last dot.
pub(super) fn in_file(bad: BadField, object: &FileObject, prefix: &str) -> Finding {
    object.finding(format!("{prefix}{}", bad.field).trim_end_matches('.'), bad.cause)
}
