//! Lets another controller confirm an image before it goes to nodes.

use std::sync::Arc;

use machinist_api::os_build::{ImageHistory, MachineOSConfig, digest_of};
use machinist_image::Reference;
use machinist_osconfig::build_names;
use machinist_runtime::Key;

use crate::controller::Builds;
use crate::registry::{Access, Login, Maker};

/// Whether an image is in the config's own registry. A seed or a pin that is not is read with the
/// base's login.
pub(crate) fn takes_push_login(config: &MachineOSConfig, image: &Reference) -> bool {
    repository(config).is_some_and(|ours| ours.registry() == image.registry())
}

/// Such a pin may go to nodes while the pool's signing keys cannot be read. Nodes verify the images
/// of the pool's own repository themselves, and going back must not wait for a Secret.
pub(crate) fn is_in_repository(config: &MachineOSConfig, pin: &Reference) -> bool {
    repository(config).is_some_and(|ours| ours.name() == pin.name())
}

pub(crate) fn maker(config: &MachineOSConfig, image: &str) -> Maker {
    let is_current = config.image().map(digest_of) == Some(digest_of(image));
    if is_current || ImageHistory::of(config).position(image).is_some() {
        Maker::Pool
    } else {
        Maker::Other
    }
}

fn repository(config: &MachineOSConfig) -> Option<Reference> {
    build_names::repository(&config.spec.rendered_image_push_spec).parse().ok()
}

/// Asks the registry for a config's image, with the build controller's logins and settings.
#[derive(Clone)]
pub struct ImageCheck(pub(crate) Arc<Builds>);

impl ImageCheck {
    /// Succeeds if the registry has all of `image` now, which is the config's current or pinned
    /// one. If the current image is gone, the build controller is told, and builds it again.
    ///
    /// Returns the digests of an index's manifests.
    pub async fn confirm(
        &self,
        config: &MachineOSConfig,
        image: &str,
    ) -> anyhow::Result<Vec<String>> {
        let (builds, maker) = (&self.0, maker(config, image));
        let image: Reference = image.parse()?;
        let login = match takes_push_login(config, &image) {
            true => builds.caches.push_login(config),
            false => builds.caches.pull_login(config),
        };
        let login = login.map_err(|verdict| anyhow::anyhow!(verdict.message))?;
        let pool = Key::cluster(&config.spec.machine_config_pool.name);
        let policy = builds.caches.policies.last_good(&pool);
        let is_pinned = policy.as_ref().is_some_and(|policy| policy.spec.pin.is_some());
        let signer = match builds.signer(config, policy.as_deref()).await {
            Err(_) if is_pinned && is_in_repository(config, &image) => None,
            signer => signer.map_err(|verdict| anyhow::anyhow!(verdict.message))?,
        };
        let access = Access { signer, ..builds.access(Login::default(), login) };
        let client = builds.images.client(access.settings.clone())?;
        let remote = access.push.at(image.clone());
        if let Some(manifests) = client.confirm(&remote).await? {
            // A signature that somebody has deleted is put back, or the nodes would refuse the image.
            access.admit(&client, &remote, maker).await?;
            return Ok(manifests.iter().map(ToString::to_string).collect());
        }
        builds.doubt_image(Key::of(config));
        anyhow::bail!("the registry lacks {image}, or a part of it")
    }
}
