//! Ignition configs: types, parsing, validation and merging.
//!
//! [`parse`] reads versions 2.2.0 and 3.0.0 to 3.6.0 into one model, [`Config`]. That serializes as
//! version 3.5.0, or as 3.6.0 if it uses something that only 3.6 allows.
//!
//! ```
//! let text = r#"{"ignition": {"version": "3.2.0"},
//!     "storage": {"files": [{"path": "/etc/motd", "contents": {"source": "data:,hi%0A"}}]}}"#;
//! let config = machinist_ignition::parse(text)?.config;
//! let motd = config.storage.files[0].contents.inline(1024)?;
//! assert_eq!(motd.as_deref(), Some(&b"hi\n"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod contents;
mod credentials;
mod data_url;
mod field;
mod legacy;
mod merge;
mod mode;
mod parse;
mod report;
pub mod secrets;
mod selection;
mod shorthand;
mod spelling;
#[cfg(test)]
mod tests;
mod types;
pub mod unit;
mod validate;

pub use contents::{ContentsError, MAX_CONTENT_BYTES};
pub use credentials::Credential;
pub use data_url::encode as data_url;
pub use merge::merge;
pub use mode::{DoubtfulMode, ModeFindings, SPECIAL_MODE_BITS};
pub use parse::{Parsed, parse, parse_unchecked, parse_value};
pub use report::{FieldError, FieldPath, Invalid, Segment};
pub use selection::{InvalidGlob, Selection};
pub use spelling::nearest;
pub use types::*;

/// The version of a [`Config`]. The names of renders depend on it.
pub const VERSION: &str = "3.5.0";
/// The version of a [`Config`] that needs it.
pub const VERSION_3_6: &str = "3.6.0";
