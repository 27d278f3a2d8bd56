//! Basic and token authentication.

use std::{collections::BTreeSet, time::Duration};

use http::{
    HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout};
use url::{Url, form_urlencoded};

use super::Repository;
use crate::{
    Error, Result,
    cache::{Cache, Locks},
    credentials::Login,
    net::{Body, Reply, Request, server},
};

const MAX_TOKEN_REPLY: u64 = 256 << 10;

/// Cached challenges and tokens, so that later requests succeed at the first try.
#[derive(Default)]
pub(super) struct Sessions {
    challenges: Cache<String, Challenge, { 64 << 10 }>,
    tokens: Cache<TokenKey, Token, { 1 << 20 }>,
    fetching: Locks<TokenKey>,
}

/// The registry, the login and the scopes. A rotated password therefore gets a new token.
type TokenKey = (String, Option<Login>, String);

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    good_until: Instant,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String>, scope: String },
}

#[derive(Deserialize)]
struct TokenReply {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<f64>,
}

impl Challenge {
    pub(super) fn of(reply: &Reply) -> Option<Self> {
        Self::parse(
            reply
                .headers()
                .get_all(WWW_AUTHENTICATE)
                .iter()
                .filter_map(|value| value.to_str().ok()),
        )
    }

    /// The part that holds for every request to the registry.
    pub(super) fn without_scope(&self) -> Self {
        let mut general = self.clone();
        if let Self::Bearer { scope, .. } = &mut general {
            scope.clear();
        }
        general
    }

    fn parse<'a>(headers: impl Iterator<Item = &'a str>) -> Option<Self> {
        let offered: Vec<_> = headers.flat_map(http_auth::ChallengeParser::new).flatten().collect();
        let scheme = |name: &str| {
            offered.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(name))
        };
        let bearer = scheme("bearer").and_then(|challenge| {
            let param = |name: &str| {
                let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
                found.map(|(_, value)| value.to_unescaped())
            };
            let realm = param("realm")?.parse().ok()?;
            Some(Self::Bearer {
                realm,
                service: param("service"),
                scope: param("scope").unwrap_or_default(),
            })
        });
        bearer.or_else(|| scheme("basic").map(|_| Self::Basic))
    }
}

impl Repository {
    /// The registry's last challenge. It is replaced but never removed: an upload can be sent only
    /// once, so it needs the challenge beforehand.
    pub(super) fn last_challenge(&self) -> Option<Challenge> {
        self.registries.sessions.challenges.get(&server(&self.url))
    }

    /// Remembers a new challenge, and returns the header that answers it. `rejected` is the header
    /// that the registry has just refused.
    pub(super) async fn reauthorization(
        &self,
        challenge: Challenge,
        scopes: &str,
        rejected: Option<&HeaderValue>,
    ) -> Result<Option<HeaderValue>> {
        self.registries.sessions.challenges.insert(server(&self.url), challenge.without_scope(), 0);
        self.answer(&challenge, scopes, rejected).await
    }

    pub(super) async fn answer(
        &self,
        challenge: &Challenge,
        scopes: &str,
        rejected: Option<&HeaderValue>,
    ) -> Result<Option<HeaderValue>> {
        let Challenge::Bearer { realm, service, scope } = challenge else {
            return self.basic();
        };
        let sessions = &self.registries.sessions;
        let key = (server(&self.url), self.login.clone(), scopes.to_owned());
        // Callers share one fetch, but do not queue up behind a server that hangs.
        let _turn =
            timeout(self.http.settings.timeouts.connect, sessions.fetching.lock(key.clone())).await;
        let usable =
            |token: &Token| token.good_until > Instant::now() && Some(&token.header) != rejected;
        if let Some(token) = sessions.tokens.get(&key).filter(usable) {
            return Ok(Some(token.header));
        }
        // Add the challenge's scopes, since registries differ on the scope that deletion needs.
        let wanted = scopes.split_whitespace().chain(scope.split_whitespace()).collect();
        let token = self.fetch_token(realm, service.as_deref(), wanted).await;
        let token = token.map_err(|error| error.context("getting a token"))?;
        sessions.tokens.insert(key, token.clone(), token.header.len());
        Ok(Some(token.header))
    }

    fn basic(&self) -> Result<Option<HeaderValue>> {
        self.login.as_ref().map(|login| secret_header("Basic", &login.basic())).transpose()
    }

    async fn fetch_token(
        &self,
        realm: &Url,
        service: Option<&str>,
        scopes: BTreeSet<&str>,
    ) -> Result<Token> {
        let asked = Instant::now();
        let reply = self.transmit(self.token_request(realm, service, scopes)?).await?;
        if !reply.status().is_success() {
            return Err(reply.failure());
        }
        let no_token = || Error::unavailable(format!("{} sent no token", server(realm)));
        let body = reply.bytes(MAX_TOKEN_REPLY).await?.ok_or_else(no_token)?;
        let reply: TokenReply = serde_json::from_slice(&body).map_err(|_| no_token())?;
        let token =
            [reply.token, reply.access_token].into_iter().flatten().find(|token| !token.is_empty());
        let lifetime = Duration::from_secs_f64(
            reply.expires_in.filter(|seconds| *seconds > 0.0).unwrap_or(60.0).min(86_400.0),
        );
        Ok(Token {
            header: secret_header("Bearer", &token.ok_or_else(no_token)?)?,
            good_until: asked + lifetime * 4 / 5,
        })
    }

    fn token_request(
        &self,
        realm: &Url,
        service: Option<&str>,
        scopes: BTreeSet<&str>,
    ) -> Result<Request> {
        let service = service.map(|service| ("service", service));
        if let Some(login) = self.login.as_ref().filter(|login| !login.identity_token.is_empty()) {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "machinist")])
                .append_pair("refresh_token", &login.identity_token)
                .extend_pairs(service)
                .append_pair("scope", &Vec::from_iter(scopes).join(" "))
                .finish();
            let request = Request::new(Method::POST, realm.clone())
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            return Ok(request.body(Body::Whole(form.into())));
        }
        let mut request = Request::new(Method::GET, realm.clone());
        request
            .url
            .query_pairs_mut()
            .extend_pairs(service)
            .extend_pairs(scopes.into_iter().map(|scope| ("scope", scope)));
        request.secrets.extend(self.basic()?.map(|header| (AUTHORIZATION, header)));
        Ok(request)
    }
}

fn secret_header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let header = HeaderValue::try_from(format!("{scheme} {secret}"));
    let mut header =
        header.map_err(|_| Error::unavailable("the token does not fit in a header"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usable_bearer_challenge_is_preferred() {
        let bearer = |service: Option<&str>, scope: &str| {
            let realm = "https://auth.example/token".parse().unwrap();
            Some(Challenge::Bearer {
                realm,
                service: service.map(str::to_owned),
                scope: scope.to_owned(),
            })
        };
        for (headers, expected) in [
            (&[r#"Basic realm="a, b""#][..], Some(Challenge::Basic)),
            (
                &[
                    r#"bearer Realm="https://auth.example/token",service=r,scope="repository:os:pull,push""#,
                ],
                bearer(Some("r"), "repository:os:pull,push"),
            ),
            (
                &[r#"Basic realm="r""#, r#"Bearer realm="https://auth.example/token""#],
                bearer(None, ""),
            ),
            (&[r#"Bearer realm="no url", Basic realm="r""#], Some(Challenge::Basic)),
            (&["Negotiate", "\"\""], None),
        ] {
            assert_eq!(Challenge::parse(headers.iter().copied()), expected, "{headers:?}");
        }
    }
}
