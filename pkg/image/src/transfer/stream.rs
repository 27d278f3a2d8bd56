//! One pass over a layer: downloaded on the async threads, verified and decoded on another.

use std::{
    io::{self, Read},
    sync::Arc,
};

use bytes::{Buf, Bytes};
use machinist_layer::index::IndexError;
use machinist_registry::{Error, Result, Verifier, oci::Descriptor};
use tokio::sync::mpsc;

use super::Meter;
use crate::image::Layer;

/// A layer's bytes. The last of them are released only once all match the digest, so neither a
/// reader nor a copy can ever complete with wrong ones.
pub(super) struct Verified {
    blob: Descriptor,
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
    received: u64,
    verifier: Verifier,
    copy: Option<mpsc::Sender<Bytes>>,
    meter: Arc<Meter>,
    failure: Option<Error>,
}

/// Passes the layer to `consume`, and also to `copy` until its receiver is dropped.
pub(super) async fn stream<T: Send + 'static>(
    layer: &Layer,
    copy: Option<mpsc::Sender<Bytes>>,
    meter: Arc<Meter>,
    consume: impl FnOnce(&mut Verified) -> Result<T, IndexError> + Send + 'static,
) -> Result<T> {
    let (sender, chunks) = mpsc::channel(2);
    let blob = layer.blob.clone();
    let verifier = blob.digest.verifier();
    let mut bytes = Verified {
        blob,
        chunks,
        current: Bytes::new(),
        received: 0,
        verifier,
        copy,
        meter,
        failure: None,
    };
    let consumed = tokio::task::spawn_blocking(move || {
        consume(&mut bytes).map_err(|error| {
            // A damaged download also looks malformed. Read on, so that the digest is checked.
            bytes.copy = None;
            while bytes.advance() {}
            bytes.failure.unwrap_or_else(|| Error::invalid(error))
        })
    });
    let downloaded = layer.source.download(&layer.blob, sender).await;
    let result = downloaded.and(consumed.await?);
    result.map_err(|error| {
        error.context(format!("reading layer {} of {}", layer.blob.digest, layer.source.name))
    })
}

impl Verified {
    /// Reads the layer only to feed the copy.
    pub(super) fn feed_copy(&mut self) -> Result<(), IndexError> {
        while self.copy.is_some() && self.advance() {}
        self.outcome().map_err(IndexError::Read)
    }

    /// Takes the next chunk. Returns false at the end, or on failure.
    fn advance(&mut self) -> bool {
        if self.failure.is_none() && self.received < self.blob.size {
            self.failure = self.receive().err();
            return self.failure.is_none();
        }
        false
    }

    fn receive(&mut self) -> Result<()> {
        let chunk = self
            .chunks
            .blocking_recv()
            .ok_or_else(|| Error::unavailable("the download stopped"))?;
        self.received += chunk.len() as u64;
        self.verifier.update(&chunk);
        if self.received >= self.blob.size {
            self.verifier.check()?;
        }
        if !chunk.is_empty() {
            self.copy.take_if(|copy| copy.blocking_send(chunk.clone()).is_err());
        }
        self.meter.reach(&self.blob.digest, self.received);
        self.current = chunk;
        Ok(())
    }

    fn outcome(&self) -> io::Result<()> {
        self.failure.clone().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() && self.advance() {}
        self.outcome()?;
        let length = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
