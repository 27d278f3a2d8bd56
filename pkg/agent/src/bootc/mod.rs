//! bootc's stable command line.

mod status;

pub use self::status::Deployments;
