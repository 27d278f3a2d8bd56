//! Finds a base inside an image that was built on it, so that later builds need no upstream.

use std::{collections::BTreeSet, sync::Arc};

use machinist_registry::{Digest, ErrorKind, Reference, Remote, Result, unless_absent};

use crate::{
    Client, FoundationRecord,
    image::{Image, Pulled, first_missing},
    record::BaseConfig,
};

impl Client {
    /// Takes a base from the first of these images that was built on it, before asking the base's
    /// own registry. The result has the same digest either way.
    pub fn with_base_copies(self, images: Vec<Remote>) -> Self {
        Self { base_copies: images.into(), ..self }
    }

    /// Builds on a [base](crate::Foundation::Base) for these architectures only, such as `amd64`.
    /// The base must have each. With none, the image has all of the base's.
    pub fn with_architectures(self, architectures: BTreeSet<String>) -> Self {
        Self { architectures: Arc::new(architectures), ..self }
    }

    /// Reads a base, for a Job's one architecture or else for the client's architectures.
    pub(super) async fn pull_base(
        &self,
        base: &Remote,
        architecture: Option<&str>,
    ) -> Result<Pulled> {
        let wanted =
            architecture.map_or_else(|| (*self.architectures).clone(), |it| [it.to_owned()].into());
        let (Some(digest), Some(any)) = (base.reference.digest(), self.base_copies.first()) else {
            return self.pull(base, &wanted).await;
        };
        // Try the last copy that served first. Its documents are cached, so it costs no request.
        let (served, key) = (&self.images.0.base_copies, (any.reference.name(), digest.clone()));
        let last = served.get(&key).map(|image| Remote::new(image, any.credentials.clone()));
        let mut last_resort = None;
        for copy in last.iter().chain(&*self.base_copies) {
            let Some(copy) = unless_absent(self.pull(copy, &BTreeSet::new()).await)? else {
                continue;
            };
            let reference = copy.reference.clone();
            last_resort = last_resort.or_else(|| below_job(&copy, digest, architecture?));
            if let Some(found) =
                base_in(copy, &base.reference, digest, &wanted, architecture.is_some())
            {
                served.insert(key, reference, size_of::<Reference>());
                return Ok(found);
            }
        }
        match (self.pull(base, &wanted).await, last_resort) {
            (Err(error), Some(image)) if error.kind() == ErrorKind::NotFound => {
                let reference = base.reference.with_digest(digest.clone());
                Ok(Pulled { reference, images: vec![image], is_index: true })
            }
            (outcome, _) => outcome,
        }
    }
}

/// Recovers the base from a Job's image of the first release, which did not record the base's
/// config. The result has the image's config, including what the Job's `ENV` and `LABEL` steps set.
fn below_job(copy: &Pulled, digest: &Digest, architecture: &str) -> Option<Image> {
    let image = copy.images.iter().find(|it| it.config.platform.architecture == architecture)?;
    let record =
        FoundationRecord::read(&image.config).filter(|it| it.base.digest() == Some(digest))?;
    let mut image = image.clone();
    for _ in 0..=record.job_changes?.layers {
        image.remove_layer(image.layers.len() - 1);
    }
    Some(image)
}

fn base_in(
    copy: Pulled,
    base: &Reference,
    digest: &Digest,
    wanted: &BTreeSet<String>,
    is_for_job: bool,
) -> Option<Pulled> {
    let (mut images, mut is_index) = (Vec::new(), copy.is_index);
    for mut image in copy.images {
        let record = FoundationRecord::read(&image.config)?;
        let lacks_some = wanted.is_empty() && !record.architectures.is_empty();
        if record.base.digest() != Some(digest) || lacks_some {
            return None;
        }
        if record.job_render.is_none() {
            image.remove_layer(image.layers.len() - 1);
            images.push(image);
            continue;
        }
        // A Job changes the config too, and builds for one architecture.
        let BaseConfig { config, is_in_index } = record.base_config?;
        if !is_for_job && is_in_index {
            return None;
        }
        let layer = |id: &Digest| Some(image.layers[image.position(id.as_str())?].clone());
        let layers = config.rootfs.diff_ids.iter().map(layer).collect::<Option<_>>()?;
        images.push(Image { config, layers });
        is_index = is_in_index;
    }
    images
        .retain(|image| wanted.is_empty() || wanted.contains(&image.config.platform.architecture));
    let reference = base.with_digest(digest.clone());
    first_missing(&images, wanted).is_none().then_some(Pulled { reference, images, is_index })
}
