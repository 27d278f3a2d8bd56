//! The build controller, through the real binary, API server and registry.

mod images;
mod job_result;
mod jobs;
mod life_cycle;
pub(crate) mod pool;
mod pruning;
mod registries;
pub(crate) mod site;
