//! What `machinist build` verifies and signs.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, bail};
use kube::ResourceExt;
use machinist_image::{
    BuiltBy, Client, Destination, Digest, KeyError, Provenance, PublicKey, Reference, Remote,
    Signing, SigningKey,
};

use crate::finding::{Finding, Report};
use crate::pools::Pools;
use crate::target::Target;
use crate::terminal;

const PASSWORD_VARIABLE: &str = "COSIGN_PASSWORD";

/// The policy's `base.publicKeys`.
pub(crate) fn base_keys(target: &Target) -> Result<Vec<PublicKey>, KeyError> {
    let mut keys = Vec::new();
    for pem in target.policy.iter().flat_map(|policy| policy.spec.base_public_keys()) {
        keys.extend(PublicKey::parse_all(pem)?);
    }
    Ok(keys)
}

/// The keys of one build.
pub(crate) struct BuildKeys<'a> {
    target: &'a Target,
    base_keys: Vec<PublicKey>,
    keys: Vec<SigningKey>,
    /// The repository whose signatures the image makes its nodes require.
    trusted: Option<Reference>,
}

impl<'a> BuildKeys<'a> {
    /// Reads the keys, and holds the build to its policy's `signing`.
    pub(crate) fn new(
        target: &'a Target,
        key_files: &[PathBuf],
        destination: &Destination,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let base_keys = base_keys(target)?;
        let password = std::env::var_os(PASSWORD_VARIABLE).unwrap_or_default();
        let read =
            |path: &PathBuf| match SigningKey::parse(&std::fs::read(path)?, password.as_bytes()) {
                Err(cause @ KeyError::WrongPassword) => bail!("{cause}; set {PASSWORD_VARIABLE}"),
                key => Ok(key?),
            };
        let named =
            |path: &PathBuf| read(path).with_context(|| format!("--sign-key {}", path.display()));
        let keys: Vec<_> = key_files.iter().map(named).collect::<anyhow::Result<_>>()?;

        let signing = target.policy.as_ref().and_then(|policy| policy.spec.signing.as_ref());
        let trusted = match (signing.map(|signing| signing.trust), destination) {
            (Some(true), Destination::Layout { .. }) => {
                report.warnings.push(Finding::new(
                    "an OCI layout is not signed, so its image lacks the policy's signing.trust",
                ));
                None
            }
            (Some(true), _) if keys.is_empty() => bail!(
                "the MachineOSPolicy has signing.trust, so the image must hold the public keys and \
                 be signed: give --sign-key"
            ),
            (Some(true), Destination::Registry(to) | Destination::FixedTag(to)) => {
                Some(to.reference.clone())
            }
            (Some(false), _) if keys.is_empty() => {
                terminal::note("the image is not signed, since no --sign-key is given");
                None
            }
            _ => None,
        };
        Ok(Self { target, base_keys, keys, trusted })
    }

    /// Verifies the base. Gives a client that signs, and the base by the digest that was verified.
    pub(crate) async fn apply(
        self,
        mut client: Client,
        base: Remote,
        pools: &Pools,
    ) -> anyhow::Result<(Client, Remote)> {
        if self.base_keys.is_empty() && self.keys.is_empty() {
            return Ok((client, base));
        }
        let base = Remote { reference: client.resolve(&base).await?, ..base };
        if !self.base_keys.is_empty() {
            client.verify(&base, &self.base_keys).await?;
        }
        if let Some(repository) = &self.trusted {
            client = client.with_trust(repository, &self.keys);
        }
        if !self.keys.is_empty() {
            let provenance = Some(self.provenance(&base.reference, pools));
            client = client.with_signing(Signing { keys: self.keys.into(), provenance });
        }
        Ok((client, base))
    }

    fn provenance(&self, base: &Reference, pools: &Pools) -> Provenance {
        Provenance {
            builder: BuiltBy::Command,
            pool: self.target.pool.name_any(),
            render: self.target.rendered.name_any(),
            machine_configs: machinist_osconfig::spec_hashes(pools.inputs(&self.target.pool)),
            base: base.name(),
            base_digest: base.digest().map(Digest::to_string).unwrap_or_default(),
            containerfile: None,
            job_image: None,
        }
    }
}
