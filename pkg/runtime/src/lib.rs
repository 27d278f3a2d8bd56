//! A runtime for Kubernetes controllers, on top of [`kube`]. It knows no domain.
//!
//! A program builds one [`ControllerContext`], asks it for clients and shared [`Informer`]s,
//! describes each [`Controller`] by what wakes it and a [`Syncer`], and hands them to a [`Manager`].
//!
//! | Part | Promise |
//! |---|---|
//! | [`ControllerContext`] | One watch per kind and scope, however many controllers use it |
//! | [`Informer`] | No delete is missed. A kind that is not served, or an object that does not decode, holds back nothing else |
//! | [`Controller`] | One worker per key. Changed objects come before resyncs, and nothing starves. Errors and panics are retried |
//! | [`Tasks`] | Slow work runs beside the workers, is retried, and wakes the sync that started it |
//! | [`Manager`] | One leader at a time, which starts no write after its renew deadline |
//!
//! # Example
//!
//! This is `examples/mirror.rs`.
//!
//! ```no_run
#![doc = include_str!("../examples/mirror.rs")]
//! ```

#![warn(missing_docs)]

mod client;
mod context;
mod controller;
mod election;
mod endpoints;
mod events;
mod informer;
mod json;
mod key;
pub mod logging;
mod manager;
mod metrics;
mod queue;
mod tasks;
#[cfg(test)]
mod tests;

pub use client::{
    ApiErrorExt, ClientBuilder, Impersonation, Writer, Written, json_patch, load_kubeconfig,
};
pub use context::{ContextOptions, ControllerContext, Factories};
pub use controller::{
    Controller, ControllerBuilder, Filter, Requeue, SyncContext, Syncer, Terminal,
};
pub use election::{ElectionOptions, Leadership, NotLeading};
pub use endpoints::{Health, Server, ServingCertificate, TlsOptions};
pub use events::Recorder;
pub use informer::{
    AvailableResources, CacheState, Event, Factory, Index, Informer, LabelIndex, Object, OnDemand,
    SelectorIndex, Subscription, Undecodable,
};
pub use json::{BadField, bad_field, from_json};
pub use key::Key;
pub use manager::{
    Manager, ManagerOptions, Rival, Runnable, SecureMetrics, Stage, shutdown_signal,
};
pub use metrics::Metrics;
pub use queue::{Backoff, Queue, RateLimiter};
pub use tasks::{RetryableError, TaskStatus, Tasks};
pub use tokio_util::sync::CancellationToken;
