//! How the commands reach registries.

use std::path::PathBuf;

use anyhow::Context;
use machinist_registry::{CertificateAuthority, Credentials, Reference, Remote, Settings};

/// The flags that `build` and `prune` share.
#[derive(Debug, Clone, Default)]
pub struct RegistryOptions {
    /// The file of registry logins, in place of the command's usual source.
    pub auth_file: Option<PathBuf>,
    /// PEM files of authorities to trust besides the system's.
    pub ca_files: Vec<PathBuf>,
    /// Each `HOST:PORT` that is reached over plain HTTP.
    pub insecure_registries: Vec<String>,
}

impl RegistryOptions {
    /// With the login from the named file, or else from Podman's and Docker's.
    pub(crate) fn remote(&self, reference: Reference) -> anyhow::Result<Remote> {
        let credentials = match &self.auth_file {
            Some(path) => Credentials::from_auth_file(path, &reference),
            None => Credentials::from_environment(&reference),
        };
        Ok(Remote::new(reference, credentials.context("cannot read the registry logins")?))
    }

    pub(crate) fn settings(&self) -> anyhow::Result<Settings> {
        let authority = |path: &PathBuf| {
            let pem =
                std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(CertificateAuthority { host: None, pem })
        };
        Ok(Settings {
            insecure_registries: self.insecure_registries.clone(),
            certificate_authorities: self
                .ca_files
                .iter()
                .map(authority)
                .collect::<anyhow::Result<_>>()?,
            ..Settings::default()
        })
    }
}
