//! The build controller, through the real binary, API server and registry.

mod base_updates;
mod bases;
mod images;
mod job_inputs;
pub(crate) mod job_result;
mod jobs;
mod life_cycle;
mod mirrors;
pub(crate) mod pool;
mod registries;
mod retention;
pub(crate) mod site;
mod status;
mod upgrade;
