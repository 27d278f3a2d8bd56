//! The render controller, in the real binary.

mod collection;
mod failures;
mod objects;
mod renders;
mod statuses;

pub(crate) use objects::*;
