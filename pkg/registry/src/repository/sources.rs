//! Reading an image from the first of its mirrors that has it.

use std::sync::Arc;

use super::{Access, Registries, Remote, Repository};
use crate::{Error, ErrorKind, Result, error::Cause, net::Http};

impl Repository {
    /// Calls `read` on each of the image's mirrors and then on its own registry, until one succeeds.
    ///
    /// If all fail, the error lists each failure. It is "not found" or permanent only if all are.
    pub async fn first_source<T, F: Future<Output = Result<T>>>(
        image: &Remote,
        http: &Arc<Http>,
        registries: &Arc<Registries>,
        read: impl Fn(Arc<Self>) -> F,
    ) -> Result<T> {
        let mut failure: Option<Error> = None;
        let sources = image.mirrors.sources(&image.reference)?;
        let has_choice = sources.len() > 1 || sources.iter().any(|source| source.insecure);
        let read = |repository: Arc<Self>| async {
            // Ask this source, since a cached manifest does not show that it still answers.
            if has_choice && repository.reference.digest().is_some() {
                repository.current_manifest().await?;
            }
            read(repository).await
        };
        for source in sources {
            let remote = Remote::new(source.reference, image.credentials.clone());
            let open = || {
                let opened = Self::open(&remote, Access::Pull, http.clone(), registries.clone())?;
                Ok::<_, Error>(Self { insecure: source.insecure, ..opened })
            };
            let mut error = match read(Arc::new(open()?)).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let mut plain = open()?;
            if source.insecure
                && plain.url.scheme() == "https"
                && error.kind() == ErrorKind::Unavailable
                && error.cause != Cause::Throttled
            {
                plain.url = Self::base_url(&remote.reference, "http")?;
                match read(Arc::new(plain)).await {
                    Ok(value) => return Ok(value),
                    Err(second) => error = combined(error, second),
                }
            }
            if remote.reference != image.reference {
                error = error.context(format!("mirror {}", remote.reference.name()));
            }
            failure = Some(match failure {
                Some(earlier) => combined(earlier, error),
                None => error,
            });
        }
        Err(failure.unwrap_or_else(|| Error::refused("the image has no source")))
    }
}

/// Joins both messages, and takes the class of the error that a retry is more likely to fix.
fn combined(first: Error, second: Error) -> Error {
    let message = format!("{first}; {second}");
    let hope = |error: &Error| match error.kind() {
        ErrorKind::Invalid => 0,
        ErrorKind::NotFound => 1,
        _ => 2,
    };
    let chosen = if hope(&first) > hope(&second) { first } else { second };
    let kind = chosen.kind();
    chosen.reworded(kind, message)
}
