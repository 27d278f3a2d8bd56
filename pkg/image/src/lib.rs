//! Bootable OS images: a foundation, and one layer that holds a machine's configuration.
//!
//! Nothing is unpacked. The foundation's layers are streamed once into an
//! [index](machinist_layer::index), the [config layer](machinist_layer) is written from that,
//! and the image is put together in the registry.
//!
//! ```no_run
//! use machinist_image::{Content, Credentials, Destination, Foundation, Images, Remote, Settings};
//!
//! # async fn example(spec: serde_json::Value) -> machinist_image::Result<()> {
//! let client = Images::new().client(Settings::default())?;
//! let base = Remote::new("registry.example/os/base:42".parse()?, Credentials::default());
//! let content = Content { pool: "worker".into(), spec, ..Content::default() };
//! let layout = Destination::Layout { path: "worker".into(), tag: "latest".into() };
//! println!("{}", client.build(&content, &Foundation::Base(base), &layout).await?.digest);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod allowance;
mod build;
mod client;
mod describe;
mod image;
mod origin;
mod record;
mod signatures;
mod sources;
mod store;
mod transfer;

pub use build::{Built, Content, Foundation, JobInputs, JobOwner, estimate_inventory};
pub use client::{Client, Images, Inspection};
pub use describe::{Description, TagDigest};
pub use machinist_ignition::Selection;
pub use machinist_layer::index::{ListedEntry, ListedKind, Listing};
pub use machinist_layer::{Effect, Remark, Stage, Subject, kargs, live};
pub use machinist_registry::{
    CertificateAuthority, Credentials, Digest, Error, ErrorKind, Proxy, Reference, RegistriesConf,
    Remote, Result, Settings, Timeouts,
};
pub use machinist_signature::{BuiltBy, KeyError, Provenance, PublicKey, SigningKey};
pub use origin::Origin;
pub use record::FoundationRecord;
pub use signatures::{Signing, is_our_signature, signature_tag};
pub use store::Destination;
/// For the fuzzer.
#[doc(hidden)]
pub use transfer::Bundle;
pub use transfer::{ImageFiles, ImagePair, IndexStore, LayerProgress, SavedIndex};
