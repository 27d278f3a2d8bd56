//! Checks that an image can still be pulled.

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::Repository;
use crate::{
    Digest, Result,
    net::retried,
    oci::{Descriptor, Document},
};

const BLOBS_AT_ONCE: usize = 4;

impl Repository {
    /// Asks the registry for each manifest and blob of the image, bypassing the caches. A missing
    /// part gives [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    ///
    /// Returns the digests of an index's manifests.
    pub async fn confirm_image(&self) -> Result<Vec<Digest>> {
        let (_, top) = self.fetch_manifest(self.reference.version()).await?;
        let mut documents = vec![Document::parse(&top)?];
        let mut digests = Vec::new();
        if let [Document::Index { manifests, .. }] = &documents[..] {
            digests.extend(manifests.iter().map(|part| part.digest.clone()));
            let mut parts = Vec::new();
            for part in manifests {
                parts.push(Document::parse(&self.fetch_manifest(part.digest.as_str()).await?.1)?);
            }
            documents = parts;
        }
        let blobs = documents.into_iter().flat_map(|document| match document {
            Document::Manifest { config, layers } => [vec![config], layers].concat(),
            Document::Index { .. } => Vec::new(),
        });
        let checks = stream::iter(Vec::from_iter(blobs.map(|blob| self.confirm_blob(blob))));
        checks.buffer_unordered(BLOBS_AT_ONCE).try_collect::<()>().await?;
        Ok(digests)
    }

    async fn confirm_blob(&self, blob: Descriptor) -> Result<()> {
        if self.has_blob(&blob.digest).await? {
            return Ok(());
        }
        self.forget_layer(&blob.digest);
        // A proxy may have answered the HEAD, so confirm with a GET. It stops at the first bytes.
        retried(|| self.download(&blob, mpsc::channel(1).0)).await
    }
}
