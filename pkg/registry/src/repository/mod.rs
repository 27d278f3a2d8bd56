//! The OCI distribution protocol, one repository at a time.

mod auth;
mod blobs;
mod confirm;
mod failure;
mod manifests;
mod referrers;
mod sources;
mod tags;

use std::sync::Arc;

use bytes::Bytes;
use http::{StatusCode, header::AUTHORIZATION};
use url::Url;

use self::auth::{Challenge, Sessions};
pub use self::manifests::unless_absent;
pub use self::referrers::Referrers;
pub use self::tags::Listing;
use crate::{
    Credentials, Digest, Error, Reference, RegistriesConf, Result,
    cache::{Cache, Locks},
    credentials::Login,
    error::Cause,
    net::{Http, Reply, Request},
    reference::{DOCKER_HUB, DOCKER_HUB_API},
};

/// An image reference and its credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The image.
    pub reference: Reference,
    /// The credentials. Each registry gets only the entry that covers the image's name there.
    pub credentials: Credentials,
    /// Where else the image may be read, by [`Repository::first_source`].
    pub mirrors: RegistriesConf,
}

impl Remote {
    /// An image that has no mirrors.
    pub fn new(reference: Reference, credentials: Credentials) -> Self {
        Self { reference, credentials, mirrors: RegistriesConf::default() }
    }

    /// The same image, read from the places that `mirrors` gives.
    pub fn with_mirrors(self, mirrors: RegistriesConf) -> Self {
        Self { mirrors, ..self }
    }
}

/// What this process has learnt about registries.
#[derive(Default)]
pub struct Registries {
    sessions: Sessions,
    /// Manifests and image configs, for the identity that was allowed to read them.
    documents: Cache<DocumentKey, Bytes, { 2 << 20 }>,
    reading: Locks<DocumentKey>,
    /// The layers that each repository was seen to have.
    present: Cache<(Arc<str>, Digest), (), { 4 << 20 }>,
    /// For each registry and layer, a repository to mount it from.
    holders: Cache<(String, Digest), String, { 512 << 10 }>,
    linking: Locks<(Arc<str>, Digest)>,
}

type DocumentKey = (Arc<str>, Option<Login>, Digest);

/// What a repository is opened for. Deletion counts as a push.
#[derive(Clone, Copy)]
pub enum Access {
    /// Reading.
    Pull,
    /// Reading and writing.
    Push,
}

/// One repository, under one identity.
pub struct Repository {
    /// The image that it was opened for.
    pub reference: Reference,
    /// `registry/repository`.
    pub name: Arc<str>,
    /// `…/v2/<repository>/`.
    url: Url,
    login: Option<Login>,
    scope: String,
    /// Whether `registries.conf` allows plain HTTP.
    insecure: bool,
    http: Arc<Http>,
    registries: Arc<Registries>,
}

impl Repository {
    /// Prepares to use the repository of `remote`, without a request. Mirrors are not used.
    pub fn open(
        remote: &Remote,
        access: Access,
        http: Arc<Http>,
        registries: Arc<Registries>,
    ) -> Result<Self> {
        let reference = remote.reference.clone();
        let url = |scheme| Self::base_url(&reference, scheme);
        let actions = match access {
            Access::Pull => "pull",
            Access::Push => "pull,push",
        };
        Ok(Self {
            url: url(if http.settings.allows_plain(&url("http")?) { "http" } else { "https" })?,
            name: reference.name().into(),
            login: remote.credentials.login(&reference).cloned(),
            scope: format!("repository:{}:{actions}", reference.repository()),
            insecure: false,
            reference,
            http,
            registries,
        })
    }

    fn base_url(reference: &Reference, scheme: &str) -> Result<Url> {
        let host =
            if reference.registry() == DOCKER_HUB { DOCKER_HUB_API } else { reference.registry() };
        Url::parse(&format!("{scheme}://{host}/v2/{}/", reference.repository()))
            .map_err(|error| Error::invalid(format!("invalid registry {host}: {error}")))
    }

