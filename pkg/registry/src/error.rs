//! One error type, classed by what the caller should do next.

use std::{fmt, time::Duration};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The registry itself says that it lacks the image or one of its layers.
    NotFound,
    /// The credentials are missing, wrong or not enough.
    Denied,
    /// The server declines for another reason, such as deletion being switched off.
    Refused,
    /// The network, TLS or the server failed, or the wrong bytes arrived.
    Unavailable,
    /// A configuration, image, reference or credential file can never work as it is.
    Invalid,
    /// The tag names another image, and must not be moved.
    TagTaken,
    /// None of the given keys has signed the image.
    Unverified,
    /// The registry declines to store an image's signatures or provenance.
    SignatureRefused,
    /// The server of a file's source, which is no registry, declines to serve it.
    SourceRefused,
    /// The server of a file's source failed, or cannot be reached.
    SourceUnavailable,
}

/// A failure, described in one line that holds no credentials.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) cause: Cause,
}

/// Why a server is unavailable, where that changes how often a call is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Timeout,
    /// The server answered 429.
    Throttled,
    /// A certificate was refused, or the server speaks no TLS.
    Tls,
    Other,
}

impl Error {
    /// An error of any class.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None, cause: Cause::Other }
    }

    /// An error of the class [`ErrorKind::Invalid`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of the class [`ErrorKind::Refused`].
    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of the class [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub(crate) fn timeout(message: impl fmt::Display) -> Self {
        Self { cause: Cause::Timeout, ..Self::unavailable(message) }
    }

    pub(crate) fn throttled(message: impl fmt::Display) -> Self {
        Self { cause: Cause::Throttled, ..Self::unavailable(message) }
    }

    /// Replaces the class and the message, and keeps the cause and `Retry-After`.
    pub(crate) fn reworded(self, kind: ErrorKind, message: String) -> Self {
        Self { kind, message, ..self }
    }

    /// Prefixes the message with the operation that failed.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// The same failure, in another class.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call will always fail. Any other failure can be fixed on the server, so it
    /// is worth retrying later.
    pub fn is_permanent(&self) -> bool {
        self.kind == ErrorKind::Invalid
    }

    /// How long the server asked clients to wait, in `Retry-After`.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::unavailable(error)
    }
}
