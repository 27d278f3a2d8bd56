//! Signs a pool's images, and verifies images that others made.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use machinist_api::machineconfiguration::{
    ControllerConfig, MachineConfig, MachineConfigPool, MachineConfigSpec,
};
use machinist_image::{
    Client, Error, ErrorKind, Provenance, PublicKey, Reference, Remote, Signing,
};
use machinist_osconfig::{Defaults, render, spec_hashes};

use super::Access;
use crate::signing::Signer;

const IMAGES_AT_ONCE: usize = 4;

/// An image that is in the registry, and what its provenance should say.
#[derive(Clone)]
pub(crate) struct Signable {
    /// By digest, and with its build's tag if that is known.
    pub(crate) image: Reference,
    pub(crate) provenance: Option<DraftProvenance>,
}

/// A provenance that lacks only its MachineConfigs, whose hashes take a moment.
#[derive(Clone)]
pub(crate) struct DraftProvenance {
    pub(crate) provenance: Provenance,
    /// `None` if the pool has moved on to another render.
    pub(crate) inputs: Option<RenderInputs>,
}

/// What the caches hold of the inputs of a pool's render.
#[derive(Clone)]
pub(crate) struct RenderInputs {
    pub(crate) pool: Arc<MachineConfigPool>,
    pub(crate) cluster: Option<Arc<ControllerConfig>>,
    pub(crate) sources: Arc<[Arc<MachineConfig>]>,
    pub(crate) base_image: String,
}

impl DraftProvenance {
    /// A MachineConfig may have been edited since the render. So the MachineConfigs are named only
    /// if they give that very render again.
    fn finish(self) -> Provenance {
        let Some(RenderInputs { pool, cluster, sources, base_image }) = self.inputs else {
            return self.provenance;
        };
        let sources = || sources.iter().map(Arc::as_ref);
        match render(&pool, sources(), &Defaults::new(cluster.as_deref(), Some(&base_image))) {
            Ok(again) if again.configuration.name == self.provenance.render => {
                Provenance { machine_configs: spec_hashes(sources()), ..self.provenance }
            }
            _ => self.provenance,
        }
    }
}

impl Signer {
    pub(super) async fn signing(&self, draft: Option<DraftProvenance>) -> Result<Signing, Error> {
        let provenance = tokio::task::spawn_blocking(|| draft.map(DraftProvenance::finish)).await?;
        Ok(Signing { keys: self.keys.clone(), provenance })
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
        let signing = signer.signing(signable.provenance.clone()).await?;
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

    /// Makes sure that an image which is about to go to the pool's nodes has the pool's signature.
    ///
    /// An image of the pool's repository is signed if need be. Nodes that trust the pool's keys
    /// have no rule for another repository, so there the signature is verified for them.
    pub(crate) async fn admit(&self, client: &Client, image: &Remote) -> Result<(), Error> {
        match &self.signer {
            Some(signer) if signer.is_trusted && !signer.covers(&image.reference) => {
                let keys = Vec::from_iter(signer.keys.iter().map(|key| key.public().clone()));
                client.verify(image, &keys).await.map(drop)
            }
            _ => {
                self.sign(client, &Signable { image: image.reference.clone(), provenance: None })
                    .await
            }
        }
    }
}
