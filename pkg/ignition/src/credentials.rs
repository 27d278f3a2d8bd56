//! Recognises private keys and logins in a file's text.
//!
//! Only a literal value counts, so a script that searches for a key or reads `$PASSWORD` holds none.
//! A build refuses what is found here, so a guess does not count either.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Bounds the work for each mention of a key. Base64 that is cut off here still decodes.
const MAX_VALUE_CHARACTERS: usize = 256;
/// A larger text is searched, but not parsed as JSON.
const MAX_JSON_BYTES: usize = 1 << 20;
/// How `-----BEGIN` and a JSON object begin in base64.
const ENCODED_STARTS: [&str; 4] = ["LS0tLS1CRUdJT", "eyJ", "ewo", "eyA"];

/// A kind of secret that a text can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    /// A key of TLS, SSH, OpenPGP, age or WireGuard, or one inside a kubeconfig.
    PrivateKey,
    /// A password or token for a registry or another server.
    Login,
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PrivateKey => "a private key",
            Self::Login => "a login",
        })
    }
}

impl Credential {
    /// The path by which a policy's `secretsInImage` names the Containerfile.
    pub const CONTAINERFILE: &str = "/Containerfile";

    /// Why a build refuses the file at `path`, which holds this.
    pub fn refusal(self, path: &str) -> String {
        format!(
            "it holds {self}, which anyone who can pull the image could read. Give it to the nodes \
             with the MachineOSPolicy's rollout.secrets or, if it belongs in the image, add {} to \
             the policy's secretsInImage",
            path.escape_debug()
        )
    }

    /// The kind of secret that `text` holds, if it holds one.
    pub fn find(text: &str) -> Option<Self> {
        // Keys and pull secrets are often pasted in base64, as a Secret holds them.
        let words = text.split(|c| c == '=' || !is_base64(c));
        let mut encoded = words.filter(|word| ENCODED_STARTS.iter().any(|it| word.starts_with(it)));
        Self::find_as_written(text).or_else(|| {
            encoded.find_map(|word| {
                let bytes = BASE64_STANDARD.decode(&word[..word.len() / 4 * 4]).ok()?;
                Self::find_as_written(&String::from_utf8_lossy(&bytes))
            })
        })
    }

    fn find_as_written(text: &str) -> Option<Self> {
        let is_login_file = text.len() <= MAX_JSON_BYTES
            && serde_json::from_str(text).is_ok_and(|json| has_login_in_json(&json));
        // A file may hold another as a quoted string.
        let text = text.replace("\\r", "").replace("\\n", "\n").replace("\\\"", "\"");
        if has_private_key(&text) {
            Some(Self::PrivateKey)
        } else {
            (is_login_file || has_login(&text)).then_some(Self::Login)
        }
    }
}

fn has_private_key(text: &str) -> bool {
    let is_armoured = |line: &str, next: &str| {
        let Some((_, label)) = line.split_once("BEGIN ") else { return false };
        let Some((label, rest)) = label.split_once("----") else { return false };
        let body = match rest.trim_start_matches('-').trim() {
            "" => next,
            on_same_line => on_same_line,
        };
        (label.contains("PRIVATE KEY") || label.contains("Static key"))
            && body.trim_start_matches(['#', ' ', '\t']).starts_with(is_base64)
    };
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let is_path = |value: &str| value.starts_with('/') && !value.ends_with('=');
    let is_long =
        |value: &str| value.len() >= 40 && value.chars().all(is_base64) && !is_path(value);
    let is_age_key = |rest: &str| rest.bytes().take_while(u8::is_ascii_alphanumeric).count() >= 40;
    lines().zip(lines().skip(1).chain([""])).any(|(line, next)| is_armoured(line, next))
        || text.split("AGE-SECRET-KEY-1").skip(1).any(is_age_key)
        || (text.contains("PuTTY-User-Key-File-") && text.contains("\nPrivate-Lines:"))
        || ["client-key-data", "tls.key", "PrivateKey", "private-key"]
            .into_iter()
            .any(|key| values(text, key).any(is_long))
}

