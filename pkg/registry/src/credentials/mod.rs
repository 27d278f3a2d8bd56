//! Registry credentials in Docker's `auths` format.
//!
//! JSON is taken apart by hand because serde's messages quote the values that they reject.

mod files;
mod keys;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use base64::{
    Engine as _, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::{Map, Value, json};

use self::keys::{canonical_key, covers, covers_host, covers_path};
use crate::{Error, Reference, Result, reference::looks_like_host};

/// Each type of Secret, and the key that it keeps its payload under.
const SECRET_TYPES: [(&str, &str); 2] = [
    ("kubernetes.io/dockerconfigjson", ".dockerconfigjson"),
    ("kubernetes.io/dockercfg", ".dockercfg"),
];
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

/// One user's credentials. The type has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) password: String,
    /// An OAuth2 refresh token, or empty.
    pub(crate) identity_token: String,
}

impl Credentials {
    /// Reads a Kubernetes Secret of either registry type. `data` looks up a key of the Secret.
    pub fn from_secret<'a>(
        secret_type: &str,
        data: impl Fn(&str) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        let [current, legacy] = SECRET_TYPES;
        let key = match secret_type {
            name if name == current.0 => current.1,
            name if name == legacy.0 => legacy.1,
            name => {
                return Err(Error::invalid(format!(
                    "its type is {name:?}, not {} or {}",
                    current.0, legacy.0
                )));
            }
        };
        let payload = data(key).filter(|payload| !payload.is_empty());
        let payload =
            payload.ok_or_else(|| Error::invalid(format!("key {key} is missing or empty")))?;
        Self::from_docker_config(payload).map_err(|error| error.context(format!("key {key}")))
    }

    /// Reads `{"auths": {host: entry}}` or `{host: entry}`. As for the kubelet, credential helpers
    /// and unknown fields are ignored, and the case of a field's name does not matter.
    pub fn from_docker_config(json: &[u8]) -> Result<Self> {
        let document = parse_object(json)?;
        match field(&document, "auths") {
            Some(Value::Object(entries)) => Self::from_entries(entries),
            Some(Value::Null) => Ok(Self::default()),
            Some(_) => Err(not_an_object().context("auths")),
            // A config.json without logins has only settings, such as `currentContext`.
            None => Self::from_entries(
                document
                    .iter()
                    .filter(|(key, entry)| entry.is_object() || key.contains(['.', ':'])),
            ),
        }
    }

    /// Adds logins for the keys that have none yet.
    pub fn merge(&mut self, other: Self) {
        for (key, login) in other.logins {
            self.logins.entry(key).or_insert(login);
        }
    }

    /// Only the login for `reference`, as the login of its registry.
    pub fn only_for(&self, reference: &Reference) -> Self {
        let login = self.login(reference).cloned();
        Self { logins: login.map(|it| (reference.registry().to_owned(), it)).into_iter().collect() }
    }

    /// Drops each login whose user, password or token `other` has too, under whatever key. The user
    /// counts, since two copies of one login differ in their passwords during a rotation.
    pub fn remove_shared_with(&mut self, other: &Self) {
        let is_same = |one: &str, other: &str| !one.is_empty() && one == other;
        self.logins.retain(|_, login| {
            !other.logins.values().any(|it| {
                is_same(&it.username, &login.username)
                    || is_same(&it.password, &login.password)
                    || is_same(&it.identity_token, &login.identity_token)
            })
        });
    }

    /// Whether there is no login at all.
    pub fn is_empty(&self) -> bool {
        self.logins.is_empty()
    }

    /// Expands wildcard keys for a tool that reads keys literally, as buildah does. Each host that
    /// `text` mentions gets a copy of the entries that cover it.
    pub fn with_hosts_in(&self, text: &str) -> Self {
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | '-' | ':'));
        let hosts: BTreeSet<_> = words.filter(|word| looks_like_host(word)).collect();
        let mut keys: Vec<_> = self.logins.iter().collect();
        keys.sort_by_key(|(key, _)| precedence(key));
        let mut logins = BTreeMap::new();
        for host in hosts {
            let mut paths: Vec<&str> = Vec::new();
            for (key, login) in keys.iter().rev() {
                let (pattern, path) = key.split_once('/').unwrap_or((key, ""));
                // buildah picks the longest path, so skip an entry that a preferred one covers.
                if covers_host(pattern, &host.to_ascii_lowercase())
                    && !paths.iter().any(|better| covers_path(better, path))
                {
                    paths.push(path);
                    logins.insert(key.replacen(pattern, host, 1), Login::clone(login));
                }
            }
        }
        let mut literal = Self { logins };
        literal.merge(self.clone());
        literal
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
            // A key such as `a://b://c` names no registry, and its copy would be read as `c`.
            let is_usable = login != Login::default() && canonical_key(&scope) == scope;
            // If two keys name the same host, the one in canonical form wins.
            if is_usable && (scope == *key || !logins.contains_key(&scope)) {
                logins.insert(scope, login);
            }
        }
        Ok(Self { logins })
    }

    /// The login for `reference`. An exact host wins over a wildcard, and then the longest path
    /// wins.
    pub(crate) fn login(&self, reference: &Reference) -> Option<&Login> {
        let covering = self.logins.iter().filter(|(key, _)| covers(key, reference));
        covering.max_by_key(|(key, _)| precedence(key)).map(|(_, login)| login)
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
        let entry = match entry {
            Value::Object(entry) => entry,
            Value::Null => return Ok(Self::default()),
            _ => return Err(not_an_object()),
        };
        let text = |name: &str| match field(entry, name) {
            None | Some(Value::Null) => Ok(String::new()),
            Some(Value::String(text)) => Ok(text.clone()),
            Some(_) => Err(Error::invalid(format!("{name} is not a string"))),
        };
        let (username, password) = match text("auth")?.trim() {
            "" => (text("username")?, text("password")?),
            auth => decode_auth(auth)
                .ok_or_else(|| Error::invalid("auth is not the base64 of user:password"))?,
        };
        // `echo user:password | base64` encodes a newline too.
        let password = password.trim_end_matches(['\r', '\n']).to_owned();
        Ok(Self { username, password, identity_token: text("identitytoken")? })
    }

    /// The base64 of `user:password`.
    pub(crate) fn basic(&self) -> String {
        BASE64.encode(format!("{}:{}", self.username, self.password))
    }
}

fn decode_auth(auth: &str) -> Option<(String, String)> {
    // `base64` wraps its lines.
    let pair = String::from_utf8(BASE64.decode(auth.replace(['\r', '\n'], "")).ok()?).ok()?;
    let (username, password) = pair.split_once(':')?;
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

fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let any_case = || object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    object.get(name).or_else(|| any_case().map(|(_, value)| value))
}

/// Ranks a key. Of the keys that cover an image, the highest ranked is used.
fn precedence(key: &str) -> (bool, usize, usize) {
    let path = key.split_once('/').map_or(0, |(_, path)| path.len());
    (!key.contains('*'), path, key.len())
}

fn entry_name(key: &str) -> String {
    format!("entry \"{:.255}\"", canonical_key(key))
}
