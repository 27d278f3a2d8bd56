//! The names, labels and annotations of a build.

pub(crate) use machinist_api::keys::*;
pub(crate) use machinist_api::meta::{annotation, is_owned_by, is_terminating};
pub(crate) use machinist_osconfig::build_names::*;
