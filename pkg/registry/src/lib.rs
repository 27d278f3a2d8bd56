//! A client for OCI registries: references, documents, credentials and the distribution protocol.
//!
//! A [`Repository`] is one repository under one identity. It sends its requests through
//! [`net::Http`], and shares tokens and small documents with others through [`Registries`].

#![warn(missing_docs)]

pub mod cache;
mod credentials;
mod digest;
mod error;
mod mirrors;
pub mod net;
pub mod oci;
mod reference;
mod repository;

pub use credentials::Credentials;
pub use digest::{Digest, Verifier};
pub use error::{Error, ErrorKind, Result};
pub use mirrors::{PullSource, RegistriesConf};
pub use net::{CertificateAuthority, Proxy, Settings, Timeouts};
pub use reference::{Reference, check_tag};
pub use repository::{Access, Listing, Referrers, Registries, Remote, Repository, unless_absent};
