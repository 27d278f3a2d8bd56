//! Adds the signatures and the provenance that an image lacks, and keeps everyone else's.

use futures::future::{try_join, try_join_all};
use machinist_registry::{
    Digest, Error, ErrorKind, Reference, Repository, Result,
    oci::{self, Blob, Descriptor},
};
use machinist_signature::{
    SigningKey, bundle,
    simple::{self, Claim},
};
use serde_json::json;

use super::{
    KEY_ID, Signing,
    read::{self, Referrer, SignatureReader},
    signature_tag,
};

/// How often to write again what another writer has replaced.
const ROUNDS: usize = 4;

/// The signing of one image.
pub(crate) struct Signatures<'a> {
    /// Opened for the image. The signatures name its tag, if it has one.
    pub(crate) repository: &'a Repository,
    pub(crate) signing: &'a Signing,
    /// The image's manifest or index.
    pub(crate) top: Descriptor,
    /// The manifests that an index lists. bootc verifies the index, and podman one of these.
    pub(crate) parts: Vec<Digest>,
}

/// The manifests that are still to be written. Their blobs are in the registry.
pub(crate) struct Staged {
    signatures: Vec<Tagged>,
    provenance: StagedProvenance,
}

#[derive(Default)]
struct StagedProvenance {
    /// One for each key.
    bundles: Vec<Blob>,
    /// The image's referrers, in a registry that does not list them itself.
    list: Option<Tagged>,
}

struct Tagged {
    tag: String,
    manifest: Blob,
}

