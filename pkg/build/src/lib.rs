//! Builds an OS image from a pool's rendered MachineConfig.
