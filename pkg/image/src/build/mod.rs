//! An image is a foundation plus one config layer.

mod base;
mod check;
mod estimate;
mod job;
mod publish;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use futures::future::{OptionFuture, join_all, try_join_all};
use machinist_layer::{
    self as layer, ConfigLayer, Stage, Trust, WriteOutcome,
    index::{BaseFile, Filesystem},
};
use machinist_registry::{Digest, Error, Remote, Result};
use tokio::sync::Mutex;

pub use self::estimate::estimate_inventory;
pub use self::job::{JobInputs, JobOwner};
use self::publish::Assembled;
use crate::{
    Client, Destination, FoundationRecord, Selection,
    image::{Image, Layer, Pulled},
    record::JobChanges,
    sources::Resolved,
    store::Store,
    transfer::{Meter, Slot, Transfer},
};

/// What goes into the config layer: a rendered MachineConfig.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// The pool's name.
    pub pool: String,
    /// The rendered MachineConfig's name.
    pub name: String,
    /// Its `spec`.
    pub spec: serde_json::Value,
    /// The paths that may hold a private key or a login. Any other that does is refused.
    pub allowed_secrets: Option<Selection>,
}

/// What lies below the config layer.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "a build has only one")]
pub enum Foundation {
    /// A base image as it is, with all of its architectures or
    /// [some](Client::with_architectures).
    Base(Remote),
    /// What a Job built from [`Client::push_provisional`], for the same content and base.
    Job {
        /// The base of the provisional image.
        base: Remote,
        /// The image that the Job pushed.
        result: Remote,
        /// The inputs that the provisional image was pushed with.
        inputs: JobInputs,
    },
}

/// An image that is in its destination.
#[derive(Clone, Debug)]
pub struct Built {
    /// The digest of its manifest, or of its index if it has several architectures.
    pub digest: Digest,
    /// What was left out of the image, or may surprise.
    pub warnings: Vec<String>,
    /// The compressed size of its foundation's layers, for all architectures together.
    pub foundation_bytes: u64,
    /// What its labels say of its foundation.
    pub record: FoundationRecord,
}

/// A foundation whose manifests have been read.
struct Plan {
    images: Vec<Image>,
    is_index: bool,
    record: FoundationRecord,
    purpose: Purpose,
}

/// Which config layer is wanted.
#[derive(Clone)]
enum Purpose {
    /// A provisional layer, with extra labels for its image.
    Provisional(BTreeMap<String, String>),
    Final(Option<JobChanges>),
}

impl Plan {
    fn of_base(base: Pulled) -> Self {
        let record = FoundationRecord::of_base(&base.reference);
        Self { images: base.images, is_index: base.is_index, record, purpose: Purpose::Final(None) }
    }

    fn of_job(image: Image, record: FoundationRecord) -> Self {
        Self {
            images: vec![image],
            is_index: false,
            purpose: Purpose::Final(record.job_changes.clone()),
            record,
        }
    }
}

impl Client {
    /// Puts a config layer on a foundation. The same inputs always give the same digest.
    pub async fn build(
        &self,
        content: &Content,
        foundation: &Foundation,
        destination: &Destination,
    ) -> Result<Built> {
        let store = Store::open(self, destination)?;
        let resolved = Resolved::new(self, content).await?;
        let plan = match foundation {
            Foundation::Base(base) => {
                let mut plan = Plan::of_base(self.pull_base(base, None).await?);
                plan.record.architectures = (*self.architectures).clone();
                plan
            }
            Foundation::Job { base, result, inputs } => {
                self.plan_after_job(&resolved, &store, base, result, inputs).await?
            }
        };
        self.carry_out(plan, &resolved, store).await
    }

    async fn pull(&self, image: &Remote, architectures: &BTreeSet<String>) -> Result<Pulled> {
        Pulled::read(self, image, architectures).await
    }

