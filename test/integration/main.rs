//! The real binary against a real API server and registry.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod agent;
mod bad_input;
mod build;
mod chart;
mod cli;
mod crates;
mod guides;
mod helm_wait;
mod layer;
mod links;
mod manual;
mod observer;
mod registry;
mod render;
mod resource_override;
mod rollout;
mod runtime;
mod schemas;
mod signing;
