//! Signs a pool's images, and verifies images that others made.

use futures::{StreamExt, TryStreamExt, stream};
use machinist_api::machineconfiguration::MachineConfigSpec;
use machinist_image::{
    Client, Error, ErrorKind, Provenance, PublicKey, Reference, Remote, Signing,
};

use super::Access;
use crate::signing::Signer;

const IMAGES_AT_ONCE: usize = 4;

/// An image that is in the registry, and what its provenance should say.
#[derive(Clone)]
pub(crate) struct Signable {
    /// By digest, and with its build's tag if that is known.
    pub(crate) image: Reference,
    pub(crate) provenance: Option<Provenance>,
}

/// Who made an image that is about to go to a pool's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Maker {
    /// It is, or has been, the pool's current image.
    Pool,
    /// Anyone who can push may have made it.
    Other,
}

impl Signer {
    pub(super) fn signing(&self, provenance: Option<Provenance>) -> Signing {
        Signing { keys: self.keys.clone(), provenance }
    }
}

impl Access {
    /// Gives the one of the base's keys that has signed `base`, which is by digest.
    pub(crate) async fn verify_base(
        &self,
        client: &Client,
        base: &Reference,
        render: &MachineConfigSpec,
    ) -> Result<PublicKey, Error> {
        client.verify(&self.base(base.clone(), render)?, &self.base_keys).await
    }

    /// Gives an image of the pool's repository the signatures and provenance that it lacks. It does
    /// nothing if the pool's images are not signed.
    pub(crate) async fn sign(&self, client: &Client, signable: &Signable) -> Result<(), Error> {
        let Some(signer) = self.signer.as_ref().filter(|it| it.covers(&signable.image)) else {
            return Ok(());
        };
        let signing = signer.signing(signable.provenance.clone());
        client.sign(&self.push.at(signable.image.clone()), &signing).await
    }

    /// Signs those of `images` that the registry still has.
    pub(super) async fn sign_all(&self, client: &Client, images: &[Signable]) -> Result<(), Error> {
        let signings = Vec::from_iter(images.iter().map(|it| self.sign_if_present(client, it)));
        stream::iter(signings).buffer_unordered(IMAGES_AT_ONCE).try_collect().await
    }

    async fn sign_if_present(&self, client: &Client, image: &Signable) -> Result<(), Error> {
        match self.sign(client, image).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives an image that is about to go to the pool's nodes the signatures that it lacks.
    ///
    /// An image that the pool did not make is signed only if one of the pool's keys has signed it
    /// already. If none has, a pool with `trust` refuses it. That also holds outside the pool's
    /// repository, for which nodes have no rule of their own.
    pub(crate) async fn admit(
        &self,
        client: &Client,
        image: &Remote,
        maker: Maker,
    ) -> Result<(), Error> {
        let Some(signer) = &self.signer else { return Ok(()) };
        let is_covered = signer.covers(&image.reference);
        if !is_covered && !signer.is_trusted {
            return Ok(());
        }
        if !is_covered || maker == Maker::Other {
            let keys = Vec::from_iter(signer.keys.iter().map(|key| key.public().clone()));
            match client.verify(image, &keys).await {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Unverified && !signer.is_trusted => {
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        self.sign(client, &Signable { image: image.reference.clone(), provenance: None }).await
    }
}
