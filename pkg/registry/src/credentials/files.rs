//! Credentials from the files and helpers that `podman login` and `docker login` use.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use serde_json::{Value, json};

use super::{Credentials, Login, canonical_key, covers, parse_object};
use crate::{Error, Reference, Result, reference::DOCKER_HUB};

impl Credentials {
    /// The login for `reference` in the first of Podman's and Docker's auth files that has one.
    ///
    /// This blocks: it reads files, and may run a credential helper.
    pub fn from_environment(reference: &Reference) -> Result<Self> {
        for path in auth_files(|name| {
            env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
        }) {
            if path.exists() {
                let credentials = Self::from_auth_file(&path, reference)?;
                if credentials.login(reference).is_some() {
                    return Ok(credentials);
                }
            }
        }
        Ok(Self::default())
    }

    /// The login for `reference` in one auth file, or from the credential helper that it names.
    ///
    /// This blocks.
    pub fn from_auth_file(path: &Path, reference: &Reference) -> Result<Self> {
        let json = fs::read(path).map_err(Error::invalid);
        json.and_then(|json| Self::from_auth_json(&json, reference))
            .map_err(|error| error.context(path.display()))
    }

    pub(super) fn from_auth_json(json: &[u8], reference: &Reference) -> Result<Self> {
        if json.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        let document = parse_object(json)?;
        let section = |name| document.get(name).and_then(Value::as_object);
        let concerns = |key: &str| covers(&canonical_key(key), reference);
        let helper_name =
            |name: &Value| name.as_str().filter(|name| !name.is_empty()).map(str::to_owned);

        let own_helper =
            section("credHelpers").into_iter().flatten().find(|(key, _)| concerns(key));
        if let Some(helper) = own_helper.and_then(|(_, name)| helper_name(name)) {
            return Self::from_helper(&helper, reference);
        }
        let stored = Self::from_entries(
            section("auths").unwrap_or(&document).iter().filter(|(key, _)| concerns(key)),
        )?;
        match document.get("credsStore").and_then(helper_name) {
            Some(helper) if stored.logins.is_empty() => Self::from_helper(&helper, reference),
            _ => Ok(stored),
        }
    }

    fn from_helper(helper: &str, reference: &Reference) -> Result<Self> {
        let registry = reference.registry();
        let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
        let config = json!({ "credsStore": helper }).to_string();
        let failed =
            |cause: &str| Err(Error::invalid(format!("docker-credential-{helper} {cause}")));
        let login = match docker_credential::get_credential_from_reader(config.as_bytes(), server) {
            Ok(DockerCredential::UsernamePassword(username, password)) => {
                Login { username, password, ..Login::default() }
            }
            Ok(DockerCredential::IdentityToken(identity_token)) => {
                Login { identity_token, ..Login::default() }
            }
            Err(CredentialRetrievalError::HelperFailure { stdout, .. })
                if stdout.contains("credentials not found") =>
            {
                Login::default()
            }
            Err(CredentialRetrievalError::HelperCommunicationError) => {
                return failed("cannot be run");
            }
            // Do not quote the helper's output, which may hold the secret.
            Err(_) => return failed(&format!("failed to give a login for {server}")),
        };
        let found = (login != Login::default()).then(|| (registry.to_owned(), login));
        Ok(Self { logins: found.into_iter().collect() })
    }
}

/// The files to search, in order, given the environment.
pub(super) fn auth_files(variable: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    if let Some(chosen) = variable("REGISTRY_AUTH_FILE") {
        return vec![chosen];
    }
    let home = |path| variable("HOME").map(|home| home.join(path));
    let files = [
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        variable("XDG_CONFIG_HOME")
            .or_else(|| home(".config"))
            .map(|folder| folder.join("containers/auth.json")),
        variable("DOCKER_CONFIG")
            .or_else(|| home(".docker"))
            .map(|folder| folder.join("config.json")),
        home(".dockercfg"),
    ];
    files.into_iter().flatten().collect()
}