/// A user's name beside a password, which in a file of JSON may begin with any character.
fn has_login_in_json(json: &Value) -> bool {
    let Some(fields) = json.as_object() else { return false };
    let text = |name| fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_str();
    let is_placeholder = |password: &str| {
        let name = password.trim_matches(['$', '{', '}', '<', '>', ' ']);
        name != password && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    };
    let has_password = text("password").is_some_and(|it| !it.is_empty() && !is_placeholder(it));
    (has_password && text("username").is_some()) || fields.values().any(has_login_in_json)
}

fn has_login(text: &str) -> bool {
    let decodes_to_pair = |value: &str| {
        let text = BASE64_STANDARD.decode(value).ok().and_then(|it| String::from_utf8(it).ok());
        text.is_some_and(|text| text.contains(':'))
    };
    let has = |key| values(text, key).next().is_some();
    // The files of Podman, Docker, containerd and k3s.
    let is_auth_file = text.contains("\"auths\"") || text.contains("auths:");
    let is_registry_file = is_auth_file || (text.contains("auth") && text.contains("configs"));
    (is_auth_file && has("auth"))
        || (is_registry_file && ["password", "identitytoken", "registrytoken"].into_iter().any(has))
        || ["auth", ".dockerconfigjson"]
            .into_iter()
            .any(|key| values(text, key).any(decodes_to_pair))
        || has_login_in_words(text)
}

/// A `.netrc`, a command such as `podman login -p`, or an `Authorization` header.
fn has_login_in_words(text: &str) -> bool {
    let is_netrc = text.contains("machine ") && text.contains("login ");
    text.replace("\\\n", " ").lines().any(|line| {
        let is_command =
            ["podman", "docker", "skopeo", "buildah"].iter().any(|it| line.contains(it))
                && line.contains(" login ");
        let is_piped = is_command && line.contains("--password-stdin");
        let is_header = line.contains("Authorization") || line.contains("authorization");
        let (names_user, is_comment) =
            (line.contains("login "), line.trim_start().starts_with('#'));
        let words = || {
            let is_gap = |c: char| c.is_whitespace() || "=\"'[]".contains(c);
            line.split(is_gap).filter(|word| !matches!(*word, "" | "-n"))
        };
        words().zip(words().skip(1)).enumerate().any(|(position, (word, next))| {
            let introduces_secret = match word {
                "password" => is_netrc && (position == 0 || names_user),
                // The line may go on with `mkdir -p /a`.
                "-p" | "--password" => is_command && !next.starts_with('/'),
                "echo" => is_piped,
                "--creds" | "--src-creds" | "--dest-creds" => next.contains(':'),
                "Basic" | "Bearer" => is_header,
                _ => false,
            };
            introduces_secret && is_literal(next) && !is_comment
        })
    })
}

/// The literal values of `key` in JSON, YAML, TOML or an INI file.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let is_quote = |c| c == '"' || c == '\'';
    text.match_indices(key).filter_map(move |(at, _)| {
        if text[..at].ends_with(|c: char| c.is_alphanumeric() || c == '_') {
            return None;
        }
        let rest = text[at + key.len()..].trim_start_matches(is_quote).trim_start_matches(' ');
        let rest = rest.strip_prefix([':', '='])?.trim_start_matches([' ', '\t']);
        // A quoted value may be on the next line.
        let rest = rest.trim_start().strip_prefix(is_quote).unwrap_or(rest);
        let end = rest
            .char_indices()
            .take(MAX_VALUE_CHARACTERS)
            .take_while(|(_, c)| !c.is_whitespace() && !is_quote(*c) && *c != ',');
        let value = &rest[..end.last().map_or(0, |(at, c)| at + c.len_utf8())];
        is_literal(value).then_some(value)
    })
}

