//! Replies, read under deadlines and size limits.

use std::{
    error::Error as _,
    iter,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{
    HeaderMap, StatusCode,
    header::{AsHeaderName, LOCATION, RETRY_AFTER},
};
use tokio::time::timeout;
use url::Url;

use super::Timeouts;
use crate::{Error, ErrorKind, Result, error::Cause};

/// A response whose body is still to be read.
pub struct Reply {
    pub(super) response: reqwest::Response,
    pub(super) timeouts: Timeouts,
}

impl Reply {
    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    /// Where the reply came from, after redirects.
    pub fn url(&self) -> &Url {
        self.response.url()
    }

    /// All of its headers.
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// A header's first value, if that is text.
    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    /// Its `Location`, made absolute.
    pub fn location(&self) -> Result<Url> {
        let location = self.header(LOCATION).and_then(|location| self.url().join(location).ok());
        location
            .ok_or_else(|| Error::refused(format!("{} without a valid Location", self.summary())))
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        match timeout(self.timeouts.silence, self.response.chunk()).await {
            Ok(chunk) => chunk.map_err(|error| network_error(self.url(), &error)),
            Err(_) => Err(silent(self.url(), self.timeouts.silence)),
        }
    }

    /// The whole body, or `None` as soon as it is known to be over `limit`.
    pub async fn bytes(self, limit: u64) -> Result<Option<Bytes>> {
        self.bytes_while(limit, |_| true).await
    }

    /// Like [`Self::bytes`], but also gives `None` once `admit` refuses a chunk's length.
    pub async fn bytes_while(
        mut self,
        limit: u64,
        mut admit: impl FnMut(u64) -> bool,
    ) -> Result<Option<Bytes>> {
        if self.response.content_length().is_some_and(|length| length > limit) {
            return Ok(None);
        }
        let deadline = self.timeouts.document;
        let late =
            Error::timeout(format!("{} took more than {deadline:?} to answer", server(self.url())));
        let read = async {
            let mut body = Vec::new();
            while let Some(chunk) = self.chunk().await? {
                if (body.len() + chunk.len()) as u64 > limit || !admit(chunk.len() as u64) {
                    return Ok(None);
                }
                body.extend_from_slice(&chunk);
            }
            body.shrink_to_fit();
            Ok(Some(body.into()))
        };
        timeout(deadline, read).await.map_err(|_| late)?
    }

    /// The server and the status, for a message.
    pub fn summary(&self) -> String {
        format!("{} answered {}", server(self.url()), self.status())
    }

    /// The error for this status. It is never `NotFound`, since a proxy may answer 404 too.
    pub fn failure(&self) -> Error {
        let mut error = match self.status() {
            StatusCode::TOO_MANY_REQUESTS => Error::throttled(self.summary()),
            status => Error::new(kind_of_status(status), self.summary()),
        };
        error.retry_after =
            self.header(RETRY_AFTER).and_then(|value| parse_retry_after(value, SystemTime::now()));
        error
    }
}

pub(crate) fn kind_of_status(status: StatusCode) -> ErrorKind {
    match status.as_u16() {
        401 | 403 | 407 => ErrorKind::Denied,
        408 | 409 | 429 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Refused,
    }
}

fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let until =
        || Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default());
    let asked = value.parse().map(Duration::from_secs).ok().or_else(until)?;
    Some(asked.min(Duration::from_secs(3600)))
}

/// The URL's scheme, host and port, for messages. The rest may hold a password or a signature.
pub fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(super) fn silent(url: &Url, duration: Duration) -> Error {
    Error::timeout(format!("{} was silent for {duration:?}", server(url)))
}

pub(super) fn network_error(url: &Url, error: &reqwest::Error) -> Error {
    // The outermost error holds the whole URL, and the innermost says the most.
    let cause = iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = cause.map_or_else(|| "the request failed".to_owned(), ToString::to_string);
    let tls_problem = explain_tls(&cause);
    let message = format!("{}: {}", server(url), tls_problem.as_ref().unwrap_or(&cause));
    let mut failure = Error::unavailable(message);
    if error.is_timeout() {
        failure.cause = Cause::Timeout;
    } else if tls_problem.is_some() {
        failure.cause = Cause::Tls;
    }
    failure
}

/// Explains a TLS error. It matches on text, since I/O errors hide the type of rustls's errors.
fn explain_tls(cause: &str) -> Option<String> {
    if cause.contains("InvalidContentType") {
        Some(format!("{cause} (if it speaks plain HTTP, list it with --insecure-registry)"))
    } else if cause.contains("UnknownIssuer") {
        Some(format!("{cause} (its certificate authority is not trusted)"))
    } else if cause.contains("UnsupportedSignatureAlgorithm") {
        Some("its certificate is signed with an unsupported algorithm, such as SHA-1".to_owned())
    } else {
        cause.contains("invalid peer certificate").then(|| cause.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (value, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(3600)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(30)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", Some(0)),
            ("soon", None),
        ] {
            assert_eq!(parse_retry_after(value, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
