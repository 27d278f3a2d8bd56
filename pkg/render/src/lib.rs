//! Merges a pool's MachineConfigs into one.
