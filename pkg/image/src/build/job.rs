//! Foundations that a Job builds: what it starts from, what it changed, and when that still holds.

use std::sync::Arc;

use machinist_layer::ConfigLayer;
use machinist_registry::{Remote, Result, unless_absent};

use super::{Built, Content, Plan, Purpose};
use crate::{
    Client, Destination, Record,
    image::{Image, Layer, Pulled},
    record::{self, JobChanges},
    sources::Resolved,
    store::Store,
    transfer::Transfer,
};

impl Client {
    /// Pushes the image that a Job starts from: one architecture of `base` (`amd64`, `arm64`, …)
    /// under a config layer that skips the owners and units that the base lacks.
    pub async fn push_provisional(
        &self,
        content: &Content,
        base: &Remote,
        architecture: &str,
        to: &Remote,
    ) -> Result<Built> {
        let store = Store::open(self, &Destination::Registry(to.clone()))?;
        let resolved = Resolved::new(self, content).await?;
        let mut plan = Plan::of_base(self.pull(base, Some(architecture)).await?);
        plan.images.truncate(1);
        self.carry_out(
            Plan { is_index: false, purpose: Purpose::Provisional, ..plan },
            &resolved,
            store,
        )
        .await
    }

    /// Whether `earlier` can give its foundation to an image of `content`: it is still in the
    /// registry, a Job made it from inputs with this `hash`, and each file that the Job overrode
    /// is configured as it was then.
    pub async fn can_reuse(&self, content: &Content, earlier: &Remote, hash: &str) -> Result<bool> {
        let found = unless_absent(self.read_current(earlier).await)?
            .and_then(|(_, pulled)| foundation_of(pulled));
        let Some((foundation, record)) = found.filter(|(_, record)| record.foundation_hash == hash)
        else {
            return Ok(false);
        };
        let Some(job) = record.job_changes.filter(|job| !job.overridden.is_empty()) else {
            return Ok(true);
        };
        let base = &foundation.layers[..foundation.layers.len() - job.layers];
        let provisional = unless_absent(
            self.provisional_layer(base, &Resolved::new(self, content).await?).await,
        )?;
        Ok(provisional.is_some_and(|layer| layer.fingerprint(&job.overridden) == job.fingerprint))
    }

    /// Takes the provisional layer out of a Job's result, noting what the Job did to its files.
    pub(super) async fn plan_after_job(
        &self,
        resolved: &Arc<Resolved>,
        base: &Remote,
        result: &Remote,
        hash: &str,
    ) -> Result<Plan> {
        let mut image = self.pull(result, None).await?.into_first();
        let pulled = self.pull(base, None).await?;
        let job_render = Some(resolved.content.name.clone());
        let mut record = Record {
            foundation_hash: hash.to_owned(),
            job_render,
            ..Record::of_base(&pulled.reference)
        };
        let architecture = &image.config.platform.architecture;
        let Some(base) =
            pulled.images.iter().find(|base| base.config.platform.architecture == *architecture)
        else {
            return Ok(Plan::of_job(image, record));
        };
        image.share_layers_with(base);

        // Writing the layer again takes no state from before the Job. It comes out differently
        // only if a remote source or this program has changed since, and then the label finds it.
        let provisional = self.provisional_layer(&base.layers, resolved).await?;
        let as_written = image.position(&provisional.diff_id);
        let as_labelled =
            || image.position(image.config.config.labels.get(record::PROVISIONAL_LAYER)?);
        if let Some(position) = as_written.or_else(as_labelled) {
            image.remove_layer(position);
            let job_layers =
                Transfer::index_only(&self.images).prepare(&image.layers[position..]).await?;
            let overridden = provisional.overridden_by(&job_layers);
            // What the Job saw is then unknown, and an empty fingerprint matches nothing.
            let fingerprint =
                as_written.map(|_| provisional.fingerprint(&overridden)).unwrap_or_default();
            record.job_changes =
                Some(JobChanges { layers: job_layers.len(), overridden, fingerprint });
        }
        Ok(Plan::of_job(image, record))
    }

    async fn provisional_layer(
        &self,
        base: &[Layer],
        resolved: &Arc<Resolved>,
    ) -> Result<ConfigLayer> {
        self.write_layer(
            &Transfer::index_only(&self.images),
            base,
            "",
            resolved,
            &Purpose::Provisional,
        )
        .await
    }
}

/// An image without its config layer, if it was built here on a Job's result.
pub(super) fn foundation_of(pulled: Pulled) -> Option<(Image, Record)> {
    let mut image = pulled.into_first();
    let record = Record::read(&image.config).filter(|record| record.job_render.is_some())?;
    image.remove_layer(image.layers.len() - 1);
    Some((image, record))
}
