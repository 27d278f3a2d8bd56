//! Removes an image's signatures, provenance and other referrers, once the image is gone.
//!
//! The image goes first, so that an image which the registry refuses to delete stays signed. The
//! tag of its signatures goes last, so that the next run finds what an interrupted one has left.

use anyhow::Context;
use machinist_image::signature_tag;
use machinist_registry::Digest;

use super::contents::Manifest;
use super::{PoolPruner, image_streams, is_refusal, tags};

impl PoolPruner<'_> {
    /// The images that machinist has signed in this repository, and that it no longer holds. Others'
    /// signatures may be for an image that is stored elsewhere.
    pub(super) async fn orphans(&self) -> anyhow::Result<Vec<Digest>> {
        let contents = &self.survey.contents;
        let is_ours = |it| matches!(contents.manifests.get(it), Some(Manifest::OurSignatures));
        let ours = contents.tags.iter().filter(|(_, digest)| is_ours(*digest));
        let mut subjects = Vec::from_iter(ours.filter_map(|(tag, _)| tags::subject_of(tag)));
        // An image can have lost its tags, and still be run by its digest.
        subjects.retain(|subject| !contents.manifests.contains_key(subject));
        let mut orphans = Vec::new();
        for subject in subjects {
            if !self.survey.has(&subject).await? {
                orphans.push(subject);
            }
        }
        Ok(orphans)
    }

    /// Gives 1 if the registry refuses, which is reported, and else 0.
    pub(super) async fn delete_attachments(&mut self, subject: &Digest) -> anyhow::Result<usize> {
        let outcome = self.try_delete_attachments(subject).await;
        match outcome.with_context(|| format!("cannot delete the signatures of {subject}")) {
            Err(error) if is_refusal(&error) => {
                crate::print_error(&error);
                Ok(1)
            }
            outcome => outcome.map(|()| 0),
        }
    }

    async fn try_delete_attachments(&mut self, subject: &Digest) -> anyhow::Result<()> {
        let all = self.survey.contents.tags.keys();
        let mut tags = Vec::from_iter(
            all.filter(|it| tags::subject_of(it).as_ref() == Some(subject)).cloned(),
        );
        if tags.is_empty() {
            return Ok(());
        }
        tags.sort_by_key(|tag| *tag == signature_tag(subject));
        if self.is_internal {
            return image_streams::delete_tags(self.cluster, self.survey.reference(), &tags).await;
        }
        let repository = self.survey.open(self.survey.reference().clone())?;
        let referrers = repository.referrers(subject).await?;
        let mut listed = Vec::new();
        for entry in referrers.manifests {
            // Anyone who can push can write the list, so each entry must itself name the image.
            let manifest = repository.find_manifest(entry.digest.as_str()).await?;
            if manifest.is_some_and(|(_, bytes)| refers_to(&bytes, subject)) {
                listed.push(entry.digest);
            }
        }
        if referrers.tag.is_none() {
            for referrer in listed.drain(..) {
                repository.delete_manifest(&referrer).await?;
            }
        }
        for tag in tags {
            // The tag is read again, because it moves with each new signature.
            let Some((digest, _)) = repository.find_manifest(&tag).await? else { continue };
            // Deleting a manifest takes all of its tags, and a user may have given it another.
            let mut all = self.survey.contents.tags.iter();
            if all.any(|(other, tagged)| *tagged == digest && *other != tag) {
                continue;
            }
            let parts = if referrers.tag.as_ref() == Some(&tag) { &listed[..] } else { &[] };
            repository.delete_image(&digest, &[tag], parts).await?;
            self.survey.forget(parts.iter().chain([&digest]));
        }
        Ok(())
    }
}

fn refers_to(manifest: &[u8], subject: &Digest) -> bool {
    let manifest = serde_json::from_slice::<serde_json::Value>(manifest);
    manifest.is_ok_and(|manifest| manifest["subject"]["digest"] == subject.as_str())
}
