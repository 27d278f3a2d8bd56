//! The controllers on OpenShift's own CRDs, and its validation suites on ours.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod build;
mod observer;
mod render;
mod resource_override;
