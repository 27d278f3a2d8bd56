//! Ignition configs: types, parsing, validation and merging.
