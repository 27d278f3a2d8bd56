//! Request bodies that report their progress.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

const PIECE: usize = 64 << 10;

/// The contents of a request or a file.
#[derive(Clone)]
pub enum Body {
    /// Can be sent any number of times.
    Whole(Bytes),
    /// Can be sent only once.
    Piped {
        /// The number of bytes that will come.
        size: u64,
        /// The channel that delivers the bytes.
        chunks: Arc<Mutex<mpsc::Receiver<Bytes>>>,
    },
}

/// The receiving end of a pipe. Dropping it releases the sender, even if a stuck connection
/// still holds the body.
pub struct Pipe {
    size: u64,
    chunks: Arc<Mutex<mpsc::Receiver<Bytes>>>,
}

impl Pipe {
    /// A pipe for `size` bytes, and its sending end.
    pub fn new(size: u64) -> (mpsc::Sender<Bytes>, Self) {
        let (sender, receiver) = mpsc::channel(2);
        (sender, Self { size, chunks: Arc::new(Mutex::new(receiver)) })
    }

    /// The body that reads from this pipe.
    pub fn body(&self) -> Body {
        Body::Piped { size: self.size, chunks: self.chunks.clone() }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.chunks.lock().close();
    }
}

impl Body {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        match self {
            Self::Whole(bytes) => bytes.len() as u64,
            Self::Piped { size, .. } => *size,
        }
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        matches!(self, Self::Whole(_))
    }

    /// Its bytes, piece by piece.
    pub fn into_chunks(self) -> BoxStream<'static, Bytes> {
        match self {
            Self::Whole(bytes) => {
                let starts = (0..bytes.len()).step_by(PIECE);
                stream::iter(
                    starts.map(move |start| bytes.slice(start..bytes.len().min(start + PIECE))),
                )
                .boxed()
            }
            Self::Piped { chunks, .. } => {
                stream::poll_fn(move |context| chunks.lock().poll_recv(context)).boxed()
            }
        }
    }

    /// Signals `moved` whenever the connection takes another chunk.
    pub(super) fn watched(self, moved: Arc<Notify>) -> reqwest::Body {
        reqwest::Body::wrap_stream(self.into_chunks().map(move |chunk| {
            moved.notify_one();
            Ok::<_, Infallible>(chunk)
        }))
    }
}
