//! What a build would refuse or warn of, found without making an image.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::OptionFuture;
use machinist_layer::{
    self as layer, CheckOutcome, Effect, Remark, Stage, Subject, index::Filesystem,
};
use machinist_registry::{RegistriesConf, Remote, Result};

use super::{Content, extract};
use crate::{
    Client,
    image::Layer,
    sources::{Resolved, request_for},
    transfer::{Meter, Slot, Transfer},
};

impl Client {
    /// Finds what is wrong with `content` on any base. It sends no request.
    pub async fn check_offline(
        &self,
        content: &Content,
        architecture: &str,
    ) -> Result<BTreeSet<Remark>> {
        let resolved = match Resolved::offline(self, content).await {
            Ok(resolved) => resolved,
            Err(error) => return Ok([of_includes(Effect::Refused, error)].into()),
        };
        let transfer = Transfer::index_only(&self.images);
        let mut remarks =
            self.check_layer(&transfer, &[], architecture, &resolved, Stage::Incomplete).await?;
        remarks.extend(refused_files(&resolved));
        Ok(remarks)
    }

    /// Finds what is wrong with `content` on `base`, with its remote sources. `stage` is
    /// [`Stage::Incomplete`] if a Job would add to the base, and otherwise [`Stage::Final`].
    pub async fn check(
        &self,
        content: &Content,
        base: &Remote,
        stage: Stage<'static>,
    ) -> Result<BTreeSet<Remark>> {
        let resolved = Resolved::new(self, content).await?;
        let images = self.pull_base(base, None).await?.images;
        let meter = Meter::new(self.reporter.clone(), images.iter().flat_map(|it| &it.layers));
        let transfer = Transfer::index_only(&self.images).with_meter(meter);
        let mut remarks = BTreeSet::new();
        for image in &images {
            let slot = Slot::recall_local(self, &transfer, &image.layers).await;
            let architecture = &image.config.platform.architecture;
            remarks.extend(
                self.check_layer(&transfer, &image.layers, architecture, &resolved, stage).await?,
            );
            OptionFuture::from(slot.map(|slot| slot.save_indexes(&content.pool))).await;
        }
        Ok(remarks)
    }

    async fn check_layer(
        &self,
        transfer: &Transfer,
        below: &[Layer],
        architecture: &str,
        resolved: &Arc<Resolved>,
        stage: Stage<'static>,
    ) -> Result<BTreeSet<Remark>> {
        let filesystem = Filesystem::new(transfer.prepare(below).await?);
        let mut base_files = Vec::new();
        loop {
            let (filesystem, shared) = (filesystem.clone(), resolved.clone());
            let (architecture, trust) = (architecture.to_owned(), self.trust.clone());
            let supplied = resolved.supplied(base_files.clone());
            let checked = self.compute(move || {
                let inputs = shared.inputs(&architecture, stage, trust.as_deref());
                Ok(layer::check(&filesystem, &inputs, &supplied))
            });
            match checked.await? {
                CheckOutcome::Needs(files) => {
                    base_files.extend(extract(transfer, below, files).await?)
                }
                CheckOutcome::Checked(mut remarks) => {
                    let warnings = resolved.warnings.iter();
                    remarks.extend(warnings.map(|warning| of_includes(Effect::LeftOut, warning)));
                    return Ok(remarks);
                }
            }
        }
    }
}

/// A remark about the configs and authorities that a config includes.
fn of_includes(effect: Effect, message: impl ToString) -> Remark {
    let subject = Subject::Field("config.ignition.config".into());
    Remark { message: message.to_string(), effect, subject }
}

/// Sources that cannot be fetched, and mirror settings with which the manager cannot pull the base.
fn refused_files(resolved: &Resolved) -> impl Iterator<Item = Remark> {
    let sources = layer::remote_sources(&resolved.config).into_iter();
    let sources = sources.filter_map(|(path, source)| Some((path, request_for(source).err()?)));
    let files = resolved.config.storage.files.iter();
    let mirrors = files.filter(|file| RegistriesConf::is_system_file(&file.path));
    let mirrors = mirrors.filter_map(|file| {
        let parts = std::iter::once(&file.contents).chain(&file.append);
        let parts = parts.map(|part| part.inline(layer::MAX_CONTENT_BYTES).ok()?);
        let text = parts.collect::<Option<Vec<_>>>()?.concat();
        Some((file.path.as_str(), RegistriesConf::parse(&text).err()?))
    });
    sources.chain(mirrors).map(|(path, error)| Remark {
        message: format!("file {path}: {error}"),
        effect: Effect::Refused,
        subject: Subject::Path(path.into()),
    })
}
