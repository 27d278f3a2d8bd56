//! Ways to read time and memory that this program's own slowness does not blur.

mod usage;
mod watch;
mod wire;

pub(crate) use self::usage::{CpuMeter, Memory, connections_to};
pub(crate) use self::watch::Watch;
pub(crate) use self::wire::Wire;
