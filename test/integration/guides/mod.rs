//! The walk-through and the guides, run from their own pages. docs/internals/development.md says
//! how under "Testing a guide".

mod base_updates;
mod butane;
mod check_a_pull_request;
mod customize;
mod disconnected;
mod gitops;
mod overcommit;
mod pins;
mod reader;
mod roll_a_workload;
mod roll_out;
mod rotate_a_ca;
mod sign_images;
mod steps;
mod walkthrough;

pub(crate) use reader::Reader;
