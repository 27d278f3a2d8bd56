//! Reading, writing and deleting manifests.

use bytes::Bytes;
use http::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};

use super::Repository;
use crate::{
    Digest, Error, ErrorKind, Result,
    net::{Body, Reply, Request, Retry, retried},
    oci::{self, Blob},
};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const DIGEST_HEADER: &str = "docker-content-digest";

impl Repository {
    /// Asks the registry for the manifest that the reference names now.
    pub async fn current_manifest(&self) -> Result<(Digest, Bytes)> {
        let (digest, bytes) = self.fetch_manifest(self.reference.version()).await?;
        self.registries.documents.insert(self.document_key(&digest), bytes.clone(), bytes.len());
        Ok((digest, bytes))
    }

    /// The digest that the reference names now. It asks with a HEAD, which no registry counts as
    /// a pull, and with a GET only if that gives no digest.
    pub async fn current_digest(&self) -> Result<Digest> {
        let request =
            Request { method: Method::HEAD, ..self.manifest_request(self.reference.version()) };
        let named = retried(|| async {
            let reply = self.send(request.clone()).await?;
            match reply.status() {
                StatusCode::OK => Ok(reply.header(DIGEST_HEADER).and_then(|it| it.parse().ok())),
                StatusCode::TOO_MANY_REQUESTS => Err(reply.failure()),
                _ => Ok(None),
            }
        });
        match named.await? {
            Some(digest) => Ok(digest),
            None => Ok(self.current_manifest().await?.0),
        }
    }

    /// A manifest by digest, which may have been deleted since it was first read.
    pub async fn manifest(&self, digest: &Digest) -> Result<Bytes> {
        self.document(digest, async { Ok(self.fetch_manifest(digest.as_str()).await?.1) }).await
    }

    /// Asks the registry for the manifest with this tag or digest. Any 404 is taken for absence.
    pub async fn find_manifest(&self, version: &str) -> Result<Option<(Digest, Bytes)>> {
        let found = retried(|| async {
            let reply = self.send(self.manifest_request(version)).await?;
            if reply.status() == StatusCode::NOT_FOUND {
                return Ok(None);
            }
            read_manifest(self.accept(reply).await?, version).await.map(Some)
        });
        Ok(unless_absent(found.await)?.flatten())
    }

    pub(super) async fn fetch_manifest(&self, version: &str) -> Result<(Digest, Bytes)> {
        retried(|| async {
            read_manifest(self.call(self.manifest_request(version)).await?, version).await
        })
        .await
    }

    /// Uses GET, since a HEAD's 404 has no body to show that it came from the registry.
    fn manifest_request(&self, version: &str) -> Request {
        Request::new(Method::GET, self.endpoint("manifests", version))
            .header(ACCEPT, oci::ACCEPTED_MANIFESTS)
    }

    /// Stores a manifest under its digest. The registry checks that it has every blob.
    pub async fn put_manifest(&self, manifest: &Blob) -> Result<()> {
        retried(|| self.write_manifest(manifest.digest.as_str(), manifest)).await
    }

    /// Stores a manifest under a tag, which the caller has seen not to name it yet.
    pub async fn put_tag(&self, tag: &str, manifest: &Blob) -> Result<()> {
        let mut retry = Retry::default();
        while let Err(error) = self.write_manifest(tag, manifest).await {
            let is_refusal = error.kind() == ErrorKind::Refused;
            if !is_refusal {
                retry.after(error.clone()).await?;
            }
            // Only the reply may have been lost, or another writer of the same image came first.
            if self.tag_names(tag, manifest).await? {
                break;
            } else if is_refusal {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Whether the tag is known to name this manifest. A login that may only push cannot tell.
    pub async fn tag_names(&self, tag: &str, manifest: &Blob) -> Result<bool> {
        retried(|| async {
            let reply = self.send(self.manifest_request(tag)).await?;
            if reply.status() == StatusCode::TOO_MANY_REQUESTS {
                return Err(reply.failure());
            }
            let found = reply.status().is_success();
            let bytes = reply.bytes(MAX_MANIFEST_BYTES).await?;
            Ok(found && bytes.is_some_and(|bytes| bytes == manifest.bytes))
        })
        .await
    }

    async fn write_manifest(&self, version: &str, manifest: &Blob) -> Result<()> {
        let request = Request::new(Method::PUT, self.endpoint("manifests", version))
            .header(CONTENT_TYPE, manifest.media_type)
            .body(Body::Whole(manifest.bytes.clone()));
        let reply = self.call(request).await?;
        match reply.header(DIGEST_HEADER).and_then(|stored| stored.parse::<Digest>().ok()) {
            Some(stored) if stored.verify(&manifest.bytes).is_err() => Err(Error::unavailable(
                format!("the registry stored the manifest {} as {stored}", manifest.digest),
            )),
            _ => Ok(()),
        }
    }

    /// Deletes a manifest. One that is already gone counts as deleted, since an earlier try may
    /// have lost its reply.
    pub async fn delete_manifest(&self, digest: &Digest) -> Result<()> {
        self.forget_image(digest);
        let request = Request::new(Method::DELETE, self.endpoint("manifests", digest.as_str()));
        unless_absent(retried(|| self.call(request.clone())).await).map(drop)
    }

    /// Drops an image's manifest and config from the cache, which pruned images would otherwise
    /// fill.
    pub(super) fn forget_image(&self, manifest: &Digest) {
        let (documents, key) = (&self.registries.documents, self.document_key(manifest));
        if let Some(Ok(oci::Document::Manifest { config, .. })) =
            documents.get(&key).map(|bytes| oci::Document::parse(&bytes))
        {
            documents.remove(&self.document_key(&config.digest));
        }
        documents.remove(&key);
    }
}

async fn read_manifest(reply: Reply, version: &str) -> Result<(Digest, Bytes)> {
    let expected: Option<Digest> =
        version.parse().ok().or_else(|| reply.header(DIGEST_HEADER)?.parse().ok());
    let summary = reply.summary();
    let too_large =
        || Error::invalid(format!("the manifest is larger than {} MiB", MAX_MANIFEST_BYTES >> 20));
    let bytes = reply.bytes(MAX_MANIFEST_BYTES).await?.ok_or_else(too_large)?;
    match expected {
        Some(digest) => digest.verify(&bytes).map(|()| (digest, bytes)),
        None if oci::Document::parse(&bytes).is_ok() => Ok((Digest::of(&bytes), bytes)),
        // The reply may be a login page, for example.
        None => {
            Err(Error::unavailable(format!("{summary}, but with neither a digest nor a manifest")))
        }
    }
}

/// Turns [`ErrorKind::NotFound`] into `None`.
pub fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
