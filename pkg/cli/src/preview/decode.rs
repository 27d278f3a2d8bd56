//! Reads an object's JSON, and names the field that is wrong.

use anyhow::anyhow;
use serde::Deserialize;

use crate::finding::Finding;
use crate::input::FileObject;

/// A field of an object that cannot be read.
pub(super) struct BadField {
    pub(super) field: String,
    pub(super) cause: String,
}

impl BadField {
    pub(super) fn in_cluster(self, kind: &str) -> anyhow::Error {
        anyhow!("cannot read a {kind} of the cluster: {}: {}", self.field, self.cause)
    }

    /// `prefix` is the path of the part of `object` that was decoded, with its last dot.
    pub(super) fn in_file(self, object: &FileObject, prefix: &str) -> Finding {
        object.finding(format!("{prefix}{}", self.field).trim_end_matches('.'), self.cause)
    }
}

/// Tracking the field's path is slow, so it is done only to word an error.
pub(super) fn decode<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, BadField> {
    serde_json::from_str(json).or_else(|_| {
        let input = &mut serde_json::Deserializer::from_str(json);
        serde_path_to_error::deserialize(input).map_err(|error| {
            // The line and column are those of the JSON, and not of the user's file.
            let cause = error.inner().to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause).into();
            BadField { field: error.path().to_string().trim_start_matches('.').into(), cause }
        })
    })
}
