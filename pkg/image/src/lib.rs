//! Bootable OS images: a foundation, and one layer that holds a machine's configuration.
//!
//! Nothing is unpacked or kept on disk. The foundation's layers are streamed once into an
//! [`index`], the [`layer`] is written from that, and the image is put together in the registry.
//!
//! ```no_run
//! use machinist_image::{Content, Credentials, Destination, Foundation, Images, Remote, Settings};
//!
//! # async fn example(spec: serde_json::Value) -> machinist_image::Result<()> {
//! let client = Images::new().client(Settings::default())?;
//! let base = Remote::new("registry.example/os/base:42".parse()?, Credentials::default());
//! let content = Content { pool: "worker".into(), name: "rendered-worker-1".into(), spec };
//! let layout = Destination::Layout { path: "worker".into(), tag: "latest".into() };
//! println!("{}", client.build(&content, &Foundation::Base(base), &layout).await?.digest);
//! # Ok(())
//! # }
//! ```

mod build;
mod cache;
mod client;
mod credentials;
mod digest;
mod error;
mod image;
pub mod index;
pub mod layer;
mod net;
mod oci;
mod record;
mod reference;
mod registry;
mod sources;
mod store;
mod transfer;

pub use build::{Built, Content, Foundation};
pub use client::{Client, Images, Inspection, Remote};
pub use credentials::Credentials;
pub use digest::Digest;
pub use error::{Error, ErrorKind, Result};
pub use net::{CertificateAuthority, Proxy, Settings, Timeouts};
pub use record::Record;
pub use reference::Reference;
pub use store::Destination;
pub use transfer::Progress;
