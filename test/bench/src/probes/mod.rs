//! Measures time and memory without including the benchmark's own overhead.

mod usage;
mod watch;
mod wire;

pub(crate) use self::usage::{CpuMeter, Memory, connections_to};
pub(crate) use self::watch::Watch;
pub(crate) use self::wire::Wire;