impl Signatures<'_> {
    /// Finds out what is missing, and uploads its blobs. The image need not be in the registry yet.
    pub(crate) async fn stage(&self) -> Result<Staged> {
        let digests = self.parts.iter().chain([&self.top.digest]);
        let signatures = Vec::from_iter(digests.map(|digest| self.stage_signatures(digest)));
        let staged = try_join(try_join_all(signatures), self.stage_provenance()).await;
        let (signatures, provenance) = staged.map_err(|error| self.blame(error))?;
        Ok(Staged { signatures: signatures.into_iter().flatten().collect(), provenance })
    }

    /// Writes the manifests. Registries have no conditional write, so each tag is read back, and
    /// what another writer has put there meanwhile is added to.
    pub(crate) async fn commit(&self, mut staged: Staged) -> Result<()> {
        for _ in 0..ROUNDS {
            if self.write(&staged).await.map_err(|error| self.blame(error))? {
                return Ok(());
            }
            staged = self.stage().await?;
        }
        Err(self.blame(Error::unavailable("the registry does not serve what was written to it")))
    }

    /// Gives whether every tag names what was written to it.
    async fn write(&self, Staged { signatures, provenance }: &Staged) -> Result<bool> {
        let signatures = Vec::from_iter(signatures.iter().map(|it| self.write_tag(it)));
        let bundles =
            Vec::from_iter(provenance.bundles.iter().map(|it| self.repository.put_manifest(it)));
        let provenance = async {
            try_join_all(bundles).await?;
            match &provenance.list {
                Some(list) => self.write_tag(list).await,
                None => Ok(true),
            }
        };
        let (signatures, provenance) = try_join(try_join_all(signatures), provenance).await?;
        Ok(provenance && !signatures.contains(&false))
    }

    async fn write_tag(&self, Tagged { tag, manifest }: &Tagged) -> Result<bool> {
        self.repository.put_tag(tag, manifest).await?;
        self.repository.tag_names(tag, manifest).await
    }

    /// The name that a new signature gives the image.
    fn identity(&self) -> String {
        let name = &self.repository.name;
        match self.repository.reference.tag() {
            Some(tag) => format!("{name}:{tag}"),
            None => format!("{name}@{}", self.top.digest),
        }
    }

    /// Whether a signature that gives the image this name makes a new one needless.
    fn accepts(&self, identity: &str) -> bool {
        let ours = &self.repository.reference;
        identity.parse::<Reference>().is_ok_and(|theirs| {
            theirs.name() == ours.name()
                && match ours.tag() {
                    Some(tag) => theirs.tag() == Some(tag),
                    None => theirs.tag().is_some() || theirs.digest().is_some(),
                }
        })
    }

    async fn stage_signatures(&self, image: &Digest) -> Result<Option<Tagged>> {
        let mut layers = read::signature_layers(self.repository, image).await?;
        let mut missing: Vec<&SigningKey> = self.signing.keys.iter().collect();
        let mut existing = SignatureReader::new(self.repository, image, &layers);
        while !missing.is_empty()
            && let Some(signature) = existing.next().await?
        {
            if self.accepts(&signature.identity) {
                missing.retain(|key| !signature.is_by(key.public()));
            }
        }
        if missing.is_empty() {
            return Ok(None);
        }

        let claim = Claim { identity: self.identity(), digest: image.to_string() };
        let payload = Blob::new(simple::MEDIA_TYPE, claim.to_payload());
        for key in missing {
            let signature = key.sign(&payload.bytes).map_err(Error::unavailable)?;
            let annotations =
                [(simple::SIGNATURE.to_owned(), signature), (KEY_ID.to_owned(), key.public().id())];
            layers.push(Descriptor { annotations: annotations.into(), ..payload.descriptor() });
        }
        let diff_ids = Vec::from_iter(layers.iter().map(|layer| layer.digest.clone()));
        let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
        let config = json!({"architecture": "", "os": "", "config": {}, "rootfs": rootfs});
        let config = Blob::json(oci::CONFIG, &config)?;
        try_join(self.repository.put_blob(&payload), self.repository.put_blob(&config)).await?;
        let manifest = json!({
            "schemaVersion": 2, "mediaType": oci::MANIFEST,
            "config": config.descriptor(), "layers": layers,
        });
        let manifest = Blob::json(oci::MANIFEST, &manifest)?;
        Ok(Some(Tagged { tag: signature_tag(image), manifest }))
    }

    async fn stage_provenance(&self) -> Result<StagedProvenance> {
        let mut staged = StagedProvenance::default();
        let Some(provenance) = &self.signing.provenance else { return Ok(staged) };
        let (repository, digest) = (self.repository, self.top.digest.as_str());
        let referrers = repository.referrers(&self.top.digest).await?;
        let mut missing: Vec<&SigningKey> = self.signing.keys.iter().collect();
        let mut entries = referrers.manifests.clone();
        for entry in referrers.manifests.iter().rev().take(read::MAX_ATTACHMENTS) {
            match read::referrer(repository, entry).await? {
                Referrer::Bundle(bytes) => missing.retain(|key| {
                    !bundle::verifies(&bytes, key.public(), digest, bundle::PROVENANCE)
                }),
                // A registry refuses a list that names a manifest which it lacks.
                Referrer::Deleted => entries.retain(|other| other.digest != entry.digest),
                Referrer::Other => {}
            }
            if missing.is_empty() {
                return Ok(staged);
            }
        }

        let (config, predicate) = (Blob::new(oci::EMPTY, "{}"), provenance.predicate());
        let annotations = bundle::annotations(bundle::PROVENANCE);
        let mut blobs = Vec::new();
        for key in missing {
            let signed =
                bundle::sign(key, &repository.name, digest, bundle::PROVENANCE, &predicate);
            let blob = Blob::json(bundle::MEDIA_TYPE, &signed.map_err(Error::unavailable)?)?;
            let manifest = json!({
                "schemaVersion": 2, "mediaType": oci::MANIFEST, "artifactType": bundle::MEDIA_TYPE,
                "config": config.descriptor(), "layers": [blob.descriptor()],
                "subject": self.top, "annotations": annotations,
            });
            let manifest = Blob::json(oci::MANIFEST, &manifest)?;
            entries.push(Descriptor {
                artifact_type: Some(bundle::MEDIA_TYPE.to_owned()),
                annotations: annotations.clone(),
                ..manifest.descriptor()
            });
            staged.bundles.push(manifest);
            blobs.push(blob);
        }
        let put_config = async {
            if repository.has_blob(&config.digest).await? {
                return Ok(());
            }
            repository.put_blob(&config).await
        };
        let uploads = Vec::from_iter(blobs.iter().map(|blob| repository.put_blob(blob)));
        try_join(put_config, try_join_all(uploads)).await?;
        if let Some(tag) = referrers.tag {
            let index = json!({"schemaVersion": 2, "mediaType": oci::INDEX, "manifests": entries});
            staged.list = Some(Tagged { tag, manifest: Blob::json(oci::INDEX, &index)? });
        }
        Ok(staged)
    }

    /// Keeps a failure to sign from passing for a fault of the image.
    fn blame(&self, error: Error) -> Error {
        let error = error.context(format!("signing {}@{}", self.repository.name, self.top.digest));
        match error.kind() {
            ErrorKind::Unavailable => error,
            _ => error.with_kind(ErrorKind::SignatureRefused),
        }
    }
}
