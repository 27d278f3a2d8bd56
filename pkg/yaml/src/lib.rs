//! YAML as Go programs read and write it.
//!
//! [`to_string`] writes the bytes that go-yaml 2.4 writes, which object names are hashed from
//! ([`name_hash`]). [`read`] and [`from_str`] give a file the meaning that kubectl gives it.
//!
//! ```
//! let value = machinist_yaml::from_str("mode: 0644\nenabled: yes\nversion: '4.22'\n")?;
//! assert_eq!(machinist_yaml::to_string(&value), "enabled: true\nmode: 420\nversion: \"4.22\"\n");
//! # Ok::<(), machinist_yaml::Error>(())
//! ```

#![warn(missing_docs)]

mod document;
mod emit;
mod error;
mod key_order;
mod name;
mod parse;
mod read;
mod resolve;
#[cfg(test)]
mod tests;
mod tree;

pub use document::{Document, Node, Size};
pub use emit::{from_json, to_string};
pub use error::Error;
pub use name::name_hash;
pub use read::{MAX_BYTES, from_str, read, read_each};
