//! Keys, and the formats in which cosign, bootc and podman store an image's signatures.
//!
//! Nothing here does I/O. A [`simple`] signature is the only kind that nodes can verify. A
//! [`bundle`] is cosign 3's kind, and also holds an image's [`Provenance`].

#![warn(missing_docs)]

pub mod bundle;
mod encrypted;
mod key;
mod provenance;
pub mod simple;
#[cfg(test)]
mod tests;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer};

pub use key::{KeyError, PublicKey, SigningKey};
pub use provenance::{BuiltBy, Provenance};

/// Reads bytes that JSON holds in base64, as Go writes them.
fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