    async fn carry_out(&self, plan: Plan, resolved: &Arc<Resolved>, store: Store) -> Result<Built> {
        let store = Arc::new(store);
        let meter =
            Meter::new(self.reporter.clone(), plan.images.iter().flat_map(|image| &image.layers));
        let transfer = Transfer::to_store(&self.images, store.clone(), meter);
        let slots = plan.images.iter().map(|it| Slot::recall(self, &store, &transfer, &it.layers));
        let slots = join_all(slots).await;
        // Large config layers are written one at a time, and equal ones share their memory.
        let large_blobs = resolved.is_large().then(Mutex::<BTreeMap<String, Bytes>>::default);
        let layers = plan.images.iter().map(|image| async {
            let large_blobs = OptionFuture::from(large_blobs.as_ref().map(Mutex::lock)).await;
            let architecture = &image.config.platform.architecture;
            let layer = self
                .write_layer(&transfer, &image.layers, architecture, resolved, &plan.purpose)
                .await;
            let mut layer = layer.map_err(|error| {
                if plan.is_index && error.is_permanent() {
                    error.context(architecture)
                } else {
                    error
                }
            })?;
            if let Some(mut blobs) = large_blobs {
                layer.blob = blobs.entry(layer.digest.clone()).or_insert(layer.blob).clone();
            }
            Ok::<_, Error>(layer)
        });
        let layers = try_join_all(layers).await?;

        let assembled = Assembled::new(&plan, &resolved.content, &layers, self.trust.as_deref())?;
        let signing = match plan.purpose {
            Purpose::Provisional(_) => None,
            Purpose::Final(_) => self.signing.as_deref(),
        };
        let digest = assembled.publish(&store, &transfer, signing).await?;
        for (slot, manifest) in slots.into_iter().zip(assembled.manifests) {
            OptionFuture::from(slot.map(|slot| slot.save(&resolved.content.pool, manifest))).await;
        }
        let mut warnings = resolved.warnings.clone();
        for layer in layers {
            let new: Vec<_> =
                layer.warnings.into_iter().filter(|warning| !warnings.contains(warning)).collect();
            warnings.extend(new);
        }
        let sizes = plan.images.iter().flat_map(|image| &image.layers).map(|it| it.blob.size);
        let foundation_bytes = sizes.fold(0, u64::saturating_add);
        Ok(Built { digest, warnings, foundation_bytes, record: plan.record })
    }

    /// Writes the config layer for the filesystem of `below`.
    async fn write_layer(
        &self,
        transfer: &Transfer,
        below: &[Layer],
        architecture: &str,
        resolved: &Arc<Resolved>,
        purpose: &Purpose,
    ) -> Result<ConfigLayer> {
        let filesystem = Filesystem::new(transfer.prepare(below).await?);
        let mut base_files = Vec::new();
        loop {
            let (filesystem, resolved, purpose, supplied) =
                (filesystem.clone(), resolved.clone(), purpose.clone(), base_files.clone());
            let (architecture, trust) = (architecture.to_owned(), self.trust.clone());
            let written = self.compute(move || {
                write(&filesystem, &architecture, &resolved, &purpose, trust.as_deref(), supplied)
            });
            let needed = match written.await? {
                WriteOutcome::Written(layer) => return Ok(layer),
                WriteOutcome::Needs(files) => files,
            };
            base_files.extend(extract(transfer, below, needed).await?);
        }
    }
}

/// Reads files whose contents the index of `below` did not keep.
async fn extract(
    transfer: &Transfer,
    below: &[Layer],
    needed: Vec<BaseFile>,
) -> Result<Vec<(BaseFile, Bytes)>> {
    let mut by_layer = BTreeMap::<_, Vec<_>>::new();
    for file in needed {
        by_layer.entry(file.layer).or_default().push(file);
    }
    let extractions =
        by_layer.into_iter().map(|(position, files)| transfer.extract(&below[position], files));
    Ok(try_join_all(extractions).await?.into_iter().flatten().collect())
}

fn write(
    filesystem: &Filesystem,
    architecture: &str,
    resolved: &Resolved,
    purpose: &Purpose,
    trust: Option<&Trust>,
    base_files: Vec<(BaseFile, Bytes)>,
) -> Result<WriteOutcome> {
    let stage = match purpose {
        Purpose::Provisional(_) => Stage::Provisional,
        Purpose::Final(None) => Stage::Final,
        Purpose::Final(Some(job)) => {
            Stage::AfterJob { job_layers: job.layers, overridden: &job.overridden }
        }
    };
    let inputs = resolved.inputs(architecture, stage, trust);
    layer::write(filesystem, &inputs, &resolved.supplied(base_files)).map_err(Error::invalid)
}
