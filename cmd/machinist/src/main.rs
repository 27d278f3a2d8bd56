//! The `machinist` command: flags and wiring.

fn main() {}