    fn endpoint(&self, kind: &str, name: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{kind}/{name}", self.url.path()));
        url
    }

    async fn send(&self, request: Request) -> Result<Reply> {
        self.send_with(request, &self.scope).await
    }

    /// Sends a request, and again if the registry asks for other authorization.
    async fn send_with(&self, mut request: Request, scopes: &str) -> Result<Reply> {
        // An upload may be directed to a storage service, which gets no credentials.
        if request.url.origin() != self.url.origin() {
            return self.transmit(request).await;
        }
        let (mut current, mut failed) = (None, None);
        if let Some(challenge) = self.last_challenge() {
            match self.answer(&challenge, scopes, None).await {
                Ok(header) => current = header,
                // The token service may have moved. A request without a token gets the new
                // challenge.
                Err(error) if request.is_repeatable() && error.cause != Cause::Throttled => {
                    failed = Some((challenge, error))
                }
                Err(error) => return Err(error),
            }
        }
        // The first answer to a challenge may be a remembered token that has been revoked.
        let mut answers_left = 2;
        loop {
            request.secrets =
                current.iter().map(|header| (AUTHORIZATION, header.clone())).collect();
            let reply = self.transmit(request.clone()).await?;
            let challenged = reply.status() == StatusCode::UNAUTHORIZED
                && reply.url().origin() == self.url.origin();
            if !challenged || answers_left == 0 {
                return Ok(reply);
            }
            let Some(challenge) = Challenge::of(&reply) else { return Ok(reply) };
            if let Some((_, error)) =
                failed.take().filter(|(old, _)| *old == challenge.without_scope())
            {
                return Err(error);
            }
            let next = self.reauthorization(challenge, scopes, current.as_ref()).await?;
            if next.is_none() || next == current {
                return Ok(reply);
            }
            if !request.is_repeatable() {
                return Err(Error::unavailable("the token expired during an upload"));
            }
            (current, answers_left) = (next, answers_left - 1);
        }
    }

    /// Sends a request without adding authorization. A registry that `registries.conf` marks as
    /// insecure may also redirect to a token service or storage in plain HTTP.
    async fn transmit(&self, request: Request) -> Result<Reply> {
        self.http.send(Request { plain_by_choice: self.insecure, ..request }).await
    }

    /// Passes a successful reply on, and explains any other.
    async fn accept(&self, reply: Reply) -> Result<Reply> {
        if reply.status().is_success() {
            return Ok(reply);
        }
        let anonymous = self.login.is_none() && reply.status() == StatusCode::UNAUTHORIZED;
        let secrets = self.login.iter().flat_map(|login| {
            [login.basic(), login.password.clone(), login.identity_token.clone()]
        });
        let error = failure::explain(reply, &Vec::from_iter(secrets)).await;
        Err(if anonymous {
            error.context(format!("no credentials for {}", self.name))
        } else {
            error
        })
    }

    async fn call(&self, request: Request) -> Result<Reply> {
        self.accept(self.send(request).await?).await
    }

    fn document_key(&self, digest: &Digest) -> DocumentKey {
        (self.name.clone(), self.login.clone(), digest.clone())
    }

    /// Returns a small blob or a manifest from the cache, or else from `fetch`. Concurrent callers
    /// share one fetch.
    async fn document(
        &self,
        digest: &Digest,
        fetch: impl Future<Output = Result<Bytes>>,
    ) -> Result<Bytes> {
        let (key, registries) = (self.document_key(digest), &self.registries);
        let _turn = tokio::time::timeout(
            self.http.settings.timeouts.connect,
            registries.reading.lock(key.clone()),
        )
        .await;
        if let Some(bytes) = registries.documents.get(&key) {
            return Ok(bytes);
        }
        let bytes = fetch.await?;
        registries.documents.insert(key, bytes.clone(), bytes.len());
        Ok(bytes)
    }
}
