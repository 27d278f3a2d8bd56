//! Images that the manager built, installed and booted in QEMU. `make boot` runs this suite.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "tests fail by panicking"
)]

mod harness;
mod host_data;
mod layer;
mod life_cycle;
mod live;
mod rollout;
mod upgrade;
