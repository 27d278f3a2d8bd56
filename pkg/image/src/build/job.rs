//! Foundations that a Job builds: what it starts from, what it changed, and when that still holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use machinist_ignition::Selection;
use machinist_registry::{Error, ErrorKind, Remote, Result, unless_absent};

use super::{Built, Content, Plan, Purpose};
use crate::{
    Client, Destination, FoundationRecord,
    image::{Image, Pulled},
    record::{self, BaseConfig, JobChanges},
    sources::Resolved,
    store::Store,
    transfer::{Slot, Transfer},
};

/// The build that a Job belongs to.
#[derive(Clone, Debug, Default)]
pub struct JobOwner {
    /// The build's UID. It makes the digests of the Job's images unique, so they are safe to
    /// delete.
    pub uid: String,
    /// A hash that stands for its MachineOSConfig, and tells its images from another cluster's.
    pub config: String,
    /// When the build was created, in RFC 3339 form. `machinist prune` uses it to tell whether an
    /// unknown Job ended long ago.
    pub created: String,
}

/// What decides the result of a Job.
#[derive(Clone, Debug)]
pub struct JobInputs {
    /// Such as `amd64`.
    pub architecture: String,
    /// A hash of the base, the steps and whatever else the caller gives to the Job.
    pub hash: String,
    /// The configured files and units that the steps see.
    pub files: Selection,
}

impl Client {
    /// Pushes the image that a Job starts from: one architecture of `base`, under a layer with
    /// only the Job's files and units.
    pub async fn push_provisional(
        &self,
        content: &Content,
        base: &Remote,
        inputs: &JobInputs,
        owner: JobOwner,
        to: &Remote,
    ) -> Result<Built> {
        let store = Store::open(self, &Destination::Registry(to.clone()))?;
        let files = Resolved::new(self, content).await?.select(&inputs.files);
        if let Err(error) = self.delete_predecessor(to, &owner).await {
            tracing::debug!(%error, "an earlier provisional image may be left without a tag");
        }
        let labels = [
            (record::PROVISIONAL_FILES, files.fingerprint()),
            (record::JOB_UID, owner.uid),
            (record::JOB_STARTED, owner.created),
            (record::JOB_CONFIG, owner.config),
        ];
        let labels = labels.map(|(name, value)| (name.to_owned(), value)).into();
        let mut plan = Plan::of_base(self.pull_base(base, Some(&inputs.architecture)).await?);
        plan.images.truncate(1);
        let plan = Plan { is_index: false, purpose: Purpose::Provisional(labels), ..plan };
        self.carry_out(plan, &files, store).await
    }

    /// Deletes the provisional image of the same config's earlier build of this name. Once the tag
    /// has moved, nothing could find that image.
    async fn delete_predecessor(&self, tag: &Remote, owner: &JobOwner) -> Result<()> {
        let Some(found) = unless_absent(self.inspect(tag).await)? else { return Ok(()) };
        if found.labels.get(record::JOB_CONFIG) == Some(&owner.config)
            && found.labels.get(record::JOB_UID) != Some(&owner.uid)
        {
            let reference = tag.reference.with_digest(found.digest);
            self.delete_scratch(&Remote::new(reference, tag.credentials.clone())).await?;
        }
        Ok(())
    }

    /// Builds on the foundation of the first of `earlier` whose Job had these inputs, and saw the
    /// same bytes in its files. Gives `None` if the registry has no such image whole.
    pub async fn build_on_earlier(
        &self,
        content: &Content,
        earlier: &[Remote],
        inputs: &JobInputs,
        destination: &Destination,
    ) -> Result<Option<Built>> {
        if earlier.is_empty() {
            return Ok(None);
        }
        let resolved = Resolved::new(self, content).await?;
        let files = resolved.select(&inputs.files).fingerprint();
        for image in earlier {
            let found = unless_absent(self.read_current(image).await)?;
            let Some((foundation, record)) = found.and_then(|(_, pulled)| foundation_of(pulled))
            else {
                continue;
            };
            if record.foundation_hash != inputs.hash || record.job_files.as_ref() != Some(&files) {
                continue;
            }
            let store = Store::open(self, destination)?;
            match self.carry_out(Plan::of_job(foundation, record), &resolved, store).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => return outcome.map(Some),
            }
        }
        Ok(None)
    }

    /// Deletes an image that a Job started from or pushed. A Job reports its own digest, so the
    /// image's labels must confirm that it is not a finished image.
    pub async fn delete_scratch(&self, image: &Remote) -> Result<()> {
        let Some(found) = unless_absent(self.inspect(image).await)? else { return Ok(()) };
        if [record::PROVISIONAL_LAYER, record::JOB].iter().any(|it| found.labels.contains_key(*it))
        {
            // Some registries need the tag, to delete it first.
            let tag = image.reference.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
            let reference = format!("{}{tag}@{}", image.reference.name(), found.digest).parse()?;
            self.delete(&Remote::new(reference, image.credentials.clone())).await?;
        }
        Ok(())
    }

    /// Takes the provisional layer out of a Job's result, noting what the Job did to its files.
    pub(super) async fn plan_after_job(
        &self,
        resolved: &Arc<Resolved>,
        store: &Store,
        base: &Remote,
        result: &Remote,
        inputs: &JobInputs,
    ) -> Result<Plan> {
        let mut image = self.pull(result, &BTreeSet::new()).await?.into_first();
        let files = resolved.select(&inputs.files);
        let labels = image.config.config.labels.clone();
        let provisional_layer = labels.get(record::PROVISIONAL_LAYER);
        // A last stage that starts from another image has lost our labels.
        let job_files = match labels.get(record::PROVISIONAL_FILES) {
            None if provisional_layer.is_some() => None,
            Some(seen) if *seen != files.fingerprint() => {
                return Err(Error::invalid(
                    "a remote source of a file that the Job reads changed while the Job ran; ask \
                     for a rebuild",
                ));
            }
            _ => Some(files.fingerprint()),
        };

        let base = self.pull_base(base, Some(&inputs.architecture)).await?;
        let (reference, is_in_index) = (base.reference.clone(), base.is_index);
        let base = base.into_first();
        image.share_layers_with(&base);
        let mut record = FoundationRecord {
            foundation_hash: inputs.hash.clone(),
            job_render: Some(resolved.content.name.clone()),
            job_files,
            base_config: Some(BaseConfig::new(&base.config, is_in_index)),
            ..FoundationRecord::of_base(&reference)
        };

        // Write the provisional layer again, so that no state from before the Job is needed.
        let transfer = Transfer::index_only(&self.images);
        Slot::recall(self, store, &transfer, &base.layers).await;
        let purpose = Purpose::Provisional(BTreeMap::new());
        let provisional = self
            .write_layer(&transfer, &base.layers, &inputs.architecture, &files, &purpose)
            .await?;
        if let Some(position) = provisional_layer.and_then(|diff_id| image.position(diff_id)) {
            image.remove_layer(position);
            let job_layers = transfer.prepare(&image.layers[position..]).await?;
            let overridden = provisional.overridden_by(&job_layers);
            record.job_changes = Some(JobChanges { layers: job_layers.len(), overridden });
        }
        Ok(Plan::of_job(image, record))
    }
}

/// An image without its config layer, if it was built here on a Job's result.
fn foundation_of(pulled: Pulled) -> Option<(Image, FoundationRecord)> {
    let mut image = pulled.into_first();
    let record =
        FoundationRecord::read(&image.config).filter(|record| record.job_render.is_some())?;
    image.remove_layer(image.layers.len() - 1);
    Some((image, record))
}
