//! The product on a real one-node cluster.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod agent;
mod build;
mod chart;
mod image;
mod resource_override;
