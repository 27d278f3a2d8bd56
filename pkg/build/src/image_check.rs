//! Lets another controller confirm an image before it goes to nodes.

use std::sync::Arc;

use machinist_api::os_build::MachineOSConfig;
use machinist_image::Reference;
use machinist_osconfig::build_names;
use machinist_runtime::Key;

use crate::controller::Builds;
use crate::registry::{Access, Login, Signable};

/// Asks the registry for a config's image, with the build controller's logins and settings.
#[derive(Clone)]
pub struct ImageCheck(pub(crate) Arc<Builds>);

impl ImageCheck {
    /// Succeeds if the registry has all of the config's current image now. If the registry says
    /// that it does not, the build controller is told, and builds the image again.
    pub async fn confirm(&self, config: &MachineOSConfig) -> anyhow::Result<()> {
        let builds = &self.0;
        let image: Reference = config.image().unwrap_or_default().parse()?;
        // A seed may be anywhere that a base may be.
        let ours =
            build_names::repository(&config.spec.rendered_image_push_spec).parse::<Reference>();
        let login = match ours.is_ok_and(|ours| ours.registry() == image.registry()) {
            true => builds.caches.push_login(config),
            false => builds.caches.pull_login(config),
        };
        let login = login.map_err(|verdict| anyhow::anyhow!(verdict.message))?;
        let pool = Key::cluster(&config.spec.machine_config_pool.name);
        let signer =
            builds.signer(config, builds.caches.policies.last_good(&pool).as_deref()).await;
        let signer = signer.map_err(|verdict| anyhow::anyhow!(verdict.message))?;
        let access = Access { signer, ..builds.access(Login::default(), login) };
        let client = builds.images.client(access.settings.clone())?;
        if client.is_complete(&access.push.at(image.clone())).await? {
            // A signature that somebody has deleted is put back, or the nodes would refuse the image.
            return Ok(access.sign(&client, &Signable { image, provenance: None }).await?);
        }
        builds.doubt_image(Key::of(config));
        anyhow::bail!("the registry lacks {image}, or a part of it")
    }
}
