//! Shared by this crate's unit tests.

use proptest::test_runner::{Config, RngSeed};

use crate::{ContextOptions, ControllerContext};

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A context for tests that make no request.
pub(crate) fn offline_context() -> ControllerContext {
    let config = kube::Config::new(http::Uri::from_static("http://127.0.0.1:0"));
    ControllerContext::new(config, ContextOptions::new("test", "0", "default")).unwrap()
}
