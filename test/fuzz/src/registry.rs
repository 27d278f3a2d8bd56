//! Checks of the readers of registries' documents and settings.

use machinist_registry::oci::Document;
use machinist_registry::{Credentials, Digest, Reference, RegistriesConf};

use crate::Accepted;

/// An index that is accepted lists the same manifests for both of its readers.
pub(crate) fn manifest(input: &[u8]) -> Accepted {
    let described = Document::describe(Digest::of(input), input);
    if let (Document::Index { manifests, .. }, Ok((_, parts))) =
        (Document::parse(input).ok()?, described)
    {
        assert!(manifests.iter().map(|manifest| &manifest.digest).eq(&parts));
    }
    Some(())
}

/// Each place to pull from is a valid reference, and no mirror changes a digest.
pub(crate) fn registries_conf(input: &[u8]) -> Accepted {
    let conf = RegistriesConf::parse(input).ok()?;
    let pinned = format!("registry.example/os/base@{}", Digest::of(b""));
    for image in ["registry.example/os/base:1", "a.example:5000/os", "debian", &pinned] {
        let image: Reference = image.parse().expect("a reference");
        for source in conf.sources(&image).into_iter().flatten() {
            assert_eq!(source.reference.to_string().parse().ok(), Some(source.reference.clone()));
            assert!(image.digest().is_none() || source.reference.digest() == image.digest());
        }
    }
    Some(())
}

/// Logins are written in a form that is read back and written unchanged.
pub(crate) fn login(input: &[u8]) -> Accepted {
    let written = Credentials::from_docker_config(input).ok()?.to_docker_config();
    let again = Credentials::from_docker_config(written.as_bytes()).expect("what was written");
    assert_eq!(again.to_docker_config(), written);
    Some(())
}