fn is_literal(value: &str) -> bool {
    !matches!(value, "" | "null") && !value.starts_with(['$', '{', '<', '`', '%'])
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+/=".contains(c)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::Credential::{self, Login, PrivateKey};

    #[test]
    fn literal_keys_and_logins_are_found_and_mentions_are_not() {
        let key = "yAnz5TF+lXXJte14tji3zlMNq+hd2rYUIgJBgB3fBmk=";
        let pem = |label: &str| format!("-----BEGIN {label}-----\n{key}\n-----END {label}-----\n");
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let secrets = [
            (pem("PRIVATE KEY"), PrivateKey),
            (pem("CERTIFICATE") + &pem("EC PRIVATE KEY").replace('\n', "\r\n"), PrivateKey),
            (pem("OPENSSH PRIVATE KEY").replace('\n', " "), PrivateKey),
            (pem("PGP PRIVATE KEY BLOCK").replacen('\n', "\n\n", 1), PrivateKey),
            (serde_json::json!({"private_key": pem("RSA PRIVATE KEY")}).to_string(), PrivateKey),
            (format!("users:\n- user:\n    client-key-data: {key}\n"), PrivateKey),
            (format!("[Interface]\nPrivateKey = {key}\n"), PrivateKey),
            (format!("AGE-SECRET-KEY-1{}\n", "Q".repeat(58)), PrivateKey),
            (format!("PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 1\n{key}"), PrivateKey),
            (r#"{"auths": {"r.example": {"auth": "x"}}}"#.into(), Login),
            (r#"{"auths":{"r.example":{"username":"a","password":"b"}}}"#.into(), Login),
            (r#"{"auths": {"r.example": {"identitytoken": "b"}}}"#.into(), Login),
            (r#"{"r.example": {"auth": "YTpi"}}"#.into(), Login),
            (r#"echo "{\"auths\": {\"r\": {\"auth\": \"YTpi\"}}}""#.into(), Login),
            ("configs:\n  r.example:\n    auth:\n      password: b\n".into(), Login),
            ("[plugins.cri.registry.configs.\"r\".auth]\n  password = 'b'\n".into(), Login),
            ("[host.r.header]\nauthorization = [\"Basic YTpi\"]\n".into(), Login),
            ("ExecStart=podman login -u a \\\n  --password=b r.example\n".into(), Login),
            ("{\"auths\": {\"r\": {\"auth\":\n  \"YTpi\"}}}".into(), Login),
            (r#"{"auths": {"r": {"Username": "a", "Password": "b"}}}"#.into(), Login),
            (r#"{"auths": {"r": {"username": "a", "password": "$3cret"}}}"#.into(), Login),
            (r#"{"r.example": {"username": "a", "password": "%b"}}"#.into(), Login),
            ("auths:\n  r:\n    password: b\n".into(), Login),
            ("echo -n b | podman login -u a --password-stdin r\n".into(), Login),
            (format!("PULL={}", encode(r#"{"auths": {"r": {"auth": "YTpi"}}}"#)), Login),
            (format!("echo {} | base64 -d", encode(&pem("PRIVATE KEY"))), PrivateKey),
            ("machine r.example\nlogin a\npassword b\n".into(), Login),
        ];
        for (text, expected) in secrets {
            assert_eq!(Credential::find(&text), Some(expected), "{text}");
        }
        for text in [
            &pem("CERTIFICATE"),
            &pem("PUBLIC KEY"),
            "grep -q -- '-----BEGIN PRIVATE KEY-----' key.pem\nexit 0\n",
            "private-key=/etc/pki/key.pem\n",
            "private-key=/etc/NetworkManager/certificates/office/key\n",
            "grep -e AGE-SECRET-KEY-1 -e PuTTY-User-Key-File- keys\n",
            "podman login --get-login r.example && mkdir -p /a\n",
            "auth: Ov//\n",
            r#"{"auths": {}}"#,
            r#"{"auths": {"r.example": {"auth": ""}}, "credsStore": "pass"}"#,
            r#"{"auths": {"r.example": {"auth": "$AUTH"}}}"#,
            r#"{"auth": "none"}"#,
            r#"{"auths": {"r": {"username": "a", "password": "${PASSWORD}"}}}"#,
            "echo -n \"$TOKEN\" | podman login -u a --password-stdin r\n",
            &encode(&pem("CERTIFICATE")),
            "auth required pam_env.so\npassword sufficient pam_unix.so\n",
            "podman login -u a -p \"$PASSWORD\" r.example\nmkdir -p /a\n",
            "curl -H \"Authorization: Bearer $TOKEN\" é",
        ] {
            assert_eq!(Credential::find(text), None, "{text}");
        }
    }
}
