//! Ignition configs: types, parsing, validation and merging.
//!
//! [`parse`] reads versions 2.2.0 and 3.0.0 to 3.5.0 into one model, [`Config`], which serializes
//! as version 3.5.0.
//!
//! ```
//! let text = r#"{"ignition": {"version": "3.2.0"},
//!     "storage": {"files": [{"path": "/etc/motd", "contents": {"source": "data:,hi%0A"}}]}}"#;
//! let config = machinist_ignition::parse(text)?.config;
//! let motd = config.storage.files[0].contents.inline(1024)?;
//! assert_eq!(motd.as_deref(), Some(&b"hi\n"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod contents;
mod credentials;
mod data_url;
mod field;
mod legacy;
mod merge;
mod parse;
mod problem;
pub mod secrets;
mod selection;
#[cfg(test)]
mod tests;
mod types;
pub mod unit;
mod validate;

pub use contents::{ContentsError, MAX_CONTENT_BYTES};
pub use credentials::Credential;
pub use merge::merge;
pub use parse::{Parsed, parse, parse_unchecked, parse_value};
pub use problem::{FieldPath, Invalid, Problem, Segment};
pub use selection::{InvalidGlob, Selection};
pub use types::*;

/// The version of every [`Config`].
pub const VERSION: &str = "3.5.0";
