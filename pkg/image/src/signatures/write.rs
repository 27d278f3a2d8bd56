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

impl Signatures<'_> {
    /// Writes what is missing. Registries have no conditional write, so each tag is read back, and
    /// what another writer has put there meanwhile is added to.
    pub(crate) async fn publish(&self) -> Result<()> {
        for _ in 0..ROUNDS {
            let digests = self.parts.iter().chain([&self.top.digest]);
            let signatures = Vec::from_iter(digests.map(|digest| self.add_signatures(digest)));
            let written = try_join(try_join_all(signatures), self.add_provenance()).await;
            let (signatures, provenance) = written.map_err(|error| self.blame(error))?;
            if provenance && !signatures.contains(&false) {
                return Ok(());
            }
        }
        Err(self.blame(Error::unavailable("the registry does not serve what was written to it")))
    }

    /// Gives whether the tag then names the manifest.
    async fn write_tag(&self, tag: &str, manifest: &Blob) -> Result<bool> {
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

    /// Gives `false` if another writer has replaced what was written.
    async fn add_signatures(&self, image: &Digest) -> Result<bool> {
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
            return Ok(true);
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
        self.write_tag(&signature_tag(image), &manifest).await
    }

    /// Gives `false` if another writer has replaced what was written.
    async fn add_provenance(&self) -> Result<bool> {
        let Some(provenance) = &self.signing.provenance else { return Ok(true) };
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
                return Ok(true);
            }
        }

        let (config, predicate) = (Blob::new(oci::EMPTY, "{}"), provenance.predicate());
        let annotations = bundle::annotations(bundle::PROVENANCE);
        let (mut blobs, mut manifests) = (Vec::new(), Vec::new());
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
            manifests.push(manifest);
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
        try_join_all(Vec::from_iter(manifests.iter().map(|it| repository.put_manifest(it))))
            .await?;
        let Some(tag) = referrers.tag else { return Ok(true) };
        let index = json!({"schemaVersion": 2, "mediaType": oci::INDEX, "manifests": entries});
        self.write_tag(&tag, &Blob::json(oci::INDEX, &index)?).await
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
