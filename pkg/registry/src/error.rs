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
}

/// A failure, described in one line that holds no credentials.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) timed_out: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None, timed_out: false }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn timeout(message: impl fmt::Display) -> Self {
        Self { timed_out: true, ..Self::unavailable(message) }
    }

    /// Says what was being done.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call is bound to fail again. Any other failure can be mended on the
    /// server's side, so it is worth another try later.
    pub fn is_permanent(&self) -> bool {
        self.kind == ErrorKind::Invalid
    }

    /// How long the server asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::unavailable(error)
    }
}
