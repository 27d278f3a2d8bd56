//! Registry credentials in Docker's `auths` format.
//!
//! JSON is taken apart by hand because serde's messages quote the values that they reject.

mod files;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt};

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Map, Value, json};

use crate::{Error, Reference, Result, reference::canonical_host};

/// Each type of Secret, and the key that it keeps its payload under.
const SECRET_TYPES: [(&str, &str); 2] = [
    ("kubernetes.io/dockerconfigjson", ".dockerconfigjson"),
    ("kubernetes.io/dockercfg", ".dockercfg"),
];
const HELPER_FIELDS: [&str; 2] = ["credHelpers", "credsStore"];
const ENTRY_FIELDS: [&str; 5] = ["username", "password", "email", "auth", "identitytoken"];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Logins by registry or repository. The default is anonymous.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    /// By canonical `host[/path]`.
    logins: BTreeMap<String, Login>,
}

/// What proves one identity. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) password: String,
    /// An OAuth2 refresh token, or empty.
    pub(crate) identity_token: String,
}

impl Credentials {
    /// Reads a Kubernetes Secret of either registry type, given its type and a way to its data.
    pub fn from_secret<'a>(
        secret_type: &str,
        data: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        let [current, legacy] = SECRET_TYPES;
        let (key, other_key) = match secret_type {
            name if name == current.0 => (current.1, legacy.1),
            name if name == legacy.0 => (legacy.1, current.1),
            name => {
                return Err(Error::invalid(format!(
                    "its type is {name:?}, not {} or {}",
                    current.0, legacy.0
                )));
            }
        };
        if data(other_key).is_some() {
            return Err(Error::invalid(format!(
                "a Secret of type {secret_type} must not have the key {other_key}"
            )));
        }
        let payload = data(key).filter(|payload| !payload.is_empty());
        let payload =
            payload.ok_or_else(|| Error::invalid(format!("key {key} is missing or empty")))?;
        Self::from_docker_config(payload).map_err(|error| error.context(format!("key {key}")))
    }

    /// Reads `{"auths": {host: entry}}` or `{host: entry}`. Credential helpers are passed over,
    /// and any other unknown field is an error.
    pub fn from_docker_config(json: &[u8]) -> Result<Self> {
        let mut document = parse_object(json)?;
        document.retain(|field, _| !HELPER_FIELDS.contains(&field.as_str()));
        let entries = match document.get("auths") {
            None => &document,
            Some(auths) => {
                check_fields(&document, &["auths"])?;
                auths.as_object().ok_or_else(|| not_an_object().context("auths"))?
            }
        };
        for (key, entry) in entries {
            let checked =
                entry.as_object().map_or(Ok(()), |entry| check_fields(entry, &ENTRY_FIELDS));
            checked.map_err(|error| error.context(entry_name(key)))?;
        }
        Self::from_entries(entries)
    }

    /// The `auths` form, for tools that read an auth file.
    pub fn to_docker_config(&self) -> String {
        let entry = |login: &Login| match login.identity_token.as_str() {
            "" => json!({ "auth": login.basic() }),
            token => json!({ "auth": login.basic(), "identitytoken": token }),
        };
        let auths: Map<_, _> =
            self.logins.iter().map(|(key, login)| (key.clone(), entry(login))).collect();
        json!({ "auths": auths }).to_string()
    }

    fn from_entries<'a>(
        entries: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Result<Self> {
        let mut logins = BTreeMap::new();
        for (key, entry) in entries {
            let login = Login::from_entry(entry).map_err(|error| error.context(entry_name(key)))?;
            let scope = canonical_key(key);
            // Of two spellings of one host, the plain one wins.
            if login != Login::default() && (scope == *key || !logins.contains_key(&scope)) {
                logins.insert(scope, login);
            }
        }
        Ok(Self { logins })
    }

    /// The entry with the longest path that covers the repository; an exact host before a pattern.
    pub(crate) fn login(&self, reference: &Reference) -> Option<&Login> {
        let covering = self.logins.iter().filter(|(key, _)| covers(key, reference));
        covering.max_by_key(|(key, _)| (!key.contains('*'), key.len())).map(|(_, login)| login)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("registries", &self.logins.keys())
            .finish_non_exhaustive()
    }
}

impl Login {
    fn from_entry(entry: &Value) -> Result<Self> {
        let entry = entry.as_object().ok_or_else(not_an_object)?;
        let text = |field: &str| match entry.get(field) {
            None | Some(Value::Null) => Ok(String::new()),
            Some(Value::String(text)) => Ok(text.clone()),
            Some(_) => Err(Error::invalid(format!("{field} is not a string"))),
        };
        let (username, password) = match text("auth")?.trim() {
            "" => (text("username")?, text("password")?),
            auth => decode_auth(auth)
                .ok_or_else(|| Error::invalid("auth is not the base64 of user:password"))?,
        };
        Ok(Self { username, password, identity_token: text("identitytoken")? })
    }

    /// The base64 of `user:password`.
    pub(crate) fn basic(&self) -> String {
        BASE64.encode(format!("{}:{}", self.username, self.password))
    }
}

fn decode_auth(auth: &str) -> Option<(String, String)> {
    // `base64` wraps its lines, and `echo user:password | base64` encodes a newline too.
    let pair = String::from_utf8(BASE64.decode(auth.replace(['\r', '\n'], "")).ok()?).ok()?;
    let (username, password) = pair.trim_end_matches(['\r', '\n']).split_once(':')?;
    Some((username.to_owned(), password.to_owned()))
}

fn parse_object(json: &[u8]) -> Result<Map<String, Value>> {
    match serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(not_an_object()),
        Err(error) => Err(Error::invalid(format!("not JSON: {error}"))),
    }
}

fn not_an_object() -> Error {
    Error::invalid("not a JSON object")
}

fn check_fields(object: &Map<String, Value>, known: &[&str]) -> Result<()> {
    let unknown = object.keys().find(|field| !known.contains(&field.as_str()));
    unknown.map_or(Ok(()), |field| Err(Error::invalid(format!("unknown field \"{field:.64}\""))))
}

fn entry_name(key: &str) -> String {
    format!("entry \"{:.255}\"", canonical_key(key))
}

/// Turns a key such as `https://index.docker.io/v1/` into `host[/path]`.
fn canonical_key(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let key = key.rsplit_once('@').map_or(key, |(_, rest)| rest).trim_end_matches('/');
    match key.split_once('/') {
        None => canonical_host(key),
        Some((host, "v1" | "v2")) => canonical_host(host),
        Some((host, path)) => format!("{}/{path}", canonical_host(host)),
    }
}

/// As for the kubelet, `*` stands for one label of the host name.
fn covers(key: &str, reference: &Reference) -> bool {
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let labels = |host: &'_ str| {
        host.strip_suffix(":443").unwrap_or(host).split('.').map(str::to_owned).collect::<Vec<_>>()
    };
    let (pattern, actual) = (labels(host), labels(reference.registry()));
    let same_label = |(pattern, actual): (&String, &String)| {
        pattern == actual || pattern == "*" && !actual.contains(':')
    };
    let below = |rest: &str| path.is_empty() || rest.is_empty() || rest.starts_with('/');
    pattern.len() == actual.len()
        && pattern.iter().zip(&actual).all(same_label)
        && reference.repository().strip_prefix(path).is_some_and(below)
}
