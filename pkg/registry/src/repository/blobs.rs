//! Reading, mounting and uploading blobs.

use bytes::Bytes;
use http::{
    HeaderValue, Method, StatusCode,
    header::{CONTENT_TYPE, RANGE},
};
use tokio::sync::mpsc;
use url::Url;

use super::Repository;
use crate::{
    Digest, Error, Result,
    error::Cause,
    net::{Body, Request, retried},
    oci::{Blob, Descriptor},
};

const MAX_CONFIG_BYTES: u64 = 8 << 20;
/// A broken download is resumed only after this many new bytes, so that it cannot go on for ever.
const WORTH_RESUMING: u64 = 1 << 20;

impl Repository {
    /// An image's config, or another small blob.
    pub async fn config(&self, config: &Descriptor) -> Result<Bytes> {
        if config.size > MAX_CONFIG_BYTES {
            return Err(Error::invalid(format!(
                "the image's config is larger than {} MiB",
                MAX_CONFIG_BYTES >> 20
            )));
        }
        let fetch = retried(|| async {
            let reply = self.call(self.blob_request(Method::GET, &config.digest)).await?;
            let bytes = reply.bytes(config.size).await?.ok_or_else(|| wrong_size(config))?;
            config.digest.verify(&bytes).map(|()| bytes)
        });
        self.document(&config.digest, fetch).await
    }

    /// Streams a blob into `chunks`, until the receiver is dropped. Checks the size, but not the
    /// digest.
    pub async fn download(&self, blob: &Descriptor, chunks: mpsc::Sender<Bytes>) -> Result<()> {
        let mut sent = 0;
        loop {
            let start = sent;
            match self.download_rest(blob, &mut sent, &chunks).await {
                Err(error) if sent - start >= WORTH_RESUMING && sent < blob.size => {
                    tracing::debug!(%error, digest = %blob.digest, sent, "resuming a download");
                }
                result => return result,
            }
        }
    }

    async fn download_rest(
        &self,
        blob: &Descriptor,
        sent: &mut u64,
        chunks: &mpsc::Sender<Bytes>,
    ) -> Result<()> {
        let mut request = self.blob_request(Method::GET, &blob.digest);
        if *sent > 0 {
            request.headers.insert(
                RANGE,
                HeaderValue::try_from(format!("bytes={sent}-")).map_err(Error::invalid)?,
            );
        }
        let mut reply = self.call(request).await?;
        // A server may ignore the range.
        let mut position = if reply.status() == StatusCode::PARTIAL_CONTENT { *sent } else { 0 };
        while let Some(chunk) = reply.chunk().await? {
            let repeated = (*sent - position).min(chunk.len() as u64) as usize;
            position += chunk.len() as u64;
            if position > blob.size {
                return Err(wrong_size(blob));
            }
            *sent = position.max(*sent);
            if chunks.send(chunk.slice(repeated..)).await.is_err() {
                return Ok(());
            }
        }
        if *sent == blob.size { Ok(()) } else { Err(wrong_size(blob)) }
    }

    fn blob_request(&self, method: Method, digest: &Digest) -> Request {
        Request::new(method, self.endpoint("blobs", digest.as_str()))
    }

    /// Asks the registry whether this repository has the blob.
    pub async fn has_blob(&self, digest: &Digest) -> Result<bool> {
        retried(|| async {
            match self.send(self.blob_request(Method::HEAD, digest)).await? {
                reply if reply.status() == StatusCode::NOT_FOUND => Ok(false),
                reply => self.accept(reply).await.map(|_| true),
            }
        })
        .await
    }

    /// Tries to mount a missing layer from `source`, or from where it was last seen in this
    /// registry. Returns whether this repository now has it. A layer that is known to be here costs
    /// no request.
    pub async fn link_layer(&self, digest: &Digest, source: Option<&Repository>) -> Result<bool> {
        let key = (self.name.clone(), digest.clone());
        let _turn = tokio::time::timeout(
            self.http.settings.timeouts.connect,
            self.registries.linking.lock(key.clone()),
        )
        .await;
        if self.registries.present.get(&key).is_some() {
            return Ok(true);
        }
        let mut linked = self.has_blob(digest).await?;
        let registry = self.reference.registry();
        let source =
            source.map(|source| &source.reference).filter(|source| source.registry() == registry);
        let source = source.map(|source| source.repository());
        let holder = self.registries.holders.get(&(registry.to_owned(), digest.clone()));
        let holder = holder.as_deref().filter(|holder| Some(*holder) != source);
        for from in [source, holder].into_iter().flatten() {
            if !linked && from != self.reference.repository() {
                linked = self.mount(digest, from).await?;
            }
        }
        if linked {
            self.remember_layer(digest);
        }
        Ok(linked)
    }

    /// Notes that this repository has the layer.
    pub fn remember_layer(&self, digest: &Digest) {
        self.registries.present.insert((self.name.clone(), digest.clone()), (), 0);
        let holder = self.reference.repository().to_owned();
        self.registries.holders.insert(
            (self.reference.registry().to_owned(), digest.clone()),
            holder,
            0,
        );
    }

    /// Notes that this repository may have lost the layer.
    pub fn forget_layer(&self, digest: &Digest) {
        self.registries.present.remove(&(self.name.clone(), digest.clone()));
    }

    /// Mounts a blob. Returns false if the registry declines, as it does when this identity may not
    /// read `from`.
    async fn mount(&self, digest: &Digest, from: &str) -> Result<bool> {
        let mut url = self.endpoint("blobs", "uploads/");
        url.query_pairs_mut().append_pair("mount", digest.as_str()).append_pair("from", from);
        let scopes = format!("{} repository:{from}:pull", self.scope);
        let reply = retried(|| async {
            self.accept(self.send_with(Request::empty_post(url.clone()), &scopes).await?).await
        });
        match reply.await {
            Ok(reply) if reply.status() == StatusCode::CREATED => Ok(true),
            Ok(reply) => {
                // The registry opened an upload instead. If cancelling it fails, it expires.
                if let Ok(session) = reply.location() {
                    let _ = self.send(Request::new(Method::DELETE, session)).await;
                }
                Ok(false)
            }
            Err(error)
                if matches!(error.cause, Cause::Timeout | Cause::Throttled)
                    || error.retry_after.is_some() =>
            {
                Err(error)
            }
            // Even a 5xx may affect only mounts. If not, the upload fails before it reads data.
            Err(_) => Ok(false),
        }
    }

    /// Each try opens a new upload, since a lost reply leaves the old one in an unknown state.
    pub async fn put_blob(&self, blob: &Blob) -> Result<()> {
        retried(|| async {
            let session = self.begin_upload().await?;
            self.finish_upload(session, &blob.digest, Body::Whole(blob.bytes.clone())).await
        })
        .await
    }

    /// Opens an upload session.
    pub async fn begin_upload(&self) -> Result<Url> {
        self.call(Request::empty_post(self.endpoint("blobs", "uploads/"))).await?.location()
    }

    /// Uploads the whole blob. The session cannot be used again, even after a failure.
    pub async fn finish_upload(&self, mut session: Url, digest: &Digest, body: Body) -> Result<()> {
        session.query_pairs_mut().append_pair("digest", digest.as_str());
        let request =
            Request::new(Method::PUT, session).header(CONTENT_TYPE, "application/octet-stream");
        self.call(request.body(body)).await.map(drop)
    }
}

fn wrong_size(blob: &Descriptor) -> Error {
    Error::unavailable(format!(
        "the bytes received for {} are not the {} that the manifest states",
        blob.digest, blob.size
    ))
}
